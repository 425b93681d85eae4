"""Compares a bus's or a subscription's topics with the database."""
