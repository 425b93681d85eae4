"""Only for migration 0001, which is released and names this path."""

from exchange.models.secrets import SecretField

__all__ = ["SecretField"]
