"""A continuous bus sends a few changes in short runs. They give the same messages as full runs, or leave it to one."""

import datetime as dt
import random
import time
from functools import partial

import pytest
from django.db import transaction
from django.utils import timezone

from exchange import db
from exchange.api import publish
from exchange.db.postgresql import session, short_runs
from exchange.formats import serdes
from exchange.handlers import ExportHandler
from exchange.models import Bus, Event, JournalRow, LoggedChange, QueueRow
from exchange.outgoing.exporter import export
from exchange.outgoing.short import feed as short_feed
from exchange.outgoing.short import policy, runs
from exchange.outgoing.short.feed import ShortFeed
from tests.change_log.logs import brief
from tests.faults.scenes import assert_log_is_whole, name_it, names, sent_names, stored_keys
from tests.sample.models import Category, Line, Order, Product, Tag, TextKeyed
from tests.support import wait_until
from tests.support.buses import sql

pytestmark = pytest.mark.postgres

BOTH_KINDS = pytest.mark.parametrize("sends", ["state", "changes"])


def counted(monkeypatch, module, name):
    calls, function = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


@BOTH_KINDS
@pytest.mark.parametrize("is_pooled", [True, False], ids=["prepared", "unprepared"])
def test_short_runs_send_commit_and_count_each_change(start_series, sends, is_pooled):
    rig, series = start_series(sends=sends, is_pooled=is_pooled)
    name_it("A")
    assert series.kind_of_run(partial(name_it, "B"), partial(name_it, "C", pk=2)) == "short"
    series.log.close(None)

    assert sent_names(rig) == ["first", "A", "B", "C"]
    journal = rig.bus.messages.order_by("offset").values_list("key", "status", "offset")
    assert list(journal) == [(key, "exported", offset) for offset, key in enumerate("1112")]
    assert list(rig.bus.runs.values_list("status", "total", "exported")) == [("finished", 4, 4)]
    assert (rig.waiting(), LoggedChange.objects.count(), stored_keys()) == (0, 0, [])
    sequences = [dict(record.headers)["ce_sequence"] for record in rig.records()]
    assert sequences == sorted(set(sequences))


@BOTH_KINDS
def test_each_short_run_takes_one_round_trip_and_they_share_a_commit(start_series, monkeypatch, sends):
    _, series = start_series(sends=sends)
    name_it("A")
    tries, others = counted(monkeypatch, short_runs.Query, "execute"), counted(monkeypatch, session, "execute")
    series.run(*(partial(name_it, name) for name in "BCDE"))
    assert series.names() == ["first", *"ABCDE"]
    assert (len(tries), len([call for call in others if call[0] is series.connection])) == (5 + runs._EMPTY_RUNS, 1)


@BOTH_KINDS
def test_a_short_run_that_finds_nothing_takes_no_transaction_id(start_series, monkeypatch, sends):
    _, series = start_series(sends=sends)
    tries, locker = counted(monkeypatch, short_runs.Query, "execute"), "SELECT xmax::text FROM exchange_lease"
    before = sql(locker)
    assert (series.kind_of_run(), len(tries), sql(locker)) == ("short", runs._EMPTY_RUNS, before)


@BOTH_KINDS
def test_the_journal_finds_each_message_of_a_shared_commit(start_series, sends):
    rig, series = start_series(sends=sends)
    name_it("A", pk=2)
    assert series.kind_of_run(*(partial(name_it, "A", pk=2 + number % 7) for number in range(1, 20))) == "short"
    assert list(JournalRow.objects.order_by("pk").values_list("size", flat=True)) == [1, 20]
    journal = rig.bus.messages.order_by("offset").values_list("key", "message_id")
    sent = [(record.key.decode(), dict(record.headers)["ce_id"].decode()) for record in rig.records()]
    assert [(key, str(message_id)) for key, message_id in journal] == sent
    assert len(set(sent)) == 21


@BOTH_KINDS
def test_the_wait_for_the_commit_does_not_count_as_delay(start_series, monkeypatch, sends):
    (_, series), commit = start_series(sends=sends), ShortFeed.commit

    def commit_late(feed):
        monkeypatch.setattr(short_feed, "time", lambda: time.time() + 3600)
        commit(feed)

    monkeypatch.setattr(ShortFeed, "commit", commit_late)
    name_it("A")
    assert series.kind_of_run() == "short"
    row = JournalRow.objects.latest("pk")
    # Only the worker's clock has moved on by an hour, so leaving out that hour puts the commit in the future.
    assert row.committed_ms / 1000 - row.created_at.timestamp() == pytest.approx(3600, abs=600)


