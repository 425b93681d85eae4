"""How soon a consumer sees a commit, and how much processor time an idle worker uses."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import product

import psycopg

from benchmarks import items
from benchmarks.bench import Bench, Database, Figures, Trials, cpu_seconds
from benchmarks.debezium import FOR_LATENCY
from benchmarks.errors import BenchmarkError
from benchmarks.topics import Topic, item_id

RATE = 1000
# One connection cannot commit a thousand times a second on every disk.
_WRITERS = 4
_WARM_UP_SECONDS = 3
_LONGEST_SILENCE = 60
# Until a JVM has compiled the code that it runs, the p99 is too high. That holds for Debezium's own code, and for the
# broker's under each contender's kind of requests.
_WARM_UPS = 4


def latency(bench: Bench, sends: str = "state") -> Trials:
    contenders = {"kafkabus": partial(_ours, bench, sends), "debezium": partial(_debezium, bench, sends)}
    for _, name in product(range(_WARM_UPS), contenders):
        if name not in bench.options.without:
            print(f"  {name}, warming up: p99_ms={contenders[name]()['p99_ms']:,.1f}", flush=True)
    return bench.take_turns(contenders)


def idle(bench: Bench) -> Trials:
    with bench.empty_database() as database, bench.topic() as topic, bench.worker(database, topic) as pid:
        time.sleep(_WARM_UP_SECONDS)  # The worker polls more often just after a change.
        return bench.take_turns({"kafkabus": partial(_idle, database, pid, bench.options.seconds)})


def _idle(database: Database, worker: int, seconds: int) -> Figures:
    query = """
        SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()
    """
    processes = {"worker_percent": [worker], "postgres_percent": [pid for (pid,) in database.connection.execute(query)]}
    before = {name: sum(map(cpu_seconds, pids)) for name, pids in processes.items()}
    time.sleep(seconds)
    return {name: (sum(map(cpu_seconds, pids)) - before[name]) / seconds * 100 for name, pids in processes.items()}


def _ours(bench: Bench, sends: str) -> Figures:
    with bench.empty_database() as database, bench.topic() as topic, bench.worker(database, topic, sends):
        return _follow(database, topic, bench.options.seconds)


def _debezium(bench: Bench, sends: str) -> Figures:
    with bench.empty_database() as database, bench.topic() as topic:
        if sends == "changes":
            items.log_whole_rows(database.connection)
        with bench.connect.connector(database.connection, topic, FOR_LATENCY | bench.options.debezium):
            return _follow(database, topic, bench.options.seconds)


def _follow(database: Database, topic: Topic, seconds: int) -> Figures:
    rows = (_WARM_UP_SECONDS + seconds) * RATE
    arrived: dict[int, float] = {}
    # The writers get a process of their own, so that they never hold the GIL while the reader needs it.
    with topic.reader() as consumer, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        writing = pool.submit(_write, database.url, rows)
        while len(arrived) < rows:
            message = consumer.poll(_LONGEST_SILENCE)
            if message is None or message.error():
                writing.result()
                raise BenchmarkError(f"Only {len(arrived)} of {rows} changes arrived.")
            if key := item_id(message):
                arrived.setdefault(key, time.monotonic())
        committed = {key: at for key, at in writing.result().items() if key > _WARM_UP_SECONDS * RATE}
    topic.check(database.connection, rows)
    percentiles = statistics.quantiles([(arrived[key] - at) * 1000 for key, at in committed.items()], n=100)
    rate = len(committed) / (max(committed.values()) - min(committed.values()))
    return {"p50_ms": percentiles[49], "p99_ms": percentiles[98], "write_rate": rate}


def _write(url: str, rows: int) -> dict[int, float]:
    """Insert each row in a transaction of its own, on a fixed timetable. Returns when each commit returned."""
    committed = {}

    def write(first: int, connection: psycopg.Connection) -> None:
        for key in range(first, rows + 1, _WRITERS):
            time.sleep(max(start + key / RATE - time.monotonic(), 0))
            items.insert_one(connection, generated[key - 1])
            committed[key] = time.monotonic()

    with ExitStack() as stack, ThreadPoolExecutor(_WRITERS) as threads:
        connections = [stack.enter_context(psycopg.connect(url, autocommit=True)) for _ in range(_WRITERS)]
        # The rows are generated beforehand, or the writers would take most of the processors from the contender.
        generated = items.generate(connections[0], rows)
        start = time.monotonic()
        list(threads.map(write, range(1, _WRITERS + 1), connections))
    return committed
