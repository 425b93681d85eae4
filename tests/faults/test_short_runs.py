"""Short runs keep the guarantees when something breaks, although many share a later commit."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial

import pytest
from django.db import Error, connection

from exchange.db.postgresql import short_runs
from exchange.db.postgresql.repeated import RepeatedQuery
from exchange.errors import Cancelled, KafkaUnavailable, LeaseLost
from exchange.kafka.producer import Producer
from exchange.models import LeaseRow, LoggedChange, UnconfirmedSend
from exchange.outgoing import shared_log
from exchange.outgoing.short import feed, runs
from tests.faults.scenes import (
    assert_in_step,
    cut_the_lock,
    name_it,
    names,
    sent_names,
    stored_keys,
)
from tests.faults.test_write_ahead import BOTH_KINDS, WAITING
from tests.sample.models import Category, Product, Tag
from tests.support import wait_until
from tests.support.buses import sql

pytestmark = pytest.mark.postgres


def left(rig):
    return rig.waiting() + LoggedChange.objects.count()


@BOTH_KINDS
@pytest.mark.parametrize(("every", "second"), [(600, ([["1"], ["2"]], 2, 1)), (-1, ([["2"]], 1, 2))])
def test_the_keys_are_stored_from_before_the_produce_until_the_commit(start_series, monkeypatch, sends, every, second):
    (rig, series), seen = start_series(sends=sends), []
    monkeypatch.setattr(runs, "_COMMIT_EVERY", every)

    def look():
        seen.append((stored_keys(), left(rig), rig.bus.messages.count()))

    name_it("A")
    assert series.kind_of_run(lambda: (look(), name_it("B", pk=2)), look) == "short"
    look()
    assert seen == [([["1"]], 1, 1), second, ([], 0, 3)]


@BOTH_KINDS
def test_many_messages_are_committed_without_waiting_for_the_time(start_series, sends):
    (rig, series), seen = start_series(sends=sends), []

    def add(first):
        seen.append(rig.bus.messages.count())
        Category.objects.bulk_create(Category(pk=pk, name="new") for pk in range(first, first + 100))

    add(100)
    assert series.kind_of_run(*(partial(add, first) for first in (200, 300, 400))) == "short"
    assert seen == [1, 1, 1, 201]


@contextmanager
def noting_commits():
    """The table `noted` gets each write of an unconfirmed send, with the setting under which it was committed."""
    sql("""
        CREATE TABLE noted (op text, setting text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS $$BEGIN INSERT INTO noted VALUES (TG_OP, current_setting('synchronous_commit')); RETURN NULL; END$$;
        CREATE CONSTRAINT TRIGGER noting AFTER INSERT OR DELETE ON exchange_unconfirmedsend INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION note()
    """)
    try:
        yield
    finally:
        sql("DROP FUNCTION note CASCADE; DROP TABLE noted")


@BOTH_KINDS
@pytest.mark.parametrize(("of_host", "ours"), [("off", "local"), ("remote_apply", "remote_apply")])
def test_only_a_commit_before_a_produce_waits_for_the_disk(start_series, sends, of_host, ours):
    database = connection.ops.quote_name(connection.settings_dict["NAME"])
    sql(f"ALTER DATABASE {database} SET synchronous_commit = {of_host}")
    try:
        _, series = start_series(sends=sends)
        name_it("A")
        with noting_commits():
            assert series.kind_of_run() == "short"
            assert sql("TABLE noted") == [("INSERT", ours), ("DELETE", "off")]
    finally:
        sql(f"ALTER DATABASE {database} RESET ALL")


@BOTH_KINDS
def test_a_cancelled_run_commits_what_it_has_sent_and_sends_no_more(start_series, sends):
    rig, series = start_series(sends=sends)
    name_it("A")
    error = series.run(lambda: (name_it("B"), LeaseRow.objects.update(cancelled_by="Ann")))
    assert isinstance(error, Cancelled)
    assert (sent_names(rig), rig.bus.messages.count(), left(rig), stored_keys()) == (["first", "A"], 2, 1, [])


def test_a_later_source_is_not_sent_if_the_run_was_cancelled_while_kafka_took_long(start_series, monkeypatch):
    monkeypatch.setattr(feed, "_FRESH_FOR", 0)
    rig, series = start_series(Category, Tag)
    Tag.objects.create(pk=2, name="tag")
    series.run()
    name_it("A")
    Tag.objects.update(name="new")
    assert isinstance(series.run(lambda: LeaseRow.objects.update(cancelled_by="Ann")), Cancelled)
    assert (series.names(), left(rig), stored_keys(), series.full_runs) == (["first", "tag", "A"], 1, [], 2)


def test_a_stop_comes_between_sources(start_series):
    rig, series = start_series(Category, Tag)
    Tag.objects.create(name="tag")
    series.run()
    name_it("B")
    Tag.objects.update(name="unsent")
    assert isinstance(series.run(series.stop.set), Cancelled)
    assert (series.names()[-1], left(rig), stored_keys(), series.full_runs) == ("B", 1, [], 2)


@BOTH_KINDS
def test_a_run_that_lost_its_lease_commits_nothing_and_has_its_keys_sent_again(start_series, sends):
    rig, series = start_series(sends=sends)
    name_it("A")
    assert isinstance(series.run(lambda: (name_it("B", pk=2), cut_the_lock())), LeaseLost)
    assert (sent_names(rig), rig.bus.messages.count()) == (["first", "A"], 1)
    assert list(UnconfirmedSend.objects.exclude(deadline=None).values_list("keys", flat=True)) == [["1"]]


@BOTH_KINDS
@pytest.mark.parametrize("is_first", [True, False], ids=["first run", "second run"])
def test_a_run_whose_answer_is_lost_fails_and_leaves_its_keys_stored(start_series, monkeypatch, sends, is_first):
    (rig, series), execute = start_series(sends=sends), RepeatedQuery.execute

    def commit_and_break(query, setting):
        execute(query, setting)
        execute(query, b"SELECT pg_terminate_backend(pg_backend_pid());")

    def change():
        name_it("B", pk=2)
        monkeypatch.setattr(RepeatedQuery, "execute", commit_and_break)

    change() if is_first else name_it("A")
    assert isinstance(series.run(change), Error)
    assert (sent_names(rig), stored_keys()[-1]) == (["first"] if is_first else ["first", "A"], ["2"])
    assert left(rig) == len(stored_keys())
    monkeypatch.setattr(RepeatedQuery, "execute", execute)
    assert (series.run(), sent_names(rig)[-1]) == (None, "B")


@BOTH_KINDS
def test_a_failure_keeps_only_its_own_batch_of_a_shared_commit_waiting(start_series, monkeypatch, sends):
    (rig, series), send = start_series(sends=sends), Producer.send

    def time_out(_producer, records, *_):
        records[0].unconfirmed = True
        raise KafkaUnavailable("timed out")

    def break_kafka():
        name_it("C")
        monkeypatch.setattr(Producer, "send", time_out)

    name_it("A")
    assert isinstance(series.run(partial(name_it, "B", pk=2), break_kafka), KafkaUnavailable)
    assert (left(rig), stored_keys(), rig.bus.messages.count()) == (1, [["1"]], 3)
    monkeypatch.setattr(Producer, "send", send)
    assert (series.run(), sent_names(rig)) == (None, ["first", "A", "B", "C"])


@BOTH_KINDS
def test_the_position_stays_behind_a_run_whose_commit_failed(start_series, sends):
    rig, series = start_series(sends=sends)
    name_it("A")
    try:
        refuse = "ALTER TABLE exchange_outgoingmessage ADD CONSTRAINT under_test CHECK (false) NOT VALID"
        assert isinstance(series.run(partial(sql, refuse)), Error)
    finally:
        sql("ALTER TABLE exchange_outgoingmessage DROP CONSTRAINT under_test")
    assert (series.run(), sent_names(rig)) == (None, ["first", "A", "A"])


@BOTH_KINDS
def test_a_batch_that_kafka_did_not_answer_stays_waiting(start_series, monkeypatch, sends):
    rig, series = start_series(sends=sends)

    def time_out(_producer, records, *_):
        records[0].unconfirmed = True
        raise KafkaUnavailable("timed out")

    monkeypatch.setattr(Producer, "send", time_out)
    name_it("A")
    assert isinstance(series.run(), KafkaUnavailable)
    assert (left(rig), stored_keys(), rig.bus.messages.count(), series.full_runs) == (1, [["1"]], 1, 1)


@BOTH_KINDS
def test_a_refused_message_is_set_aside_and_the_others_go_on(make_bus, make_series, sends):
    rig = make_bus(Product, sends=sends, on_error="set_aside", kafka_options={"message.max.bytes": 5000})
    Product.objects.create(pk=1, name="first")
    series = make_series(rig)
    Product.objects.bulk_create([Product(pk=2, name="x" * 6000), Product(pk=3, name="A")])
    assert series.kind_of_run(partial(Product.objects.create, pk=4, name="B")) == "short"
    assert (sent_names(rig), left(rig), stored_keys()) == (["first", "A", "B"], 1, [])
    assert list(rig.bus.messages.exclude(status="exported").values_list("key", flat=True)) == ["2"]


@BOTH_KINDS
def test_another_source_s_uncommitted_success_ends_a_streak_of_failures(start_series, sends):
    fields = {"on_error": "set_aside", "failure_streak": 2, "kafka_options": {"message.max.bytes": 5000}}
    _, series = start_series(Category, Product, sends=sends, **fields)
    Product.objects.create(pk=1, name="product")
    series.run()

    def change(pk):
        name_it(str(pk))
        Product.objects.create(pk=pk, name="x" * 6000)

    change(2)
    assert series.kind_of_run(lambda: None, partial(change, 3), lambda: None, partial(change, 4)) == "short"


def test_the_total_counts_the_tombstones_sent_before_a_failure(start_series, monkeypatch):
    rig, series = start_series(sends="changes")

    def time_out(_producer, records, *_):
        records[0].unconfirmed = True
        raise KafkaUnavailable("timed out")

    Category.objects.all().delete()
    series.log.close(series.run(lambda: (name_it("B", 2), monkeypatch.setattr(Producer, "send", time_out))))
    # The insert, the delete and its tombstone were sent, and B was not.
    assert list(rig.bus.runs.values_list("total", "exported")) == [(4, 3)]


def test_the_total_leaves_out_changes_that_wait_behind_a_failure(make_bus, make_series, monkeypatch):
    monkeypatch.setattr(shared_log, "_DELAY", 0)
    # With a batch for each change, a commit has nothing to count but the negative correction.
    monkeypatch.setattr("exchange.outgoing.run.overrides", lambda *_: True)
    fields = {"sends": "changes", "on_error": "set_aside", "kafka_options": {"message.max.bytes": 5000}}
    rig = make_bus((Product, {"batch_size": 1}), **fields)
    Product.objects.create(pk=1, name="first")
    series = make_series(rig)
    for name in ("x" * 60_000, "y" * 60_000, "z" * 60_000):
        Product.objects.update(name=name)
    assert series.kind_of_run() == "full"
    series.log.close(None)
    assert list(rig.bus.runs.values_list("total", "exported", "failed")) == [(2, 1, 1)]


@pytest.mark.parametrize("expiry", [600, 0], ids=["prepared", "preparing"])
def test_a_locked_table_keeps_no_sent_batch_from_its_commit(start_series, other_connection, monkeypatch, expiry):
    monkeypatch.setattr(short_runs._Statement, "lifetime", expiry)
    rig, series = start_series()
    name_it("A")
    with ThreadPoolExecutor(1) as thread, closing(other_connection()) as migration:

        def watch():
            with closing(migration), closing(connection):
                wait_until(lambda: rig.bus.messages.count() == 2 and sql(WAITING))

        def lock():
            name_it("B")
            sql("BEGIN; LOCK sample_category", on=migration)
            watching.append(thread.submit(watch))

        watching = []
        assert series.kind_of_run(lock) == "full"
        watching[0].result()
    assert names(rig) == ["first", "A", "B"]


def test_a_table_that_is_rewritten_just_then_does_not_look_empty(start_series, other_connection, monkeypatch):
    monkeypatch.setattr(short_runs, "_SETTINGS", [one for one in short_runs._SETTINGS if "lock_timeout" not in one])
    monkeypatch.setattr(short_runs._Statement, "lifetime", 600)
    (rig, series), migration = start_series(), other_connection()
    name_it("A")
    sql("BEGIN; ALTER TABLE sample_category ALTER name TYPE varchar(100) USING name || ''", on=migration)

    def commit_when_awaited():
        with closing(connection):
            wait_until(lambda: sql(WAITING))
            sql("COMMIT", on=migration)

    with ThreadPoolExecutor(1) as thread:
        committing = thread.submit(commit_when_awaited)
        assert series.kind_of_run() == "short"
        committing.result()
    assert names(rig) == ["first", "A"]


def test_a_column_of_a_new_type_is_left_to_a_full_run(start_series):
    rig, series = start_series()
    try:
        sql("ALTER TABLE sample_category ALTER name TYPE text")
        name_it("A")
        assert (series.kind_of_run(), stored_keys()) == ("full", [])
        name_it("B")
        assert series.kind_of_run() == "short"
        assert_in_step(rig)
    finally:
        sql("ALTER TABLE sample_category ALTER name TYPE varchar(100)")


def test_short_runs_go_on_after_a_handler_has_deallocated_everything(start_series):
    rig, series = start_series()
    name_it("A")
    assert series.kind_of_run(lambda: (sql("DEALLOCATE ALL", on=series.connection), name_it("B"))) == "full"
    name_it("C")
    assert (series.kind_of_run(), names(rig), stored_keys()) == ("short", ["first", *"ABC"], [])