@BOTH_KINDS
def test_the_worker_turns_to_short_runs(make_bus, worker, monkeypatch, sends):
    rig, batches = make_bus(Category, sends=sends, continuous=True), counted(monkeypatch, ShortFeed, "_send")
    worker()
    wait_until(lambda: name_it(str(random.random())) or batches)
    name_it("last")
    wait_until(lambda: sent_names(rig)[-1] == "last" and not stored_keys())


@pytest.mark.parametrize("seed", range(3))
@BOTH_KINDS
def test_any_history_gives_what_full_runs_give(make_bus, make_series, sends, seed):
    keys = ["", "NULL", "a,b", '"', "\\", "{x}", " é\n", "100%s", "'", "\x1f"]
    rig, twin = (make_bus(TextKeyed, sends=sends, idempotent=True) for _ in range(2))
    TextKeyed.objects.create(pk="first")
    series, chance, kinds = make_series(rig), random.Random(seed), []
    twin.export()
    for _ in range(12):
        for key in chance.choices(keys, k=4):
            if chance.random() < 0.3:
                TextKeyed.objects.filter(pk=key).delete()
            else:
                TextKeyed(pk=key, note=chance.choice(["x", "line\nbreak"])).save()
        kinds.append(series.kind_of_run())
        export(twin.bus)
    assert set(kinds) == {"short"}
    assert brief(rig, "note") == brief(twin, "note") if sends == "changes" else rig.messages() == twin.messages()


@BOTH_KINDS
def test_busy_sources_go_in_their_order(start_series, sends):
    _, series = start_series(Tag, Category, sends=sends)
    Tag.objects.create(name="tag")
    series.run()
    name_it("A")
    Tag.objects.update(name="new")
    assert (series.kind_of_run(), series.names()) == ("short", ["first", "tag", "new", "A"])


def test_a_document_has_its_embedded_rows_and_masks(make_bus, make_series):
    rig = make_bus((Order, {"fields": ["number", "lines.quantity"], "mask": {"number": "last4"}}))
    Line.objects.create(order=Order.objects.create(number="first"), quantity=3)
    series = make_series(rig)
    Order.objects.update(number="123456")
    assert series.kind_of_run() == "short"
    assert (series.values[-1]["number"], series.values[-1]["lines"]) == ("**3456", [{"quantity": 3}])


@BOTH_KINDS
def test_a_serde_with_a_schema_gives_what_it_gives_in_a_full_run(start_series, make_bus, sends):
    fields = {"key_serde": "connect-json", "value_serde": "connect-json", "sends": sends}
    rig, series = start_series(**fields)
    twin = make_bus(Category, **fields)
    name_it("A")
    twin.export()
    assert series.kind_of_run() == "short"
    (key, value), (twin_key, twin_value) = rig.messages()[-1], twin.messages()[-1]
    assert (key, value["payload"].get("after", value["payload"])) == (twin_key, {"id": 1, "name": "A"})
    assert value["schema"]["fields"] == twin_value["schema"]["fields"]


def test_a_change_back_is_not_cancelled_by_the_hash_from_before_an_uncommitted_run(start_series):
    rig, series = start_series(idempotent=True)
    name_it("A")
    assert series.kind_of_run(partial(name_it, "other", pk=2), partial(name_it, "first")) == "short"
    name_it("A")
    name_it("first")
    assert (series.kind_of_run(), names(rig)) == ("short", ["first", "A", "other", "first"])
    assert rig.bus.messages.filter(status="export_cancelled").count() == 1


def test_a_repeat_is_cancelled_by_the_hash_of_the_run_just_before(start_series):
    rig, series = start_series(idempotent=True)
    name_it("A")
    assert series.kind_of_run(lambda: (name_it("B"), name_it("A"), name_it("C", pk=2)), partial(name_it, "first"))
    assert (names(rig), series.full_runs) == (["first", "A", "C", "first"], 1)


