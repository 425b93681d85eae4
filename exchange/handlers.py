"""Handlers: the code that decides what a flow sends, or does with what it receives."""

from __future__ import annotations

import datetime as dt
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from exchange.formats import envelope, kinds
from exchange.mapping.schemas import key_record
from exchange.plugins.changes import NULL, Batch, Change, Metadata, RunView, SourceView
from exchange.plugins.registry import ClassRegistry

if TYPE_CHECKING:
    from exchange.models import Bus, Subscription

__all__ = ["NULL", "Decline", "ExportHandler", "ImportHandler", "Message", "PermanentError", "handler"]

H = TypeVar("H", bound=type)
registry: ClassRegistry[type] = ClassRegistry("handler", replaceable=("export-requests",))


def handler(name: str) -> Callable[[H], H]:
    """Register a handler class under a name that administrators can pick."""

    def register(cls: H) -> H:
        if not issubclass(cls, ExportHandler | ImportHandler):
            raise TypeError(f"{cls.__name__} must subclass ExportHandler or ImportHandler.")
        registry.add(name, cls)
        return cls

    return register


class ExportHandler:
    """The built-in export handler. A subclass overrides any of its hooks.

    `before_batch`, `before_object`, `message_key`, `message_value` and `topic_suffix` run read-only in the
    run's snapshot. The others may write, each in a transaction, and register nothing on this bus.
    Every thread has its own instance.
    """

    bus: Bus
    parameters: dict[str, Any]
    #: Shared by all instances of one run.
    context: dict[str, Any]
    _sources: list[SourceView]

    def sources(self) -> Iterable[SourceView]:
        """The sources of this run. Drop some, or set their `order` and `batch_size`."""
        return list(self._sources)

    def before_bus(self, run: RunView) -> bool | None:
        """Called before changes are selected. False cancels the run; registrations stay."""
        return None

    def after_bus(self, run: RunView, error: BaseException | None) -> None:
        """Called at the end of the run, after a failure too."""

    def before_source(self, source: SourceView) -> bool | None:
        """Called if the source has changes. False passes over it; registrations stay."""
        return None

    def after_source(self, source: SourceView) -> None:
        """Called once all of the source's batches are committed."""

    def before_batch(self, batch: Batch) -> None:
        """Called once the batch's objects are read: the place to prefetch."""

    def after_batch(self, batch: Batch) -> None:
        """Called once the whole batch is committed."""

    def before_object(self, change: Change) -> bool | None:
        """False drops this change, and the topic keeps the object's last message. It is no filter."""
        return None

    def message_key(self, change: Change) -> Any:
        """The key for the bus's key serde, or NULL. An override is not called for a deleted object."""
        serde = self.bus.key_serde
        if kinds.is_null(serde):
            return NULL
        if kinds.has_schema(serde):
            return key_record(change.source.document, change.key_text)
        return change.key if kinds.key_field(serde) else change.key_text

    def message_value(self, change: Change) -> Any:
        """The value for the bus's value serde, or NULL for a tombstone."""
        if change.op:
            return envelope.of_change(change)
        return NULL if change.deleted else change.source.document.value(change.objects)

    def key_schema(self, source: SourceView) -> Any:
        """For a serde that carries a schema: the type that your `message_key` gives, such as `str` or a dataclass."""
        return None

    def value_schema(self, source: SourceView) -> Any:
        """The type that your `message_value` gives, as in `key_schema`. For a dataclass, a dictionary will do too."""
        return None

    def topic_suffix(self, change: Change) -> str:
        """What replaces the `*` that ends the bus's topic. An override is not called for a deleted object."""
        return change.source.model.__name__.lower()

    def after_object(self, change: Change, metadata: Metadata) -> None:
        """Called after Kafka's acknowledgement is committed. A crash can skip it."""


@dataclass(slots=True)
class Message:
    #: Its `ce_id`, or an id given on receipt.
    id: str
    #: As the subscription's serdes read them. Kafka's null is NULL; JSON's is None.
    key: Any
    value: Any
    #: Where a name repeats, its last value. Bytes that are not UTF-8 are kept as lone surrogates.
    headers: dict[str, str | None]
    #: A local queue's messages have an empty topic, and neither partition nor offset.
    topic: str
    partition: int | None
    offset: int | None
    timestamp: dt.datetime | None
    #: 1 at first, and again after a requeue.
    attempt: int


class PermanentError(Exception):
    """Raise it in `handle` where no retry can help: the message becomes a dead letter at once."""


class Decline(Exception):
    """Raise it in `handle` for a message that is not wanted: its writes are undone and its processing cancelled."""


class ImportHandler:
    """Subclass this and define `handle`."""

    #: A dataclass. With one, `message.value` is an instance of it, and a value that does not fit is a dead letter.
    value_type: ClassVar[type | None] = None

    subscription: Subscription
    parameters: dict[str, Any]

    @classmethod
    def check_parameters(cls, parameters: dict[str, Any]) -> None:
        """Raise ValidationError to refuse them in the handler's form."""

    def handle(self, message: Message) -> None:
        """Runs in a transaction: its writes and the message's status commit together, or not at all.

        Any exception but PermanentError and Decline leads to a retry.
        """
        raise NotImplementedError(f"{type(self).__name__} must define handle(message).")


RUN_HOOKS = ("sources", "before_bus", "after_bus")
SOURCE_HOOKS = ("before_source", "after_source")
BATCH_HOOKS = ("before_batch", "after_batch")
OBJECT_HOOKS = (
    "before_object",
    "message_key",
    "message_value",
    "topic_suffix",
    "after_object",
    "key_schema",
    "value_schema",
)


def overrides(cls: type[ExportHandler], *hooks: str) -> bool:
    return any(getattr(cls, hook) is not getattr(ExportHandler, hook) for hook in hooks)
