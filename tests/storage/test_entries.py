"""Registration and OutgoingMessage behave as tables with a row for each object, however they are stored."""

import datetime as dt
import json
import uuid

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.models import F, Q
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from exchange.models import JournalRow, OutgoingMessage, QueueRow, Registration, RetryRow
from exchange.operations import cleanup
from tests.support.packed import journal_row, queue_row

KEYS = ["7", "7", 'a "b" \\', "я\n😀", "", "null"]
COLUMNS = ("key", "status", "partition", "offset", "message_id")


def keys(model, **filters):
    return list(model.objects.filter(**filters).order_by("pk").values_list("key", flat=True))


@pytest.fixture(params=[Registration, OutgoingMessage])
def model(request, bus):
    """Registration or OutgoingMessage, with "old" as the first release stored it, and then a, b and c in one row."""
    if request.param is Registration:
        RetryRow.objects.create(source=bus.sources.get(), key="old")
        queue_row(bus.sources.get(), "abc")
    else:
        JournalRow.objects.create(bus=bus, run_id=1, key="old", status="exported", offset=5)
        journal_row(bus, "abc")
    return request.param


def test_each_key_of_the_queue_is_a_registration(bus):
    queue_row(bus.sources.get(), KEYS, forced=True)

    assert keys(Registration, forced=True, due_at=None, source__bus=bus) == KEYS
    assert len({entry.pk for entry in Registration.objects.all()}) == len(KEYS)


def test_each_message_has_its_own_place_and_id(bus):
    row = journal_row(bus, [*KEYS, *map(str, range(994))])

    messages = list(bus.messages.order_by("pk"))

    assert [message.key for message in messages[:6]] == KEYS
    assert [(m.partition, m.offset, m.message_id.int - row.message_id.int) for m in messages] == [
        (n % 3, 100 + n, n) for n in range(1000)
    ]


def test_ids_that_are_not_numbered_and_messages_that_were_not_sent(bus):
    ids = [uuid.uuid4(), uuid.uuid4()]
    journal_row(bus, "ab", ids)
    journal_row(bus, "cd", status="skipped", partitions=None, offsets=None, message_id=None)

    assert list(bus.messages.order_by("pk").values_list(*COLUMNS)) == [
        ("a", "exported", 0, 100, ids[0]),
        ("b", "exported", 1, 101, ids[1]),
        ("c", "skipped", None, None, None),
        ("d", "skipped", None, None, None),
    ]


def test_an_entry_is_found_by_its_id(model):
    entries = list(model.objects.order_by("pk"))

    assert [model.objects.get(pk=str(entry.pk)).key for entry in entries] == ["old", "a", "b", "c"]
    assert keys(model, pk__in=[entries[0].pk, entries[2].pk]) == ["old", "b"]
    assert keys(model, pk__in=model.objects.filter(key="c").values("pk")) == ["c"]
    assert {entry.key for entry in model.objects.exclude(pk=entries[2].pk)} == {"old", "a", "c"}


@pytest.mark.postgres
def test_an_id_unpacks_one_row(model, bus):
    wanted = model.objects.get(key="b")
    for _ in range(20):
        queue_row(bus.sources.get(), "xyz")
        journal_row(bus, "xyz")

    for found in (model._base_manager.filter(pk=wanted.pk), model.objects.filter(pk__in=[wanted.pk])):
        join = json.loads(found.explain(format="json", analyze=True))[0]["Plan"]
        assert join["Plans"][1]["Actual Loops"] == 1


def test_counts_agree_with_what_is_listed(model):
    everything, row_id = model.objects.all(), model.objects.get(key="a").row_id
    selections = [
        everything,
        everything.none(),
        everything[1:3],
        everything.filter(row_id=row_id),
        everything.exclude(row_id=row_id),
        everything.filter(key="a", row_id=row_id),
        everything.filter(Q(key="old") | Q(row_id=row_id)),
        everything.filter(**{"bus__name" if model is OutgoingMessage else "source__bus__name": "other"}),
        everything.values("row_id").distinct(),
        everything.union(everything, all=True),
    ]

    expected = [4, 0, 2, 3, 1, 1, 4, 0, 2, 8]
    assert [rows.count() for rows in selections] == [len(rows) for rows in selections] == expected


