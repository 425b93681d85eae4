"""From the first release to this checkout, as docs/upgrading.md describes it."""

import json
from collections import Counter

import psycopg
import pytest

from tests.support import wait_until

JOURNAL = ("exchange.OutgoingMessage", "pk", "key", "status", "topic", "partition", "offset", "message_id")
FILES = "SELECT oid, relfilenode FROM pg_class WHERE relkind = 'r' AND relnamespace = 'public'::regnamespace"
WAITING_FOR = "SELECT 1 FROM pg_locks WHERE relation = %s::regclass AND NOT granted"


@pytest.fixture
def sent(read_topic):
    """`sent(topic)` gives each key's values, in order."""

    def read(topic):
        values = {}
        for record in read_topic(topic):
            values.setdefault(record.key.decode(), []).append(record.value and json.loads(record.value))
        return values

    return read


@pytest.fixture
def names(sent):
    return lambda topic: {key: [v and v["name"] for v in values] for key, values in sent(topic).items()}


def test_nothing_is_lost(old, new, topic, make_topic, read_topic, sent, names, tmp_path):
    events, pages, customers, notes = (make_topic() for _ in range(4))
    event_ids = old.step("released.leave_work", events, pages, customers)
    old.step("released.queue_a_resend")
    assert old.start_step("released.die_before_the_commit", notes).wait() == 9
    old.step("released.change_back_in_doubt")
    journal = old.step("steps.rows", *JOURNAL)
    assert (len(journal), len(sent(pages)), names(notes)) == (17, 10, {"1": ["A", "B"]})

    writer = old.start_step("steps.keep_writing", str(tmp_path / "begun"), str(tmp_path / "stop"))
    wait_until((tmp_path / "begun").exists)
    new.manage("migrate")
    new.manage("exchange_triggers")
    (tmp_path / "stop").touch()
    assert writer.wait() == 0

    assert new.step("steps.rows", *JOURNAL) == journal
    assert new.step("steps.rows", "exchange.KeptDecision", "by", discarded=True) == ["ann"]
    assert new.step("steps.rows", "exchange.KeptDecision", "discarded", corrected_value__isnull=False) == [False]
    assert new.step("steps.password", "vault") == "open sesame"

    # The release's tasks: a requested run, a bus with half a backfill, an import and a bulk action.
    with new.running("qcluster"):
        wait_until(lambda: not new.step("steps.rows", "django_q.OrmQ", "pk"), timeout=90)
    assert sent(events) == {"k": [0, 1, 2]}
    assert [record.headers["ce_id"].decode() for record in read_topic(events)] == event_ids
    assert new.step("steps.rows", "exchange.ExportRun", "status", bus__name="events") == ["finished"]
    assert new.step("steps.rows", "host.Receipt", "name").count("received") == 1
    new.manage("exchange_export", "pages")
    assert names(pages) == {str(pk): ["page"] * (2 if pk == 1 else 1) for pk in range(1, 31)}

    new.manage("exchange_export", "orders")
    written = new.step("steps.rows", "host.Order", "pk", name="meanwhile")
    assert names(topic) == {
        "1": ["first 1"],  # Its hash cancelled the repeat.
        "2": ["first 2", "first 2"],
        "3": ["first 3", None],
        "4": ["received"],
        **{str(pk): ["meanwhile"] for pk in written},
    }
    assert [line["name"] for line in sent(topic)["2"][-1]["lines"]] == ["line"]
    sequences = [int(record.headers["ce_sequence"]) for record in read_topic(topic) if record.key == b"2"]
    assert sequences[0] < sequences[1]

    # Bob was set aside, and the key that Ann was sent under is remembered.
    new.step("steps.save", "host.Customer", [1], "anna")
    new.manage("exchange_export", "customers")
    assert names(customers) == {"ann": ["ann", None], "anna": ["anna"], "bob": ["bob"]}

    # The stored hash says A, but the run in doubt has sent B.
    def is_settled():
        new.manage("exchange_export", "notes")
        return not new.step("steps.rows", "exchange.ExportRun", "pk", status="in_doubt")

    wait_until(is_settled, timeout=90)
    assert names(notes)["1"][-1] == "A"
    assert new.step("steps.rows", "exchange.Registration", "key") == []

    new.manage("exchange_consume", "receipts")
    receipts = Counter(new.step("steps.rows", "host.Receipt", "name"))
    assert receipts == {"first 1": 1, "first 2": 2, "first 3": 1, "received": 1, "meanwhile": len(written)}


