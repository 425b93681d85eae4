"""How fast a backlog of inserted rows reaches Kafka."""

from functools import partial
from typing import Any

from benchmarks import items
from benchmarks.bench import Bench, Figures, Trials, cpu_seconds
from benchmarks.debezium import FOR_THROUGHPUT
from benchmarks.errors import BenchmarkError

BACKLOG_FACTOR = 10
# Debezium is still getting faster after 400,000 rows, as the JVM compiles its code.
DEBEZIUM_WARM_UPS = 3
_EVENTS_DIVISOR = 10
_SMALL_ROWS, _LARGE_ROWS, _LARGE_BYTES = 8000, 2000, 900_000


def throughput(bench: Bench) -> Trials:
    rows = bench.options.rows
    ours = partial(_python_trial, bench, rows, "ours.export_backlog")
    contenders = {
        "floor": partial(_python_trial, bench, rows, "floor.export_table"),
        "debezium": partial(_debezium, bench),
        "hashes_off": partial(ours, profile_as="hashes_off"),
        "hashes_on": partial(ours, hashes=True, profile_as="hashes_on"),
        "as_task": partial(ours, own_process=False),
        "instances": partial(ours, **bench.tuning, handler="instances", profile_as="instances"),
        "jaiminho": partial(_python_trial, bench, bench.options.sample, "outbox.relay", app="jaiminho"),
    }
    warm_broker(bench)
    if "debezium" not in bench.options.without:
        for _ in range(DEBEZIUM_WARM_UPS):
            print(f"  debezium, warming up: rate={_debezium(bench)['rate']:,.0f}", flush=True)
    return bench.take_turns(contenders)


def backlog(bench: Bench) -> Trials:
    """Compares a small backlog with a large one. Hashes are on, because their index grows with the backlog too."""
    sizes = {"small": bench.options.rows, "large": bench.options.rows * BACKLOG_FACTOR}
    ours = partial(_python_trial, bench, function="ours.export_backlog", hashes=True, **bench.tuning)
    warm_broker(bench)
    return bench.take_turns({name: partial(ours, rows, profile_as=name) for name, rows in sizes.items()})


def events(bench: Bench) -> Trials:
    """Compares events that all share one key, and so must stay in order, with events that each have their own key."""
    count = bench.options.rows // _EVENTS_DIVISOR

    def trial(keys: int) -> Figures:
        with bench.empty_database() as database, bench.topic() as topic:
            spent = bench.call(database, "ours.export_events", topic=topic.name, count=count, keys=keys)
            if topic.size() != count:
                raise BenchmarkError(f"The topic should have {count} events. It has {topic.size()}.")
            return {"rate": count / spent["seconds"], "rows": count, **spent}

    warm_broker(bench)
    return bench.take_turns({"one_key": partial(trial, 1), "many_keys": partial(trial, count)})


def large_rows(bench: Bench) -> Trials:
    """Measures peak memory. Small rows come first, so a batch size guessed from them would not fit the large rows."""

    def export() -> Figures:
        with bench.empty_database() as database, bench.topic() as topic:
            bench.call(database, "ours.add_bus")
            items.insert(database.connection, 1, _SMALL_ROWS + _LARGE_ROWS)
            # Random text repeated, which PostgreSQL and Kafka both compress well.
            enlarge = "UPDATE item SET description = repeat(md5(id::text), %s) WHERE id > %s"
            database.connection.execute(enlarge, [_LARGE_BYTES // 32, _SMALL_ROWS])
            spent = bench.call(database, "ours.export_backlog", topic=topic.name)
            if topic.size() != _SMALL_ROWS + _LARGE_ROWS:
                raise BenchmarkError(f"The topic has {topic.size()} messages.")
            return spent

    return bench.take_turns({"export": export})


def warm_broker(bench: Bench) -> None:
    """Run one untimed export. The first idempotent producer has to wait while the broker fetches producer ids."""
    _python_trial(bench, bench.options.rows, "ours.export_backlog", **bench.tuning)


def _python_trial(bench: Bench, rows: int, function: str, **arguments: Any) -> Figures:
    with bench.database_with_backlog(rows) as database, bench.topic() as topic:
        spent = bench.call(database, function, topic=topic.name, **arguments)
        [(journal,)] = database.connection.execute("SELECT pg_total_relation_size('exchange_outgoingmessage')")
        spent["journal_bytes"] = journal / rows if function.startswith("ours.") else 0
        return _rates(rows, spent | topic.check(database.connection, rows))


def _debezium(bench: Bench) -> Figures:
    rows, tuning = bench.options.rows, FOR_THROUGHPUT | bench.options.debezium
    with bench.empty_database() as database, bench.topic() as topic:
        with bench.connect.connector(database.connection, topic, tuning) as connector:
            with connector.stopped():
                items.insert(database.connection, 1, rows)
                database.vacuum_and_checkpoint()
                cpu = cpu_seconds(bench.connect.pid)
            connector.wait_for(1 + rows)
            cpu = cpu_seconds(bench.connect.pid) - cpu
        found = topic.check(database.connection, rows)
    # Debezium's start-up cannot be timed apart from its first batch, so neither is counted.
    return _rates(rows, {"seconds": found["append_seconds"], "journal_bytes": 0, "cpu_seconds": cpu} | found)


def _rates(rows: int, figures: Figures) -> Figures:
    append_seconds = figures.pop("append_seconds")
    return {"rate": rows / figures["seconds"], "append_rate": rows / append_seconds, "rows": rows, **figures}
