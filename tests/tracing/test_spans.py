"""One trace runs from the writer to the consumer's handler."""

import subprocess
import sys
from contextlib import suppress

import pytest
from django.db import connection
from django.http import HttpResponse
from django.test.utils import CaptureQueriesContext
from django.urls import path
from opentelemetry import trace
from opentelemetry.trace import SpanKind, StatusCode

from exchange.api import enqueue, publish, register_changes
from exchange.errors import KafkaUnavailable
from exchange.handlers import Decline, ExportHandler, ImportHandler
from exchange.kafka.recorder import Recorder
from exchange.testing import deliver, run_export, run_import
from tests.sample.models import Category, Line, Order, Stock, Tag
from tests.support import wait_until
from tests.support.database import database_url

FOREIGN = f"00-{'a' * 32}-{'b' * 16}-01"


def shop(request):
    publish("events", {"card": "private"}, key="private")
    Category.objects.create(name="private")
    Tag.objects.create(name="private")
    return HttpResponse()


urlpatterns = [path("shop", shop)]


class Working(ImportHandler):
    def handle(self, message):
        with trace.get_tracer("host").start_as_current_span("work"):
            if message.value == "fail" and message.attempt == 1:
                raise ValueError("private")
            if message.value == "decline":
                raise Decline


@pytest.mark.kafka
def test_from_a_request_through_kafka_to_the_handler(traces, make_bus, make_feed, client, settings):
    settings.ROOT_URLCONF = __name__
    rigs = [make_bus(name="events"), make_bus(Category), make_bus(Tag, sends="changes")]
    caller = trace.SpanContext(7, 8, True, trace.TraceFlags(1), trace.TraceState([("vendor", "5%'s")]))
    with traces.span("request", trace.set_span_in_context(trace.NonRecordingSpan(caller))):
        client.get("/shop")

    for rig in rigs:
        topic = rig.bus.topic
        rig.export()
        feed = make_feed(Working, topic)
        feed.consume()

        [record], [send], [process] = rig.records(), traces.named(f"send {topic}"), traces.named(f"process {topic}")
        [producer] = traces.named(f"create {topic}") or [send]
        assert (traces.name_of(producer.parent), producer.kind) == ("request", SpanKind.PRODUCER)
        assert record.headers["traceparent"].decode() == f"00-{7:032x}-{producer.context.span_id:016x}-01"
        assert record.headers["tracestate"] == b"vendor=5%'s"
        assert (process.parent.span_id, process.kind) == (producer.context.span_id, SpanKind.CONSUMER)
        assert traces.named("work")[-1].parent.span_id == process.context.span_id
        assert f"{7:032x}".encode() not in record.value
        for span, operation in ((send, "send"), (process, "process")):
            assert span.attributes == {
                "messaging.system": "kafka",
                "messaging.operation.name": operation,
                "messaging.operation.type": operation,
                "messaging.destination.name": topic,
                "messaging.destination.partition.id": "0",
                "messaging.kafka.offset": 0,
                "messaging.message.id": record.headers["ce_id"].decode(),
                **({"messaging.consumer.group.name": feed.subscription.group_id} if span is process else {}),
            }
    assert {span.context.trace_id for span in traces.named("")} == {7}
    assert not any("private" in span.to_json() for span in traces.named(""))


def test_merged_changes_are_linked(traces, make_bus):
    bus = make_bus((Order, {"children": ["lines"]}), topic="orders").bus
    first, second, _untraced = (Order.objects.create(number=number) for number in "123")
    with traces.span("update"):
        Order.objects.filter(pk=first.pk).update(number="4")
    for order in (first, second):
        with traces.span(f"line of {order.number}"):
            Line.objects.create(order=order)
    with traces.span("by hand"):
        register_changes(bus.name, first)

    sent = run_export(bus.name)

    assert traces.origins("send") == [("by hand", ["update", "line of 1"]), ("line of 2", []), (None, [])]
    assert ["traceparent" in message.headers for message in sent] == [True, True, False]


def test_a_message_keeps_its_latest_writers(traces, make_bus):
    bus = make_bus(Tag, topic="tags").bus
    for number in range(40):
        with traces.span(str(number)):
            Tag(pk=1, name=str(number)).save()
    run_export(bus.name)

    assert traces.origins("send") == [("39", list(map(str, range(8, 39))))]


@pytest.mark.parametrize("sends", ["state", "changes"])
def test_each_object_keeps_its_trace_through_an_outage(traces, make_bus, monkeypatch, sends):
    def fail(*_arguments):
        raise KafkaUnavailable("down")

    bus = make_bus((Tag, {"batch_size": 2}), topic="tags", sends=sends).bus
    for name, count in (("one", 1), ("two", 1), ("bulk", 3)):
        with traces.span(name):
            Tag.objects.bulk_create(Tag(name=name) for _ in range(count))
    with monkeypatch.context() as patch, suppress(KafkaUnavailable):
        patch.setattr(Recorder, "send", fail)
        run_export(bus.name)
    assert {span.attributes["error.type"] for span in traces.named("send")} == {"exchange.errors.KafkaUnavailable"}

    sent = run_export(bus.name)

    assert len(sent) == 5
    for message in sent:
        [writer] = traces.named(message.value.get("after", message.value)["name"])
        assert f"{writer.context.trace_id:032x}" in message.headers["traceparent"]


