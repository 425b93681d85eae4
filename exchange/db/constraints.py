"""What a host's table really enforces, which its model may not say."""

from typing import NamedTuple

from django.db.models import Model


class Constraints(NamedTuple):
    columns: list[str]
    #: The columns of each unique index that has neither an expression nor a condition, and is checked at once.
    unique: list[list[str]]
    #: The columns that are foreign keys.
    foreign_keys: list[str]
    #: The foreign keys that are checked at once, and not at the end of the transaction.
    immediate: list[str]
    #: Whether a row can be deleted and inserted again in one transaction without affecting rows that refer to it.
    defers_referrers: bool

    def can_upsert(self, model: type[Model]) -> bool:
        return {field.column for field in model._meta.pk_fields} in map(set, self.unique)
