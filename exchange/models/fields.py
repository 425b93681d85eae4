"""Model fields that several tables share."""

from typing import Any

from django.db import models


def loose_key(to: str, label: Any, **options: Any) -> "models.ForeignKey[Any, Any]":
    """A foreign key without a database constraint, for a large and busy table.

    An insert takes no lock on the target, and `flows.purge` does the work of a cascade.
    """
    options.setdefault("db_index", False)
    options.setdefault("related_name", "+")
    return models.ForeignKey(to, models.DO_NOTHING, db_constraint=False, verbose_name=label, **options)
