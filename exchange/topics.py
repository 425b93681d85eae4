"""Only for migration 0001, which is released and names this path."""

from exchange.mapping.topics import validate_topic

__all__ = ["validate_topic"]
