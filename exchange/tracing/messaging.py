"""Spans by OpenTelemetry's messaging conventions. They hold no key, body or error text, since any may be private.

Here a context is a text: a `traceparent`, and after a space its `tracestate`, if it has one.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from opentelemetry import trace
from opentelemetry.trace import Link, Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

if TYPE_CHECKING:
    from exchange.handlers import Message
    from exchange.kafka.producer import Record
    from exchange.models import Subscription

KAFKA, LOCAL_QUEUE = "kafka", "kafkabus"
#: An SDK keeps no more links on a span by default.
_LINKS = 128
#: The length of `tracestate` that W3C asks to be passed on. A caller could send 16 kB for each changed row to store.
_LONGEST_STATE = 512
_PARENT, _STATE = "traceparent", "tracestate"
_W3C = TraceContextTextMapPropagator()


def configured() -> "Spans | None":
    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider) else _spans_of(provider)


@lru_cache(maxsize=1)
def _spans_of(provider: trace.TracerProvider) -> "Spans | None":
    tracer = provider.get_tracer("kafkabus")
    return None if isinstance(tracer, trace.NoOpTracer) else Spans(tracer)  # As under OTEL_SDK_DISABLED.


class Spans:
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    def current_context(self) -> str:
        """Empty unless a sampled span is current."""
        span = trace.get_current_span()
        if not span.get_span_context().trace_flags.sampled:
            return ""
        headers = _headers_of(span)
        if len(state := headers.get(_STATE, "")) > _LONGEST_STATE:
            headers[_STATE] = state[: _LONGEST_STATE + 1].rpartition(",")[0]
        return _context_in(headers)

    def create(
        self, destination: str, headers: Mapping[str, Any], store: Callable[[Mapping[str, Any]], str], *, is_local: bool
    ) -> str:
        """Run `store` in a "create" span. It gets the message's headers with the trace context, and returns its id."""
        span = self._start("create", LOCAL_QUEUE if is_local else KAFKA, destination, SpanKind.PRODUCER, {})
        with _current(span):
            message_id = store(headers if _PARENT in headers else {**_headers_of(span), **headers})
            span.set_attribute("messaging.message.id", message_id)
        return message_id

    @contextmanager
    def sending(self, messages: Iterable[tuple["Record", Sequence[str]]]) -> Iterator[None]:
        """Wrap a send in spans. Each record comes with the contexts of its writers, oldest first.

        Records with the same topic and contexts share a span.
        """
        groups = defaultdict(list)
        for record, writers in messages:
            own = _context_in(record.headers) if record.headers and _PARENT in record.headers else None
            groups[record.topic, own, tuple(writers)].append(record)
        started = [(self._start_send(*shared, records), records) for shared, records in groups.items()]
        failure = "_OTHER"
        try:
            yield
        except BaseException as error:
            failure = _type_of(error)
            raise
        finally:
            for span, records in started:
                _end_send(span, records, failure)

    @contextmanager
    def processing(
        self, subscription: "Subscription", messages: Sequence["Message"], harmless: tuple[type[Exception], ...]
    ) -> Iterator[None]:
        """Wrap a handler's call in a span that links every message's trace.

        If they share one context, it is the parent.
        """
        first, texts = messages[0], dict.fromkeys(_context_in(message.headers) for message in messages)
        contexts = _parsed(texts)
        attributes: dict[str, Any] = {}
        if subscription.is_local:
            system, destination = LOCAL_QUEUE, subscription.name
        else:
            system, destination = KAFKA, first.topic if all(one.topic == first.topic for one in messages) else ""
            attributes["messaging.consumer.group.name"] = subscription.group_id
        if len(messages) == 1:
            attributes |= _of_message(first.id, first.partition, first.offset)
        else:
            attributes["messaging.batch.message_count"] = len(messages)
        parent = contexts[0] if contexts and len(texts) == 1 else None
        span = self._start("process", system, destination, SpanKind.CONSUMER, attributes, parent, contexts)
        with _current(span, harmless):
            yield

    def _start_send(self, topic: str, own: str | None, writers: Sequence[str], records: list["Record"]) -> Span:
        """`own` is the context in a `traceparent` header that the records already have, or None."""
        created, written = _parsed([own] if own else []), _parsed(writers)
        parent, links = (created[0], created + written) if created else (written.pop() if written else None, written)
        # By the conventions, only the span whose context travels with the message is its producer.
        gives_context = own is None and parent is not None
        attributes: dict[str, Any] = {}
        if len(records) > 1:
            attributes["messaging.batch.message_count"] = len(records)
        elif records[0].value is None and records[0].key is not None:
            attributes["messaging.kafka.message.tombstone"] = True
        kind = SpanKind.PRODUCER if gives_context else SpanKind.CLIENT
        span = self._start("send", KAFKA, topic, kind, attributes, parent, links)
        if gives_context:
            headers = {name: text.encode() for name, text in _headers_of(span).items()}
            for record in records:
                record.headers = headers | record.own_headers()
        return span

    def _start(
        self,
        operation: str,
        system: str,
        destination: str,
        kind: SpanKind,
        attributes: dict[str, Any],
        parent: trace.SpanContext | None = None,
        links: Sequence[trace.SpanContext] = (),
    ) -> Span:
        common = {
            "messaging.system": system,
            "messaging.operation.name": operation,
            "messaging.operation.type": operation,
            **({"messaging.destination.name": destination} if destination else {}),
        }
        return self._tracer.start_span(
            f"{operation} {destination}".rstrip(),
            trace.set_span_in_context(trace.NonRecordingSpan(parent)) if parent else None,
            kind,
            common | attributes,
            [Link(context) for context in links[:_LINKS]],
        )


