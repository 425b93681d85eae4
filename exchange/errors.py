"""Failures that an operator can act on. Each message names the cause and the remedy."""

import traceback

from django.utils.translation import gettext_noop
from more_itertools import take, unique_everseen

_NOTES = 32


class ExchangeError(Exception):
    """Commands and the admin show the message of these without a traceback."""


class KafkaUnavailable(ExchangeError):
    """The cluster or topic cannot be used. No single message is to blame."""


class SchemaError(ExchangeError):
    """No message of this schema can be written or read now. No single one is to blame, so all of them wait."""


class SchemaRefused(SchemaError):
    """The registry does not take the schema."""


class RegistryUnavailable(SchemaError):
    """The schema registry cannot be used."""


class MessageError(ExchangeError):
    """This one message cannot be built, sent or read."""


class TableUnavailable(ExchangeError):
    """A table's triggers cannot be changed, and nothing was."""


class TableBusy(TableUnavailable):
    """A table stayed locked for too long to change its triggers."""


class Privileged(ExchangeError):
    """Only a superuser may do this."""


class FlowHeld(ExchangeError):
    """The flow is disabled, paused or stopped by the copy guard."""


class Cancelled(ExchangeError):
    """A person, `before_bus` or the end of the worker has stopped the run."""


class LeaseLost(ExchangeError):
    """Another process may be doing the same work by now."""

    def __init__(self, text: str = "") -> None:
        super().__init__(
            text or gettext_noop("The lease on the flow was lost. Whoever takes it next does the work again.")
        )


def raise_all(errors: list[BaseException]) -> None:
    """Raise the first, if there is one, with the others as its notes."""
    if errors:
        first, *others = sorted(errors, key=lambda error: isinstance(error, Cancelled))
        notes = unique_everseen(details(other) for other in others if summary(other) != summary(first))
        for text in take(_NOTES, notes):
            first.add_note(f"Also: {text}")
        raise first


def summary(error: BaseException) -> str:
    """One line for a list or a terminal."""
    text = str(error) if isinstance(error, ExchangeError) else f"{type(error).__name__}: {error}"
    return storable(text)


def details(error: BaseException) -> str:
    """The summary, followed by the traceback where there is one."""
    if error.__traceback__ is None:
        return summary(error)
    return f"{summary(error)}\n\n{storable(''.join(traceback.format_exception(error)))}"


def storable(text: str) -> str:
    """Errors quote users' data, and PostgreSQL's text holds neither NUL nor lone surrogates."""
    return text.encode(errors="backslashreplace").decode().replace("\0", "\\x00")
