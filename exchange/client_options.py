"""Only for migration 0001, which is released and names this path."""

from exchange.models.client_options import validate_client_options

__all__ = ["validate_client_options"]
