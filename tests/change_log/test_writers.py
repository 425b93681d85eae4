"""However the rows are written, each message's `before` is the `after` of its key's previous message."""

import random
import threading
from itertools import count

import pytest
from django.db import IntegrityError, OperationalError, connection, models, transaction

from exchange.api import without_capture
from exchange.capture import triggers
from exchange.handlers import ExportHandler
from exchange.models import LoggedChange
from exchange.outgoing.backfill import start_backfill
from tests.change_log.logs import brief, replay
from tests.support.buses import sql

postgres = pytest.mark.postgres


@pytest.fixture
def make_thing(make_model):
    def make(columns="id int PRIMARY KEY, name text"):
        return make_model("Thing", columns, id=models.IntegerField(primary_key=True), name=models.TextField())

    return make


def rows(model):
    return {str(row["id"]): row for row in model.objects.values("id", "name")}


def host_trigger(name, when, body, condition="true"):
    sql(
        f"CREATE FUNCTION pg_temp.{name}() RETURNS trigger LANGUAGE plpgsql AS "
        f"$$ BEGIN {body}; RETURN coalesce(NEW, OLD); END $$;"
        f'CREATE TRIGGER "{name}" {when} ON thing FOR EACH ROW WHEN ({condition}) EXECUTE FUNCTION pg_temp.{name}()'
    )


@postgres
def test_copy_merge_and_a_large_value_that_stays(make_log, make_thing):
    thing = make_thing()
    rig, large = make_log(thing), random.Random(1).randbytes(100_000).hex()
    with connection.cursor() as cursor, cursor.copy("COPY thing FROM STDIN") as copy:
        for row in ((1, large), (2, "b")):
            copy.write_row(row)
    sql("UPDATE thing SET id = id WHERE id = 1")
    sql("WITH gone AS (DELETE FROM thing WHERE id = 2 RETURNING id) INSERT INTO thing SELECT id, 'c' FROM gone")
    if connection.pg_version >= 150000:
        sql(
            "MERGE INTO thing USING generate_series(1, 3) AS n ON id = n WHEN MATCHED AND n = 1 THEN DELETE "
            "WHEN MATCHED THEN UPDATE SET name = 'd' WHEN NOT MATCHED THEN INSERT VALUES (n, 'e')"
        )
    rig.export()
    assert brief(rig)[2] == ("1", "u", large, large)
    assert replay(rig.records()) == rows(thing)


@postgres
def test_partitions(make_log, make_thing):
    thing = make_thing("id int, name text) PARTITION BY LIST (name")
    sql("CREATE TABLE thing_a PARTITION OF thing FOR VALUES IN ('a')")
    rig = make_log(thing)
    sql("CREATE TABLE thing_b (name text, id int); ALTER TABLE thing ATTACH PARTITION thing_b DEFAULT")
    triggers.repair()
    sql("INSERT INTO thing_a VALUES (1, 'a'), (2, 'a'); UPDATE thing SET name = 'b' WHERE id = 1; TRUNCATE thing_b")
    sql("TRUNCATE thing")
    rig.export()
    assert [one for one in brief(rig) if one[1]][2:] == [
        ("1", "d", "a", None),
        ("1", "c", None, "b"),
        ("1", "d", "b", None),
        ("2", "d", "a", None),
        (None, "t", None, None),
    ]


HOSTS = {
    "touches the row": ("AFTER INSERT OR UPDATE", "UPDATE thing SET name = name || '!' WHERE id = NEW.id"),
    "reverts the row": ("AFTER UPDATE", "UPDATE thing SET name = OLD.name WHERE id = NEW.id"),
    "touches the others": ("AFTER INSERT OR UPDATE", "UPDATE thing SET name = name || '+' WHERE id <> NEW.id"),
    "touches earlier ones": ("BEFORE INSERT", "UPDATE thing SET name = name || '<' WHERE id < NEW.id"),
    "deletes the row": ("AFTER INSERT", "DELETE FROM thing WHERE id = NEW.id AND id > 1"),
    "replaces the row": ("BEFORE INSERT", "DELETE FROM thing WHERE id = NEW.id"),
    "restores the row": ("AFTER DELETE", "INSERT INTO thing SELECT OLD.*"),
    "renews the next": ("AFTER UPDATE", "DELETE FROM thing WHERE id = 2; INSERT INTO thing VALUES (2, 'new')"),
}


@postgres
@pytest.mark.parametrize("host", HOSTS)
def test_a_trigger_of_the_host_writes_again(make_log, make_thing, host):
    thing = make_thing()
    rig = make_log(thing)
    host_trigger("A_first", *HOSTS[host], "pg_trigger_depth() = 0")
    statements = (
        "INSERT INTO thing VALUES (1, 'a'), (2, 'b'), (3, 'c') ON CONFLICT (id) DO UPDATE SET name = 'again'",
        "UPDATE thing SET name = name || '1'",
        "DELETE FROM thing WHERE id = 3",
    )
    for statement in (*statements, ";".join(statements), f"TRUNCATE thing;{';'.join(statements)}"):
        sql(statement)
        rig.export()
        assert replay(rig.records()) == rows(thing)