@contextmanager
def _current(span: Span, harmless: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    with trace.use_span(span, end_on_exit=True, record_exception=False, set_status_on_exception=False):
        try:
            yield
        except Exception as error:
            if not isinstance(error, harmless):
                _fail(span, _type_of(error))
            raise


def _end_send(span: Span, records: list["Record"], failure: str) -> None:
    if len(records) == 1:
        span.set_attributes(_of_message(records[0].message_id, records[0].partition, records[0].offset))
    if unsent := [record for record in records if record.partition is None]:
        _fail(span, "refused" if any(record.refusal for record in unsent) else failure)
    span.end()


def _fail(span: Span, error_type: str) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR)


def _type_of(error: BaseException) -> str:
    return f"{type(error).__module__}.{type(error).__qualname__}".removeprefix("builtins.")


def _of_message(message_id: str | None, partition: int | None, offset: int | None) -> dict[str, Any]:
    attributes: dict[str, Any] = {"messaging.message.id": message_id} if message_id else {}
    if partition is not None:
        attributes |= {"messaging.destination.partition.id": str(partition), "messaging.kafka.offset": offset}
    return attributes


def _headers_of(span: Span) -> dict[str, str]:
    headers: dict[str, str] = {}
    _W3C.inject(headers, trace.set_span_in_context(span))
    return headers


def _context_in(headers: Mapping[str, Any]) -> str:
    values = (headers.get(_PARENT), headers.get(_STATE))
    texts = (one.decode("latin-1") if isinstance(one, bytes) else one for one in values)
    return " ".join(text.strip() if isinstance(text, str) else "" for text in texts).rstrip()


def _parsed(contexts: Iterable[str]) -> list[trace.SpanContext]:
    """Parse the contexts, leaving out the malformed ones."""
    found = []
    for text in filter(None, contexts):
        parent, _, state = text.partition(" ")
        span = trace.get_current_span(_W3C.extract({_PARENT: parent, **({_STATE: state} if state else {})}))
        found += [span.get_span_context()] if span.get_span_context().is_valid else []
    return found
