"""How the admin's pages slow down as the tables grow. Linux only.

    python -m benchmarks.admin_pages 20000 2000000

It starts a PostgreSQL of its own. Exits 1 if a page costs more than twice as much at the last size as at the first.
"""

import argparse
import os
import statistics
import sys
import time
import uuid
from pathlib import Path

import django
from django.db import connection

from scripts.servers import Postgres, exit_on_signals

TARGET = 2
SERVER = {
    "fsync": "off",
    "max_wal_size": "2GB",
    "autovacuum": "off",
    "shared_buffers": "512MB",
    # Or part of a query's work would be in processes that are not measured.
    "max_parallel_workers_per_gather": 0,
}
SERIES = "FROM generate_series(1, %(rows)s) AS n"
ID = "lpad(to_hex(n), 32, '0')::uuid"
# The oldest 20 rows belong to a quiet flow, the worst case for a list that shows the newest first.
FLOW = "CASE WHEN n <= 20 THEN 2 ELSE 1 END"
SOURCE = "CASE WHEN n <= 20 THEN 3 ELSE 1 + mod(n, 2) END"
# One row in 400 has failed, so that a filter by failure fills a page at both sizes.
ASIDE = "(mod(n, 400) = 0)::int, CASE WHEN mod(n, 400) = 0 THEN '9000-01-01Z'::timestamptz END"
TIME = "now() - interval '24 hours' * (1 - n::float / %(rows)s) - interval '1 minute'"
TABLES = {
    "exchange_registration": f"""(id, source_id, key, attempts, due_at, created_at)
        SELECT {ID}, {SOURCE}, n, {ASIDE}, {TIME} {SERIES}""",
    "exchange_event": f"""(bus_id, message_id, type, topic_suffix, key, value, content_type, headers, attempts, due_at,
            created_at)
        SELECT {FLOW}, {ID}, 'paid', '', n::text::bytea, '{{}}', '', '{{}}', {ASIDE}, {TIME} {SERIES}""",
    "exchange_exportrun": f"""(bus_id, status, started_by, cancelled_by, created_at, total, exported, cancelled,
            skipped, failed, error, log)
        SELECT {FLOW}, 'finished', '', '', now(), 100, 100, 0, 0, 0, '', ''
        FROM generate_series(1, %(rows)s / 100) n""",
    "exchange_outgoingmessage": f"""(bus_id, run_id, model, key, status, text, topic, partition, "offset", message_id,
            created_at)
        SELECT {FLOW}, 1 + (n - 1) / 100, CASE WHEN n <= 20 THEN 'sample.Tag' ELSE 'sample.Product' END, n,
            CASE WHEN mod(n, 400) = 0 THEN 'export_failed' ELSE 'exported' END, '', 'shop', 0, n, {ID}, {TIME}
        {SERIES}""",
    "exchange_messagehash": f"(source_id, key, digest) SELECT {SOURCE}, n, sha256('') {SERIES}",
    "exchange_incomingmessage": f"""(subscription_id, message_id, topic, partition, "offset", key, raw_value,
            raw_headers, status, created_at)
        SELECT {FLOW}, {ID}, 'shop', 0, n, n, '{{}}', '[]',
            CASE WHEN mod(n, 400) = 0 THEN 'dead' WHEN n <= %(rows)s / 4 THEN 'processed' ELSE 'new' END, {TIME}
        {SERIES}""",
}
LISTS = ("registration", "event", "outgoingmessage", "messagehash", "incomingmessage")
# Measured, but not held to the target: an index for these filters would slow every export.
UNINDEXED = ("outgoingmessage/?model=sample.Tag", "outgoingmessage/?bus=2")
PAGES = [
    *("overview/", "overview/?period=day", "trace/?q=12345", f"trace/?q={uuid.UUID(int=12345)}"),
    *("bus/", "bus/1/change/", "subscription/", "exportrun/"),
    *(f"{name}/" for name in LISTS),
    *(f"{name}/?q=12345" for name in LISTS),
    *(f"{name}/?bus=2" for name in ("registration", "event", "messagehash")),
    "incomingmessage/?subscription=2",
    *("registration/?state=set_aside", "outgoingmessage/?status__exact=export_failed"),
    *("incomingmessage/?status__exact=dead", *UNINDEXED),
]