@BOTH_KINDS
def test_a_transaction_that_commits_late_is_not_passed_over(start_series, other_connection, sends):
    (rig, series), late = start_series(sends=sends), other_connection()
    sql("BEGIN; INSERT INTO sample_category VALUES (5, 'late')", on=late)
    name_it("A")
    assert series.kind_of_run(partial(name_it, "B"), partial(sql, "COMMIT", on=late)) == "short"
    assert sent_names(rig) == ["first", "A", "B", "late"]


@BOTH_KINDS
def test_an_open_transaction_does_not_have_uncommitted_batches_sent_again(start_series, other_connection, sends):
    (rig, series), late, later = start_series(sends=sends), other_connection(), other_connection()
    sql("BEGIN; INSERT INTO sample_category VALUES (5, 'late')", on=late)
    name_it("A", pk=2)
    sql("BEGIN; INSERT INTO sample_category VALUES (6, 'later')", on=later)
    name_it("B", pk=3)
    steps = partial(name_it, "C", pk=4), partial(sql, "COMMIT", on=later), partial(sql, "COMMIT", on=late)
    assert series.kind_of_run(*steps) == "short"
    assert sent_names(rig) == ["first", "A", "B", "C", "later", "late"]


@BOTH_KINDS
@pytest.mark.parametrize(("batch_size", "count", "kind"), [(3, 3, "short"), (3, 4, "full"), (250, 201, "full")])
def test_more_than_one_small_batch_takes_a_full_run(start_series, sends, batch_size, count, kind):
    rig, series = start_series((Category, {"batch_size": batch_size}), sends=sends)
    Category.objects.bulk_create(Category(pk=pk, name="new") for pk in range(2, 2 + count))
    assert (series.kind_of_run(), len(rig.messages()), stored_keys()) == (kind, 1 + count, [])


@BOTH_KINDS
def test_a_large_row_takes_a_full_run(make_bus, make_series, sends):
    rig = make_bus(Product, sends=sends)
    Product.objects.create(name="first")
    series = make_series(rig)
    Product.objects.update(name="x" * 50_000)
    assert (series.kind_of_run(), sent_names(rig), stored_keys()) == ("full", ["first", "x" * 50_000], [])


@BOTH_KINDS
def test_a_change_of_an_earlier_source_is_not_overtaken(start_series, sends):
    _, series = start_series(Tag, Category, sends=sends)
    name_it("A")
    Tag.objects.create(pk=2, name="tag")
    assert (series.kind_of_run(), series.names(), stored_keys()) == ("full", ["first", "tag", "A"], [])


def test_an_event_takes_a_full_run_after_the_last_short_one_is_committed(start_series):
    rig, series = start_series()
    name_it("A")
    assert series.kind_of_run(lambda: (name_it("B"), publish(rig.bus.name, {"name": "event"}))) == "full"
    assert (names(rig), stored_keys()) == (["first", "A", "B", "event"], [])


def test_a_set_aside_event_takes_a_full_run_only_when_it_is_due(make_bus, make_series):
    rig = make_bus(Category)
    publish(rig.bus.name, {"name": "event"})
    Event.objects.update(attempts=1, due_at=timezone.now() + dt.timedelta(days=1))
    name_it("first")
    series = make_series(rig)
    name_it("A")
    assert series.kind_of_run() == "short"
    name_it("B")
    Event.objects.update(due_at=timezone.now())
    assert (series.kind_of_run(), names(rig)) == ("full", ["first", "A", "B", "event"])


def test_a_change_log_s_registered_object_takes_a_full_run(start_series):
    rig, series = start_series(sends="changes")
    QueueRow.objects.create(source=rig.bus.sources.get(), keys='["1"]', size=1)
    assert (series.kind_of_run(), series.values[-1]["op"]) == ("full", "r")


def test_a_late_commit_is_dated_after_the_last_short_run_that_missed_it(start_series, other_connection):
    (_, series), late, missed_at = start_series(), other_connection(), []
    sql("BEGIN; INSERT INTO sample_category SELECT n, 'late' FROM generate_series(10, 300) AS n", on=late)

    def change_again():
        missed_at.append(db.database().clock().timestamp() * 1000)
        name_it("B")

    name_it("A")
    assert series.kind_of_run(change_again, partial(sql, "COMMIT", on=late)) == "full"
    assert sql("SELECT min(committed_ms) FROM exchange_outgoingmessage WHERE size > 1")[0][0] >= int(missed_at[0])