@pytest.mark.parametrize("given", [FOREIGN, "nonsense", None])
def test_an_own_header_wins(traces, make_bus, given):
    class Own(ExportHandler):
        def before_object(self, change):
            change.headers["traceparent"] = given

    bus = make_bus(Tag, topic="tags", handler=Own).bus
    with traces.span("request"):
        Tag.objects.create()
        publish(bus.name, 1, headers={"traceparent": given})

    assert [message.headers["traceparent"] for message in run_export(bus.name)] == [given, given]


def test_a_repeat_in_another_trace_is_still_cancelled(traces, make_bus):
    bus = make_bus(Tag, topic="tags", idempotent=True).bus
    for expected in (1, 0):
        with traces.span("request"):
            Tag(pk=1, name="same").save()
        assert len(run_export(bus.name)) == expected


def test_a_local_queue_with_failures_and_malformed_headers(traces, make_queue):
    name = make_queue(Working, name="jobs").subscription.name
    with traces.span("request"):
        enqueue(name, "fail")
    run_import(name)
    run_import(name)

    failed, retried = traces.named("process")
    assert traces.origins("create") == [("request", [])]
    assert traces.origins("process") == [("create jobs", ["create jobs"])] * 2
    assert (failed.attributes["error.type"], failed.status.status_code) == ("ValueError", StatusCode.ERROR)
    assert "private" not in failed.to_json()
    assert retried.status.is_unset

    for header in ("00-zz", "", None, "я" * 5000):
        outcome = deliver(name, "decline", headers={"traceparent": header, "tracestate": "=,="})
        assert outcome.status == "processing_cancelled"
    assert [(span.parent, span.status.is_unset) for span in traces.named("process")[2:]] == [(None, True)] * 4


@pytest.mark.kafka
def test_the_models_handler_links_its_set(traces, make_bus, make_feed, make_handler):
    rig = make_bus(Tag)
    for name in "abcdefghijkl":
        with traces.span(name):
            Tag.objects.create(name=name)
    rig.export()
    topics = {rig.bus.topic: {"model": "sample.Category"}}
    make_feed(make_handler("models", topics=topics), rig.bus.topic).consume()

    sends = [span.context.span_id for span in traces.named("send")]
    *alone, last = traces.named("process")  # A worker's first batch has only one message.
    assert [link.context.span_id for span in (*alone, last) for link in span.links] == sends
    assert (last.parent, last.attributes["messaging.batch.message_count"]) == (None, len(last.links))
    assert Category.objects.count() == 12


@pytest.mark.postgres
def test_a_handler_s_writes_in_the_worker_continue_the_trace(traces, make_bus, make_queue, worker):
    rig = make_bus(Stock)
    worker()
    with traces.span("request") as request:
        for number in range(3):  # The later flows borrow connections that are open already.
            enqueue(make_queue().subscription.name, {"n": number})
            wait_until(lambda: len(rig.records()) > number)  # noqa: B023

    assert {record.headers["traceparent"][3:35] for record in rig.records()} == {b"%032x" % request.context.trace_id}


def test_the_option_turns_it_off(traces, make_bus, make_queue, settings):
    settings.EXCHANGE = {**settings.EXCHANGE, "OPENTELEMETRY": False}
    bus, queue = make_bus(Tag, topic="tags").bus, make_queue(Working).subscription
    with traces.span("request"), CaptureQueriesContext(connection) as queries:
        Tag.objects.create()
        publish(bus.name, 1)
        enqueue(queue.name, 1)
    sent = run_export(bus.name)
    run_import(queue.name)

    assert ["traceparent" in message.headers for message in sent] == [False, False]
    assert not any("SET LOCAL" in query["sql"] for query in queries)
    assert [span.name for span in traces.named("")] == ["request", "work"]


UNTRACED = """
import sys, django
{prelude}
django.setup()
from django.core import mail
from django.db import connection
from exchange import api, testing
from tests.incoming import exchange_handlers
from tests.sample.models import Tag
mail.outbox = []
Tag.objects.create()
api.publish("bus", 1)
api.enqueue("queue", dict(n=1))
assert ["traceparent" in message.headers for message in testing.run_export("bus")] == [False, False]
assert [outcome.status for outcome in testing.run_import("queue")] == ["processed"]
assert not connection.execute_wrappers
print(bool(sys.modules.get("opentelemetry")))
"""


@pytest.mark.once
@pytest.mark.parametrize(
    ("prelude", "is_imported"),
    [("", False), ("sys.modules['opentelemetry'] = None", False), ("import opentelemetry.trace", True)],
    ids=["unused", "missing", "no provider"],
)
def test_without_a_provider_nothing_is_added(make_bus, make_queue, spawn, prelude, is_imported):
    make_bus(Tag, name="bus", topic="tags")
    make_queue(name="queue")
    env = {"DJANGO_SETTINGS_MODULE": "tests.settings", "DATABASE_URL": database_url()}
    child = spawn(sys.executable, "-c", UNTRACED.format(prelude=prelude), env=env, stdout=subprocess.PIPE)

    assert child.communicate(timeout=60)[0].split() == [str(is_imported)]
