"""For a project that writes keys or values in a format of its own."""

from exchange.formats.serdes import Serde, serde

__all__ = ["Serde", "serde"]