def test_a_forced_key_is_not_cancelled_as_a_repeat(start_series):
    rig, series = start_series(idempotent=True)
    QueueRow.objects.create(source=rig.bus.sources.get(), keys='["1"]', size=1, forced=True)
    assert (series.kind_of_run(), names(rig)) == ("full", ["first", "first"])


def test_a_change_of_an_embedded_row_is_not_taken_for_its_owner_s_key(make_bus, make_series):
    rig = make_bus((Product, {"related": ["category"]}))
    name_it("first", pk=9)
    Product.objects.create(pk=1, category_id=9)
    series = make_series(rig)
    name_it("A", pk=9)
    assert series.kind_of_run() == "full"
    assert [(key, value["category"]["name"]) for key, value in rig.messages()] == [("1", "first"), ("1", "A")]


@pytest.mark.parametrize(("key", "value"), [("01", {"id": 1, "name": "first"}), ("one", None)])
def test_a_key_in_another_spelling_is_not_taken_for_a_deletion(start_series, key, value):
    rig, series = start_series()
    QueueRow.objects.create(source=rig.bus.sources.get(), keys=f'["{key}"]', size=1)
    assert (series.kind_of_run(), rig.messages()[-1]) == ("full", (key, value))


def test_a_transaction_s_changes_of_one_key_are_put_in_order_by_a_full_run(start_series):
    rig, series = start_series(sends="changes")
    name_it("other", pk=2)
    with transaction.atomic():
        name_it("A")
        Category.objects.filter(pk=1).delete()
    assert series.kind_of_run() == "full"
    name_it("B")
    Category.objects.all().delete()
    assert series.kind_of_run() == "short"
    assert_log_is_whole(rig, 10)


@BOTH_KINDS
def test_an_edit_applies_to_the_very_next_message(start_series, sends):
    rig, series = start_series(sends=sends)
    name_it("A")
    assert series.run(lambda: (rig.set(cloud_events=False), name_it("B"))) is None
    assert (sent_names(rig), stored_keys()) == (["first", "A", "B"], [])
    assert [bool(record.headers) for record in rig.records()] == [True, True, False]


@BOTH_KINDS
def test_a_filter_s_keys_never_reach_a_short_run(start_series, sends):
    rig, series = start_series((Category, {"filter": {"name__in": ["first", "A"]}}), sends=sends)
    name_it("A")
    name_it("private", pk=2)
    assert (series.kind_of_run(), sent_names(rig)) == ("full", ["first", "A"])


@pytest.mark.parametrize("hook", ["before_bus", "after_source", "after_batch", "before_object"])
def test_a_handler_with_a_hook_gets_only_full_runs(start_series, hook):
    _, series = start_series(handler=type("Hooked", (ExportHandler,), {hook: lambda *_: None}))
    name_it("A")
    assert series.kind_of_run() == "full"


@BOTH_KINDS
def test_a_bus_with_a_serde_of_its_own_never_tries(start_series, monkeypatch, sends):
    monkeypatch.setattr(serdes.registry, "classes", dict(serdes.registry.classes))

    @serdes.serde("name")
    class Name(serdes.Serde):
        types = (dict,)

        def serialize(self, value):
            return value.get("after", value)["name"].encode()

    rig, series = start_series(sends=sends)
    Bus.objects.update(value_serde="name")
    assert series.run() is None
    tries = counted(monkeypatch, short_runs.Query, "execute")
    name_it("A")
    assert (series.kind_of_run(), tries, rig.records()[-1].value) == ("full", [], b"A")


@pytest.mark.parametrize("fields", [{"mask": {"name": "last4"}}, {"rename": {"name": "title"}}])
def test_a_change_log_whose_rows_need_python_never_tries(start_series, monkeypatch, fields):
    (_, series), tries = (
        start_series((Category, fields), sends="changes"),
        counted(monkeypatch, short_runs.Query, "execute"),
    )
    name_it("A")
    assert (series.kind_of_run(), tries, len(series.values)) == ("full", [], 2)


def test_a_failed_try_is_not_repeated_at_once(start_series, monkeypatch):
    monkeypatch.setattr(policy, "_SHORTEST_PAUSE", 600)
    (rig, series), tries = start_series(), counted(monkeypatch, short_runs.Query, "execute")
    for _ in range(3):
        publish(rig.bus.name, {"name": "event"})
        assert series.kind_of_run() == "full"
    assert len(tries) == 1
