"""What application code calls."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from django.db.models import Model

from exchange import db, tracing
from exchange.capture import context
from exchange.capture.registering import register
from exchange.errors import ExchangeError
from exchange.incoming.enqueueing import store_local
from exchange.models import Bus, Subscription
from exchange.outgoing.publishing import store_event

__all__ = ["ExchangeError", "change_context", "enqueue", "publish", "register_changes", "without_capture"]


def register_changes(bus: str, objects: Model | Iterable[Model]) -> int:
    """Register an object, a list or a queryset as changed, in the caller's transaction. Returns how many.

    Raises ExchangeError for an unknown bus, or a model that the bus does not watch.
    """
    return register(Bus.named(bus), objects)


def publish(
    bus: str,
    value: Any,
    *,
    key: Any = None,
    type: str | None = None,
    headers: Mapping[str, str | None] | None = None,
    topic_suffix: str | None = None,
) -> str:
    """Store an event in the caller's transaction, and return its `ce_id`. Events with one key keep their order.

    Raises ExchangeError for an unknown bus, or for what the bus's serdes cannot write.
    """
    flow = Bus.named(bus)

    def store(given: Mapping[str, Any]) -> str:
        return str(store_event(flow, value, key, type, given, topic_suffix))

    if spans := tracing.spans():
        return spans.create(flow.topic.replace("*", str(topic_suffix)), headers or {}, store, is_local=False)
    return store(headers or {})


def enqueue(
    subscription: str,
    value: Any,
    *,
    key: Any = None,
    type: str | None = None,
    headers: Mapping[str, str | None] | None = None,
) -> str:
    """Put a message into a local queue in the caller's transaction, and return its id. `type` becomes `ce_type`.

    Raises ExchangeError for an unknown subscription, one with a cluster, or what its serdes cannot write.
    """
    typed = {} if type is None else {"ce_type": type}
    store, given = partial(store_local, Subscription.named(subscription), value, key), {**typed, **(headers or {})}
    return spans.create(subscription, given, store, is_local=True) if (spans := tracing.spans()) else store(given)


@contextmanager
def without_capture(*buses: str) -> Iterator[None]:
    """An atomic block whose writes, on this connection, register nothing on these buses. No name: every bus."""
    with db.triggers().muted([Bus.named(name).pk for name in buses] if buses else None):
        yield


@contextmanager
def change_context(**values: Any) -> Iterator[None]:
    """An atomic block whose changes carry these values in `source.context`, on buses that send changes.

    An inner block adds to the outer one's values. Raises ExchangeError for more than 8 kB, or what JSON cannot hold.
    """
    with context.attach(values):
        yield
