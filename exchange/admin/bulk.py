"""Keeps the released path of `replay`, because django-q2 stores a queued task by its function's dotted path."""

from exchange.admin.shared.bulk import replay

__all__ = ["replay"]
