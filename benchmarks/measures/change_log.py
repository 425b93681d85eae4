"""How fast a backlog of changes reaches Kafka, each with its row before and after."""

from functools import partial

import psycopg

from benchmarks import items
from benchmarks.bench import Bench, Figures, Trials
from benchmarks.debezium import FOR_THROUGHPUT
from benchmarks.errors import BenchmarkError
from benchmarks.measures.exporting import DEBEZIUM_WARM_UPS, warm_broker


def throughput(bench: Bench) -> Trials:
    contenders = {
        "kafkabus": partial(_ours, bench, updates=True),
        "debezium": partial(_debezium, bench, updates=True),
        "kafkabus_inserts": partial(_ours, bench, updates=False),
        "debezium_inserts": partial(_debezium, bench, updates=False),
    }
    warm_broker(bench)
    if "debezium" in bench.options.without:
        del contenders["debezium_inserts"]
    else:
        for _ in range(DEBEZIUM_WARM_UPS):
            print(f"  debezium, warming up: rate={contenders['debezium']()['rate']:,.0f}", flush=True)
    return bench.take_turns(contenders)


def _write(connection: psycopg.Connection, changes: int, *, updates: bool) -> tuple[int, int]:
    """With `updates`, each row is inserted, changed and changed back. Returns how many rows and changes there are."""
    steps = (1, -1) if updates else ()
    rows = changes // (1 + len(steps))
    items.insert(connection, 1, rows)
    for step in steps:
        connection.execute("UPDATE item SET quantity = quantity + %s WHERE id > 0", [step])
    return rows, rows * (1 + len(steps))


def _ours(bench: Bench, *, updates: bool) -> Figures:
    with bench.empty_database() as database, bench.topic() as topic:
        bench.call(database, "ours.add_bus", sends="changes")
        rows, changes = _write(database.connection, bench.options.rows, updates=updates)
        database.vacuum_and_checkpoint()
        spent = bench.call(database, "ours.export_backlog", topic=topic.name, profile_as="change_log")
        if topic.size() != changes:
            raise BenchmarkError(f"The topic should have {changes} changes. It has {topic.size()}.")
        return _rates(changes, spent["seconds"], topic.check(database.connection, rows)) | spent


def _debezium(bench: Bench, *, updates: bool) -> Figures:
    with bench.empty_database() as database, bench.topic() as topic:
        items.log_whole_rows(database.connection)
        with bench.connect.connector(database.connection, topic, FOR_THROUGHPUT | bench.options.debezium) as connector:
            with connector.stopped():
                rows, changes = _write(database.connection, bench.options.rows, updates=updates)
                database.vacuum_and_checkpoint()
            connector.wait_for(1 + changes)
        found = topic.check(database.connection, rows)
    # Debezium's start-up cannot be timed apart from its first batch, so neither is counted.
    return _rates(changes, found["append_seconds"], found)


def _rates(changes: int, seconds: float, found: Figures) -> Figures:
    rates = {"rate": changes / seconds, "append_rate": changes / found["append_seconds"]}
    return {**rates, "rows": changes, "value_bytes": found["value_bytes"]}
