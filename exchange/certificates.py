"""Only for migration 0001, which is released and names this path."""

from exchange.models.certificates import validate_certificates

__all__ = ["validate_certificates"]
