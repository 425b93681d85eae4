"""A writer's context reaches the triggers, and its statements behave as before."""

from contextlib import suppress

import pytest
from django.contrib.auth.models import User
from django.db import IntegrityError, connection, transaction
from django.test.utils import CaptureQueriesContext
from opentelemetry import trace

from exchange.middleware import ChangeContextMiddleware
from exchange.models import LoggedChange, QueueRow
from exchange.testing import run_export
from tests.sample.models import Tag
from tests.support.buses import sql

INSERT = f"INSERT INTO {Tag._meta.db_table} (id, name) VALUES"


@pytest.fixture
def traced(traces, make_bus):
    """`traced()` gives the keys whose changes have a context, which the queue and the log must agree on."""
    make_bus(Tag, topic="state", name="state")
    make_bus(Tag, topic="log", sends="changes")

    def keys():
        logged = {int(change.key) for change in LoggedChange.objects.all() if change.trace_context}
        assert logged == {int(row.keys.strip('["]')) for row in QueueRow.objects.all() if row.trace_context}
        return logged

    return keys


@pytest.mark.parametrize("block", [suppress, transaction.atomic])
def test_every_way_of_writing(traces, traced, block):
    with block():
        with traces.span("request"):
            assert Tag.objects.create(pk=1, name="100%").pk == 1
            assert sql(f"{INSERT} (2, '5%') RETURNING name -- comment") == [("5%",)]
            assert sql(f"{INSERT} (%(id)s, '') RETURNING id;", {"id": 3}) == [(3,)]
            with connection.cursor() as cursor:
                cursor.executemany(f"{INSERT} (%s, '')", [(4,), (5,)])
            with pytest.raises(IntegrityError), transaction.atomic():
                Tag.objects.create(pk=1)
            assert Tag.objects.filter(pk=1).update(name="x") == 1
            assert Tag.objects.filter(pk=99).update(name="x") == 0
        Tag.objects.create(pk=6)
        with trace.use_span(trace.NonRecordingSpan(trace.SpanContext(7, 8, False))):  # Not sampled.
            Tag.objects.create(pk=7)

    assert traced() == {1, 2, 3, 4, 5}


def test_one_round_trip_that_other_wrappers_see_unchanged(traces, traced, rf):
    seen = []

    def watch(execute, statement, *arguments):
        seen.append(statement)
        return execute(statement, *arguments)

    with traces.span("request"):
        with connection.execute_wrapper(watch), CaptureQueriesContext(connection) as queries:
            sql(f"{INSERT} (1, '')")
        request = rf.get("/")
        request.user = User(pk=42)
        ChangeContextMiddleware(lambda _request: Tag.objects.create(pk=2))(request)

    assert (seen, len(queries)) == ([f"{INSERT} (1, '')"], 1)
    assert traced() == {1, 2}
    assert LoggedChange.objects.get(key="2").context == '{"user":"42"}'


@pytest.mark.parametrize("text", ["nonsense", "{", '{"1": 5}', '{"1": [null]}'])
def test_a_malformed_stored_context_harms_nothing(traced, text):
    Tag.objects.create(pk=1)
    QueueRow.objects.update(trace_context=text)

    assert ["traceparent" in message.headers for message in run_export("state")] == [False]


def test_a_caller_s_tracestate_is_stored_as_text_and_cut(traced):
    entries = [("a", "'); %s %(x)s \\' $$ --"), *((f"k{n}", "x" * 200) for n in range(30))]
    caller = trace.SpanContext(7, 8, True, trace.TraceFlags(1), trace.TraceState(entries))
    with trace.use_span(trace.NonRecordingSpan(caller)):
        Tag.objects.create(pk=1)

    assert LoggedChange.objects.get().trace_context.partition(" ")[2] == trace.TraceState(entries[:3]).to_header()


def test_an_sdk_alone_leaves_statements_as_they_are(traces, traced, settings):
    del settings.EXCHANGE["OPENTELEMETRY"]
    connection.execute_wrappers.clear()
    connection.close()
    with traces.span("request"):
        Tag.objects.create(pk=1)
    assert traced() == set()
    run_export("state")
    assert traces.named("send")
