"""Keeps ORM reads away from read replicas where a stale answer would break a guarantee."""

import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.db import router
from django.db.models import Manager, Model

_primary_only = ContextVar("exchange_primary_only", default=False)


class _PrimaryManager(Manager[Any]):
    """Reads from the write database. It sets `_db`, since Django asks the routers only if a manager has none."""

    @property
    def _db(self) -> str | None:
        return vars(self)["_db"] or (router.db_for_write(self.model) if router.routers else None)

    @_db.setter
    def _db(self, alias: str | None) -> None:
        vars(self)["_db"] = alias


def pin_to_primary(models: Iterable[type[Model]]) -> None:
    """Have our own models read where they write, through their managers and relations, whatever the host's routers."""
    for model in models:
        options: Any = model._meta
        for manager in options.local_managers:
            if not isinstance(manager, _PrimaryManager):
                kind = type(manager)  # The subclass keeps the name by which migrations and django-stubs know it.
                manager.__class__ = type(kind.__name__, (_PrimaryManager, kind), {"__module__": kind.__module__})
        options.base_manager_name = "objects"
        options._expire_cache()


class _PrimaryRouter:
    """Goes before the host's routers while any `primary_only` block runs. It affects only those blocks' threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._blocks = 0

    def db_for_read(self, model: type[Model], **hints: Any) -> str | None:
        return router.db_for_write(model, **hints) if _primary_only.get() else None

    def count(self, change: int) -> None:
        with self._lock:
            self._blocks += change
            # A new list, since other threads may be going through the old one.
            hosts = [other for other in router.routers if other is not self]
            router.routers = [self, *hosts] if self._blocks and hosts else hosts


_ROUTER = _PrimaryRouter()


@contextmanager
def primary_only() -> Iterator[None]:
    """Send every ORM read of the block, a handler's too, to the database that takes the writes."""
    token = _primary_only.set(True)
    _ROUTER.count(+1)
    try:
        yield
    finally:
        _ROUTER.count(-1)
        _primary_only.reset(token)
