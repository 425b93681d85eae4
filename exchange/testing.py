"""For your own tests: the real run and the real inbox, in the test's transaction, without a broker or a registry."""

import threading
import time
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, cast

from django.core import mail
from django.db import connection
from django.db.models import Max, Q

from exchange import db
from exchange.conf import options
from exchange.errors import Cancelled, ExchangeError, FlowHeld
from exchange.flows.holds import processing_hold
from exchange.formats import serdes
from exchange.formats.encoding import encode_headers, serialize
from exchange.handlers import ImportHandler, Message
from exchange.incoming import inbox
from exchange.incoming.claims import due_messages
from exchange.incoming.enqueueing import store_local, value_bytes
from exchange.incoming.processing import processor_for
from exchange.kafka.consumer import Received
from exchange.kafka.producer import Producer, Record
from exchange.kafka.recorder import Recorder
from exchange.kafka.registry import offline, serde_of
from exchange.leases.holder import Holder
from exchange.mapping.topics import covers
from exchange.models import Bus, IncomingMessage, Subscription
from exchange.outgoing.exporter import Exporter
from exchange.outgoing.producers import ProducerCache
from exchange.plugins.changes import NULL

__all__ = ["Outcome", "SentMessage", "deliver", "run_export", "run_import"]


@dataclass(frozen=True)
class SentMessage:
    """What a run handed to Kafka."""

    topic: str
    raw_key: bytes | None
    raw_value: bytes | None
    headers: dict[str, str | None]
    _bus: Bus = field(repr=False, compare=False)

    @property
    def key(self) -> Any:
        """As the bus's serde reads it back. Kafka's null is NULL."""
        return _decoded(self._bus.key_serde, self.raw_key)

    @property
    def value(self) -> Any:
        return _decoded(self._bus.value_serde, self.raw_value)


@dataclass(frozen=True)
class Outcome:
    """What became of an incoming message."""

    id: str
    #: A value of IncomingMessage.Status, such as "processed", "retrying" or "dead".
    status: str
    #: Why it was cancelled, or the error with its traceback.
    text: str


def run_export(bus: str) -> list[SentMessage]:
    """Run the bus, and return what it sent, in order. A run that fails raises its error."""
    _require_test()
    flow = Bus.named(bus)
    recording = _Recording(flow)
    with offline(), Holder() as holder, closing(Exporter(flow, holder, recording)) as exporter:
        for result in exporter.runs("test"):
            if result.error and not isinstance(result.error, Cancelled):
                raise result.error
    return [_sent(flow, record) for record in recording.recorder.records]


def deliver(
    subscription: str,
    value: Any,
    *,
    key: Any = None,
    headers: Mapping[str, str | None] | None = None,
    topic: str | None = None,
) -> Outcome:
    """Receive one message and process it. A failure of the handler is in the outcome, and is not raised.

    The subscription's serdes write `key` and `value`, but bytes go as they are. A SentMessage brings its own key,
    headers and topic. A redelivery is dropped, and gives the outcome of the first delivery.
    """
    flow = _free_subscription(subscription)
    if isinstance(value, SentMessage):
        key, topic = value.raw_key if key is None else key, topic or value.topic
        value, headers = NULL if value.raw_value is None else value.raw_value, {**value.headers, **(headers or {})}
    if not flow.is_local:
        pk = _receive(flow, topic or flow.topic, NULL if key is None else key, value, headers or {})
    elif topic:
        raise ExchangeError(f'"{flow}" is a local queue, whose messages have no topic. Give it a cluster and a topic.')
    else:
        pk = flow.messages.get(message_id=store_local(flow, value, key, headers or {})).pk
    return _process(flow, [pk], with_retries=False)[0]


