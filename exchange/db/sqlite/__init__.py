"""The SQLite implementation."""
