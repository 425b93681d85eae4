"""django-q2 stores a task by its function's path, so this one stays where the first release had it."""

from exchange.admin.shared.bulk import replay

__all__ = ["replay"]
