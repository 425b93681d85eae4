"""Classes by name. The database stores these names, never code or import paths."""

from typing import Generic, TypeVar

from django.core.exceptions import ImproperlyConfigured
from django.utils.translation import gettext_noop

from exchange.errors import ExchangeError

C = TypeVar("C", bound=type)


class ClassRegistry(Generic[C]):
    def __init__(self, kind: str, replaceable: tuple[str, ...] = ()) -> None:
        """`replaceable` are built-in names that came after the first release, so a project may have used them."""
        self.kind = kind
        self._replaceable = replaceable
        self.classes: dict[str, C] = {}

    def add(self, name: str, cls: C) -> None:
        if not isinstance(name, str) or not name:
            raise ImproperlyConfigured(f'A {self.kind} needs a name: write @{self.kind}("name").')
        taken = self.classes.get(name)
        if taken and name in self._replaceable and _is_built_in(taken) != _is_built_in(cls):
            self.classes[name] = taken if _is_built_in(cls) else cls
            return
        # The same path again is a reloaded module, not a clash.
        if taken and _path(taken) != _path(cls):
            raise ImproperlyConfigured(
                f'The {self.kind} name "{name}" belongs to {_path(taken)}. Give {_path(cls)} another.'
            )
        self.classes[name] = cls

    def get(self, name: str) -> C:
        try:
            return self.classes[name]
        except KeyError:
            raise ExchangeError(
                gettext_noop(
                    'No %(kind)s is registered as "%(name)s". Define it in the exchange_handlers.py of an '
                    "installed app, or pick one of: %(known)s."
                )
                % {"kind": self.kind, "name": name, "known": ", ".join(sorted(self.classes)) or "none yet"}
            ) from None


def _is_built_in(cls: type) -> bool:
    return cls.__module__.startswith("exchange.")


def _path(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"