def test_a_released_worker_that_is_left_running_does_no_harm(old, new, topic, names, tmp_path):
    def receipts():
        return Counter(new.step("steps.rows", "host.Receipt", "name"))

    log = tmp_path / "worker.log"
    with log.open("w") as errors, old.running("exchange_worker", stderr=errors) as worker:
        old.step("steps.save", "host.Order", [4], "before")
        wait_until(lambda: "before" in old.step("steps.rows", "host.Receipt", "name"))
        new.manage("migrate")

        new.step("steps.save", "host.Order", [5], "after")
        failures = log.read_text().count("ERROR")
        wait_until(lambda: log.read_text().count("ERROR") > failures + 1)
        old.manage("exchange_export", "orders", status=1)
        assert "5" not in names(topic)
        new.manage("exchange_triggers")

        with new.running("exchange_worker"):
            old.step("steps.save", "host.Order", list(range(6, 106)), "beside")
            wait_until(lambda: receipts()["beside"] >= 100, timeout=90)
        assert worker.poll() is None

    new.manage("exchange_triggers")
    assert [values for values in names(topic).values() if len(values) > 1] == []
    assert receipts() == {"first 1": 1, "first 2": 1, "first 3": 1, "before": 1, "after": 1, "beside": 100}


def test_triggers_that_the_release_puts_back_lose_nothing(old, new, topic, names):
    new.manage("migrate")
    old.manage("exchange_triggers", "--mend")
    new.step("steps.save", "host.Order", [4], "meanwhile")

    new.manage("exchange_export", "orders")

    assert names(topic)["4"] == ["meanwhile"]
    new.manage("exchange_triggers")


@pytest.mark.postgres
def test_migrate_ends_while_a_writer_s_transaction_is_open_and_rewrites_no_table(old, new, database, topic, names):
    with psycopg.connect(database) as writer:
        files = set(writer.execute(FILES))
        writer.execute("INSERT INTO host_order VALUES (4, 'before')")

        new.manage("migrate")

        writer.execute("INSERT INTO host_order VALUES (5, 'after')")
        now = dict(writer.execute(FILES).fetchall())
    assert [table for table, file in files if now.get(table, file) != file] == []

    new.manage("exchange_export", "orders")
    assert (names(topic)["4"], names(topic)["5"]) == (["before"], ["after"])
    new.manage("exchange_triggers")


@pytest.mark.postgres
def test_migrate_gives_way_to_a_transaction_that_reads_our_tables(old, new, database):
    with (
        psycopg.connect(database) as reader,
        psycopg.connect(database) as enqueuer,
        psycopg.connect(database, autocommit=True) as other,
    ):
        reader.execute("SELECT FROM exchange_bus")
        enqueuer.execute("SELECT FROM exchange_incomingmessage")
        migrate = new.start("manage.py", "migrate")
        wait_until(lambda: other.execute(WAITING_FOR, ["exchange_bus"]).fetchall())

        other.execute("SET lock_timeout = '20s'")
        assert other.execute("SELECT name FROM exchange_bus").fetchall() == [("orders",)]  # As publish() does.
        reader.execute("SELECT FROM exchange_doubt")  # As the release's worker does.
        reader.commit()

        wait_until(lambda: other.execute(WAITING_FOR, ["exchange_incomingmessage"]).fetchall())
        other.execute("LOCK exchange_incomingmessage IN ROW EXCLUSIVE MODE; SELECT 1")  # As enqueue() does.

    assert migrate.wait() == 0


def test_going_back_keeps_the_journal_and_what_waits(old, new, topic, names):
    new.manage("migrate")
    new.step("steps.save", "host.Order", list(range(10, 50)), "sent")
    new.manage("exchange_export", "orders")
    new.step("steps.save", "host.Order", [50, 51], "waiting")
    journal = new.step("steps.rows", JOURNAL[0], *JOURNAL[2:])
    new.manage("shell", "-c", "from exchange.models import Verification as V; V.objects.create(subscription_id=1)")

    new.manage("migrate", "exchange", "0001")
    old.manage("migrate")

    assert old.step("steps.rows", JOURNAL[0], *JOURNAL[2:]) == journal
    old.step("steps.save", "host.Order", [52], "back")
    old.manage("exchange_export", "orders")
    assert [names(topic)[key] for key in ("49", "50", "51", "52")] == [["sent"], ["waiting"], ["waiting"], ["back"]]