def test_filters_on_a_whole_row_are_counted_and_deleted_without_unpacking(bus):
    journal_row(bus, "abc", run_id=bus.runs.create().pk)
    queue_row(bus.sources.get(), "abc")

    for entries in (bus.messages.filter(run__in=bus.runs.all()), bus.sources.get().registrations.all()):
        with CaptureQueriesContext(connection) as queries:
            assert [entries.count(), entries.delete()[0], entries.count()] == [3, 3, 0]
        assert not any(entries.model._meta.db_table in query["sql"] for query in queries)


def test_deleting_one_leaves_the_others_as_they_were(model):
    others = list(model.objects.exclude(key="a").order_by("pk").values())
    entry = model.objects.get(key="a")

    assert [entry.delete()[0], entry.delete()[0]] == [1, 0]
    assert list(model.objects.order_by("pk").values()) == others
    assert model.objects.count() == 3

    assert model.objects.filter(key__in=["old", "b", "c"]).delete()[0] == 3
    assert not any(stored.objects.exists() for stored in model.STORED_IN)


def test_updating_all_or_one(model):
    day = timezone.now() - dt.timedelta(days=1)

    assert model.objects.update(created_at=day) == 4
    assert model.objects.filter(key="b").update(key="B") == 1

    assert sorted(keys(model, created_at=day)) == ["B", "a", "c", "old"]
    assert model.objects.count() == 4


def test_the_public_fields_of_the_journal_can_be_written(bus):
    journal_row(bus, "abc")
    [made] = OutgoingMessage.objects.bulk_create([OutgoingMessage(bus=bus, run_id=1, key="d", offset=1)])

    bus.messages.filter(key__in="bd").update(offset=F("offset") + 10, status="skipped")
    made.refresh_from_db()
    made.partition = 9
    OutgoingMessage.objects.bulk_update([made], ["partition"])

    assert sorted(bus.messages.values_list(*COLUMNS[:-1])) == [
        ("a", "exported", 0, 100),
        ("b", "skipped", 1, 111),
        ("c", "exported", 2, 102),
        ("d", "skipped", 9, 11),
    ]


def test_a_key_too_long_for_an_index_is_kept_whole(bus):
    key = "".join(uuid.uuid4().hex for _ in range(300))

    bus.messages.create(run_id=1, key=key)

    assert keys(OutgoingMessage) == [key]


def test_a_dump_loads_with_nothing_twice(model, tmp_path):
    before = list(model.objects.order_by("pk").values_list("pk", "key"))
    call_command("dumpdata", "exchange", output=tmp_path / "dump.json", verbosity=0)
    model.objects.all().delete()

    call_command("loaddata", tmp_path / "dump.json", verbosity=0)

    assert list(model.objects.order_by("pk").values_list("pk", "key")) == before


def test_retention_counts_messages_and_deletes_few_at_a_time(bus, monkeypatch):
    monkeypatch.setattr(cleanup, "_ROWS_AT_ONCE", 3)
    monkeypatch.setattr(cleanup, "_MESSAGES_AT_ONCE", 4)
    long_ago, left = timezone.now() - dt.timedelta(days=400), []
    kept, gone = (bus.runs.create(status="finished", created_at=long_ago) for _ in range(2))
    for number in range(11):
        new = number in (3, 4, 5, 9)
        journal_row(bus, "ab", run_id=(kept if new else gone).pk, created_at=timezone.now() if new else long_ago)
    queue_row(bus.sources.get(), "ab", created_at=long_ago)

    def watch(execute, sql, *arguments):
        if sql.startswith('DELETE FROM "exchange_outgoingmessage"'):
            left.append(OutgoingMessage.objects.count())
        return execute(sql, *arguments)

    with connection.execute_wrapper(watch):
        assert cleanup.clean_up()["outgoing messages"] == 14

    assert left == [22, 18, 16, 12, 10]
    assert [message.run for message in bus.messages.all()] == [kept] * 8
    assert bus.runs.get() == kept
    assert QueueRow.objects.count() == 1
