"""Serdes whose messages carry a schema. Each writes a value from its wire form, and reads it back into that."""
