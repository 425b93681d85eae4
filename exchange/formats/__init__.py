"""The wire form of each type."""