def run_import(subscription: str) -> list[Outcome]:
    """Process what waits in the inbox, such as what `enqueue` put there. Retries are made now, however far off."""
    flow = _free_subscription(subscription)
    waiting = flow.messages.filter(status__in=IncomingMessage.WAITING)
    waiting.update(due_at=None)
    return _process(flow, list(waiting.values_list("pk", flat=True)))


class _Recording(ProducerCache):
    def __init__(self, bus: Bus) -> None:
        super().__init__()
        self.recorder = Recorder({**options().KAFKA, **bus.cluster.kafka_options, **bus.kafka_options})

    def get(self, bus: Bus, *, ordered: bool = False) -> Producer:
        self.recorder.ordered = ordered
        return cast("Producer", self.recorder)


def _require_test() -> None:
    # Django's test runner and pytest-django both create mail.outbox.
    if not hasattr(mail, "outbox"):
        raise ExchangeError("exchange.testing works only in tests: elsewhere it would lose or invent real messages.")


def _sent(bus: Bus, record: Record) -> SentMessage:
    headers = {name: data.decode() if isinstance(data, bytes) else data for name, data in record.own_headers().items()}
    return SentMessage(record.topic, record.key, record.value, headers, bus)


def _decoded(serde: str, data: bytes | None) -> Any:
    return NULL if data is None else _serde(serde).deserialize(data)


def _encoded(part: str, serde: str, value: Any) -> bytes | None:
    if isinstance(value, bytes):
        return value
    return value_bytes(_serde(serde), value) if part == "value" else serialize(part, _serde(serde), value)


def _serde(name: str) -> serdes.Serde:
    with offline():
        return serde_of(name, None)


def _free_subscription(name: str) -> Subscription:
    _require_test()
    subscription = Subscription.named(name)
    if reason := processing_hold(subscription):
        raise FlowHeld(reason)
    return subscription


def _receive(subscription: Subscription, topic: str, key: Any, value: Any, headers: Mapping[str, Any]) -> int:
    pattern = subscription.topic
    if "*" in topic or not covers(pattern, topic):
        raise ExchangeError(f'"{subscription}" reads "{pattern}". Pass topic= with the whole name of such a topic.')
    messages = subscription.messages.order_by("pk")
    message = Received(
        topic,
        0,
        messages.aggregate(last=Max("offset", default=-1))["last"] + 1,
        time.time_ns() // 10**6,
        _encoded("key", subscription.key_serde, key),
        _encoded("value", subscription.value_serde, value),
        list(encode_headers(headers).items()),
    )
    if not inbox.store(subscription, [(message, 0)]):
        messages = messages.filter(identity=inbox.digest(headers["ce_source"].encode(), headers["ce_id"].encode()))
    return messages.values_list("pk", flat=True).reverse()[0]


def _process(subscription: Subscription, ids: list[int], *, with_retries: bool = True) -> list[Outcome]:
    rows = IncomingMessage.objects.filter(pk__any=ids).order_by("pk")
    with offline(), Holder() as holder, processor_for(subscription, holder, threading.Event()) as processor:
        if processor is None:
            raise ExchangeError(f'A worker is processing "{subscription}". Stop it for this test.')
        if connection.in_atomic_block and not db.database().checks_early:
            _check_constraints_after(processor.handler)
        while processor.step(max(ids, default=0)):
            if not (with_retries or _has_work_besides_retries(subscription)):
                break
    return [Outcome(*row) for row in rows.values_list("message_id", "status", "text")]


def _has_work_besides_retries(subscription: Subscription) -> bool:
    """A deletion that has waited for its last child is no retry: it finishes what the test has just delivered."""
    return due_messages().filter(Q(status="new") | Q(raw_value=None), subscription=subscription).exists()


def _check_constraints_after(handler: ImportHandler) -> None:
    """SQLite checks foreign keys at the commit, and a test's transaction has none."""
    handle = handler.handle

    def handle_and_check(message: Message) -> None:
        handle(message)
        connection.check_constraints()

    handler.handle = handle_and_check  # type: ignore[method-assign]
