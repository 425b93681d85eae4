"""Compares the tables that a subscription of the `models` handler writes with its topics."""
