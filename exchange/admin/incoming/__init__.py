"""Subscriptions and their inbox."""