def configure() -> None:
    from exchange.models import Bus, Cluster, Handler, Subscription

    cluster = Cluster.objects.create(name="main", bootstrap_servers="127.0.0.1:1")
    handler = Handler.objects.create(name="models", implementation="models")
    for name, models in (("busy", ("Product", "Order")), ("quiet", ("Tag",))):
        bus = Bus.objects.create(name=name, cluster=cluster, topic="shop.*")
        for model in models:
            bus.sources.create(model=f"sample.{model}")
        Subscription.objects.create(name=name, cluster=cluster, topic="shop.*", handler=handler)


def fill(rows: int) -> None:
    from exchange.monitoring.flows import flow_reports
    from exchange.monitoring.rollups import roll_up

    with connection.cursor() as cursor:
        cursor.execute(f"TRUNCATE {', '.join(TABLES)}, exchange_sample, exchange_tally RESTART IDENTITY")
        for table, values in TABLES.items():
            cursor.execute(f"INSERT INTO {table} {values}", {"rows": rows})
            cursor.execute(f"VACUUM ANALYZE {table}")
            print(f"{rows:,} rows: filled {table}", file=sys.stderr)
    roll_up(flow_reports())
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE exchange_sample")


def processor_time() -> float:
    """Of this process and its database's. Unlike the clock, it leaves out what else the machine is doing."""
    server = Path(f"/proc/{connection.connection.info.backend_pid}/schedstat")
    return time.process_time() + int(server.read_text().split()[0]) / 1e9


def measure(repeats: int, explain: float | None) -> dict[str, tuple[float, float]]:
    """Each page's median milliseconds: of processor time, and by the clock."""
    from django.contrib.auth.models import User
    from django.test import Client
    from django.test.utils import CaptureQueriesContext

    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.get_or_create(username="admin", is_staff=True, is_superuser=True)[0])
    results = {}
    for page in PAGES:
        with CaptureQueriesContext(connection) as queries:
            if (status := client.get(f"/admin/exchange/{page}").status_code) != 200:
                sys.exit(f"{page} answered {status}")
        if explain is not None:
            show_plans(page, [query["sql"] for query in queries], explain)
        trials = []
        for _ in range(repeats):
            used, clock = processor_time(), time.perf_counter()
            client.get(f"/admin/exchange/{page}")
            trials.append((processor_time() - used, time.perf_counter() - clock))
        used, clock = (statistics.median(column) * 1000 for column in zip(*trials, strict=True))
        results[page] = (used, clock)
    return results


def show_plans(page: str, statements: list[str], pages_read: float) -> None:
    with connection.cursor() as cursor:
        for sql in (sql for sql in statements if sql.startswith("SELECT")):
            plan = cursor.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}").fetchone()[0][0]["Plan"]
            if (read := plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]) > pages_read:
                lines = [line for (line,) in cursor.execute(f"EXPLAIN (COSTS OFF) {sql}").fetchall()]
                print(f"{page} reads {read} blocks", *lines, sep="\n    ", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", type=int, nargs="*", default=[20_000, 2_000_000])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--explain", type=int, metavar="BLOCKS", help="show the plans of queries that read more")
    arguments = parser.parse_args()

    exit_on_signals()
    with Postgres(SERVER) as server:
        os.environ.update(server.environment, DJANGO_SETTINGS_MODULE="tests.settings")
        django.setup()
        connection.creation.create_test_db(verbosity=0)
        configure()
        sizes = []
        for rows in arguments.rows:
            fill(rows)
            sizes.append(measure(arguments.repeats, arguments.explain if rows == arguments.rows[-1] else None))
        connection.close()

    ratios = {page: sizes[-1][page][0] / sizes[0][page][0] for page in PAGES}
    print("| Page |", *(f"{rows:,} rows: CPU ms (clock) |" for rows in arguments.rows), "Ratio |")
    print("|---" * (len(sizes) + 2) + "|")
    for page, ratio in ratios.items():
        print(f"| `{page}` |", *("{:.0f} ({:.0f}) |".format(*size[page]) for size in sizes), f"{ratio:.1f} |")
    return int(any(ratio > TARGET for page, ratio in ratios.items() if page not in UNINDEXED))


if __name__ == "__main__":
    sys.exit(main())
