"""Defers trigger changes to the end of an edit, so that the tables of all its sources are locked together."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from django.db import transaction

from exchange import db
from exchange.capture import triggers


@dataclass
class _Edit:
    source_ids: set[int] = field(default_factory=set)
    last_steps: list[Callable[[], None]] = field(default_factory=list)


_edit: ContextVar[_Edit | None] = ContextVar("exchange_edit", default=None)


@contextmanager
def edit() -> Iterator[None]:
    """An atomic block that changes triggers only at its end, unless it rolls back. May raise TableUnavailable."""
    with db.triggers().atomic():
        if _edit.get():
            yield
            return
        token = _edit.set(current := _Edit())
        try:
            yield
        finally:
            _edit.reset(token)
        if current.source_ids and not transaction.get_rollback():
            triggers.synchronise(current.source_ids)
            for step in current.last_steps:
                step()


def synchronise(*source_ids: int, then: Callable[[], None] | None = None) -> None:
    """Update the sources' triggers at the end of the edit, or now outside one. `then` runs with the tables locked."""
    with edit():
        current = _edit.get()
        assert current
        current.source_ids.update(source_ids)
        current.last_steps += [then] if then else []