@postgres
def test_keys_that_pass_from_row_to_row(make_log, make_thing):
    thing = make_thing("id int PRIMARY KEY DEFERRABLE, name text")
    rig = make_log(thing)
    sql("INSERT INTO thing VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    sql("UPDATE thing SET id = id + 1")
    sql("UPDATE thing SET id = 6 - id; UPDATE thing SET id = id + 1")
    rig.export()
    assert replay(rig.records()) == rows(thing)


@postgres
def test_a_missing_link_changes_no_order(make_log, make_thing):
    rig = make_log(make_thing())
    with transaction.atomic():
        sql("INSERT INTO thing VALUES (1, 'a')")
        with without_capture():
            sql("UPDATE thing SET name = 'b'")
        sql("DELETE FROM thing")
    rig.export()
    assert brief(rig) == [("1", "c", None, "a"), ("1", "d", "b", None), ("1", None)]


@pytest.mark.sqlite  # On SQLite the newest trigger fires first.
def test_a_newer_trigger_of_the_host_on_sqlite(make_log, make_thing):
    thing = make_thing()
    rig = make_log(thing)
    sql("CREATE TRIGGER host AFTER INSERT ON thing BEGIN UPDATE thing SET name = 'b' WHERE id = NEW.id; END")
    assert triggers.repair()
    for pk in (1, 2):
        sql("INSERT INTO thing VALUES (%s, 'a')", [pk])
        connection.close()
    rig.export()
    assert replay(rig.records()) == rows(thing)


@postgres
def test_a_transaction_that_began_first_and_wrote_last(make_log, make_thing, other_connection):
    rig, early = make_log(make_thing()), other_connection()
    sql("INSERT INTO thing VALUES (1, 'a')")
    sql("BEGIN; INSERT INTO thing VALUES (2, 'early')", on=early)
    sql("UPDATE thing SET name = 'b'")
    sql("UPDATE thing SET name = 'c' WHERE id = 1", on=early)
    sql("COMMIT", on=early)
    rig.export()
    assert [one[3] for one in brief(rig) if one[0] == "1"] == ["a", "b", "c"]


@postgres
def test_a_late_commit_amid_a_large_batch_is_kept(make_log, make_thing, make_handler, other_connection):
    thing = make_thing()
    rig, other, late = make_log(thing), make_log(thing), other_connection()
    sql("INSERT INTO thing SELECT n, 'a' FROM generate_series(1, 110) AS n")
    sql("BEGIN; INSERT INTO thing VALUES (0, 'late')", on=late)
    sql("UPDATE thing SET name = 'b'")

    class Committing(ExportHandler):
        def before_source(self, source):
            sql("COMMIT", on=late)

    rig.set(handler=make_handler(Committing))
    assert (rig.export().exported, rig.export().exported, other.export().exported) == (220, 1, 221)
    assert replay(rig.records()) == rows(thing)


@postgres
def test_changes_from_a_restored_dump_go_first(make_log, make_thing):
    rig = make_log(make_thing())
    sql("INSERT INTO thing VALUES (1, 'a')")
    # Make the change look as if another server, further along in its WAL, had logged it.
    LoggedChange.objects.update(origin=1, id="7fffffff-0000-0000-0000-000000000000")
    sql("UPDATE thing SET name = 'b'")
    rig.export()
    assert brief(rig) == [("1", "c", None, "a"), ("1", "u", "a", "b")]


@pytest.mark.parametrize("seed", range(2))
def test_writers_race_with_runs_and_backfills(make_log, make_thing, seed):
    thing = make_thing()
    rig, names = make_log(thing), count()

    def write(rng):
        for _ in range(120):
            try:
                with transaction.atomic():
                    for _ in range(rng.randint(1, 3)):
                        pk, some = rng.randint(1, 6), thing.objects.filter(pk=rng.randint(1, 6))
                        rng.choice(
                            [
                                lambda: thing.objects.create(pk=pk, name=next(names)),  # noqa: B023
                                lambda: some.update(name=next(names)),  # noqa: B023
                                lambda: some.update(id=pk),  # noqa: B023
                                some.delete,
                            ]
                        )()
            except (IntegrityError, OperationalError):
                pass
        connection.close()

    writers = [threading.Thread(target=write, args=[random.Random(f"{seed} {n}")]) for n in range(2)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        start_backfill(rig.bus, "test")
        rig.export()
    rig.export()
    assert replay(rig.records()) == rows(thing)
