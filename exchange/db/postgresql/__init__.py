"""The PostgreSQL implementation."""
