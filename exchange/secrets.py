"""Only for the first release: migration 0001 names this path, and so does a cluster that it has pickled."""

from exchange.models.secrets import Secret, SecretField

__all__ = ["Secret", "SecretField"]
