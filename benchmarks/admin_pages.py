"""How long the admin's pages take over a large journal. Linux only.

    python -m benchmarks.admin_pages 10000000

It starts a PostgreSQL of its own. The other large tables get a fifth as many entries as the journal. Exits 1 if a
page takes a second or more.
"""

import argparse
import itertools
import json
import os
import statistics
import sys
import time
import uuid
from pathlib import Path

import django
from django.db import connection

from scripts.servers import Postgres, exit_on_signals

TARGET_MS = 1000
# With fewer entries, the deepest page that is measured would not be full.
FEWEST_ENTRIES = 100_000
SERVER = {
    "fsync": "off",
    "max_wal_size": "2GB",
    "autovacuum": "off",
    "shared_buffers": "512MB",
    # Parallel workers would do part of a query's work in processes whose time is not measured.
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
# Messages are numbered from 1, and packed into rows by repeating --layout. `n` is the number of a row's first message.
JOURNAL = """(bus_id, run_id, model, status, text, topic, message_id, created_at, size, key, partition, "offset", keys,
        partitions, offsets)
    SELECT {flow}, 1 + (n - 1) / 500, CASE WHEN n <= 20 THEN 'sample.Tag' ELSE 'sample.Product' END,
        CASE WHEN size = 1 AND mod(block, 20) = 0 THEN 'export_failed' ELSE 'exported' END, '', 'shop',
        lpad(to_hex(n * 4096), 32, '0')::uuid, {time}, size, CASE WHEN size = 1 THEN keys[1] ELSE '' END,
        CASE WHEN size = 1 THEN 0 END, CASE WHEN size = 1 THEN n END,
        CASE WHEN size > 1 THEN to_json(keys) END, CASE WHEN size > 1 THEN to_json(partitions) END,
        CASE WHEN size > 1 THEN to_json(offsets) END
    FROM (SELECT block, block::bigint * %(period)s + start AS n, size
          FROM generate_series(0, %(rows)s / %(period)s - 1) AS block,
               unnest(%(starts)s::int[], %(sizes)s::int[]) AS layout (start, size) ORDER BY 2) AS rows,
         LATERAL (SELECT array_agg(CASE WHEN m = n + 7 THEN 'busy' ELSE {key} END) AS keys,
                         array_agg(abs(hashint8(m) %% 3)) AS partitions, array_agg(m / 3) AS offsets
                  FROM generate_series(n, n + size - 1) AS m) AS messages"""
# The keys are scattered, as those of changed rows are. Consecutive keys would compress better.
KEYS = {"integer": "mod(m * 2654435761, %(rows)s)::text", "uuid": "md5(m::text)::uuid::text"}
TABLES = {
    # Half of the queued keys come from single saves, and half from statements of a thousand rows.
    "exchange_queue": f"""(id, source_id, keys, size, created_at)
        SELECT lpad(to_hex(n::bigint * 65536), 32, '0')::uuid, {SOURCE},
            (SELECT to_json(array_agg(m::text)) FROM generate_series(n, n + size - 1) AS m), size, {TIME}
        FROM generate_series(1, %(rows)s) AS n,
            LATERAL (SELECT CASE mod(n, 2000) WHEN 1000 THEN 1000 ELSE 1 END AS size) AS sized
        WHERE mod(n, 2000) <= 1000""",
    "exchange_registration": f"""(id, source_id, key, attempts, due_at, created_at)
        SELECT {ID}, {SOURCE}, n, {ASIDE}, {TIME} {SERIES} WHERE mod(n, 400) = 0""",
    "exchange_event": f"""(bus_id, message_id, type, topic_suffix, key, value, content_type, headers, attempts, due_at,
            created_at)
        SELECT {FLOW}, {ID}, 'paid', '', n::text::bytea, '{{}}', '', '{{}}', {ASIDE}, {TIME} {SERIES}""",
    "exchange_exportrun": """(bus_id, status, started_by, cancelled_by, created_at, total, exported, cancelled,
            skipped, failed, error, log)
        SELECT CASE n WHEN 1 THEN 2 ELSE 1 END, 'finished', '', '', now(), 100, 100, 0, 0, 0, '', ''
        FROM generate_series(1, %(rows)s / 100) n""",
    "exchange_messagehash": f"(source_id, key, digest) SELECT {SOURCE}, n, sha256('') {SERIES}",
    "exchange_incomingmessage": f"""(subscription_id, message_id, topic, partition, "offset", key, raw_value,
            raw_headers, status, created_at)
        SELECT {FLOW}, {ID}, 'shop', 0, n, n, '{{}}', '[]',
            CASE WHEN mod(n, 400) = 0 THEN 'dead' WHEN n <= %(rows)s / 4 THEN 'processed' ELSE 'new' END, {TIME}
        {SERIES}""",
}
LISTS = ("registration", "event", "outgoingmessage", "messagehash", "incomingmessage")
#: The id of the second message in a row of the journal, under the default layout.
MESSAGE_ID = uuid.UUID(int=101 * 4096 + 1)
PAGES = [
    *("overview/", "overview/?period=day", "trace/?q=12345", f"trace/?q={MESSAGE_ID}", "trace/?q=busy"),
    *("bus/", "bus/1/change/", "subscription/", "exportrun/"),
    *(f"{name}/" for name in LISTS),
    *(f"{name}/?q=12345" for name in LISTS),
    *(f"{name}/?bus=2" for name in ("registration", "event", "messagehash")),
    "incomingmessage/?subscription=2",
    *("registration/?state=set_aside", "outgoingmessage/?status__exact=export_failed"),
    *("incomingmessage/?status__exact=dead", "outgoingmessage/?model=sample.Tag", "outgoingmessage/?bus=2"),
    *(
        "outgoingmessage/?bus=1",
        "outgoingmessage/?run=9",
        "outgoingmessage/?q=busy",
        f"outgoingmessage/?q={MESSAGE_ID}",
    ),
    *("outgoingmessage/?p=200", "registration/?p=200", "registration/?bus=1", "registration/?state=waiting"),
    *("outgoingmessage/{outgoingmessage}/change/", "registration/{registration}/change/"),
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


def fill(entries: int, sizes: list[int], keys: str) -> float:
    """Fills the tables. Returns the journal's size in bytes a message, indexes included."""
    from exchange.monitoring.flows import flow_reports
    from exchange.monitoring.rollups import roll_up

    *starts, end = itertools.accumulate(sizes, initial=1)
    layout = {"rows": entries, "period": end - 1, "starts": starts, "sizes": sizes}
    tables = {table: (values, {"rows": entries // 5}) for table, values in TABLES.items()}
    tables["exchange_outgoingmessage"] = (JOURNAL.format(flow=FLOW, time=TIME, key=KEYS[keys]), layout)
    with connection.cursor() as cursor:
        for table, (values, parameters) in tables.items():
            cursor.execute(f"INSERT INTO {table} {values}", parameters)
            cursor.execute(f"VACUUM ANALYZE {table}")
            print(f"Filled {table}", file=sys.stderr)
        roll_up(flow_reports())
        cursor.execute("ANALYZE exchange_sample")
        cursor.execute(
            "SELECT pg_total_relation_size('exchange_outgoingmessage')::float / sum(size) FROM exchange_outgoingmessage"
        )
        return cursor.fetchone()[0]


def processor_time() -> float:
    """Processor seconds of this process and its PostgreSQL back end. Other load on the machine does not count."""
    server = Path(f"/proc/{connection.connection.info.backend_pid}/schedstat")
    return time.process_time() + int(server.read_text().split()[0]) / 1e9


def measure(repeats: int, explain: float | None) -> dict[str, tuple[float, float]]:
    """Each page's median milliseconds: of processor time, and by the clock."""
    from django.contrib.auth.models import User
    from django.test import Client
    from django.test.utils import CaptureQueriesContext

    from exchange.models import OutgoingMessage, Registration

    ids = {model._meta.model_name: model.objects.order_by("-pk")[60].pk for model in (OutgoingMessage, Registration)}
    client = Client(SERVER_NAME="localhost")
    client.force_login(User.objects.get_or_create(username="admin", is_staff=True, is_superuser=True)[0])
    results = {}
    for page in PAGES:
        address = f"/admin/exchange/{page.format(**ids)}"
        with CaptureQueriesContext(connection) as queries:
            if (status := client.get(address).status_code) != 200:
                sys.exit(f"{page} answered {status}")
        if explain is not None:
            show_plans(page, [query["sql"] for query in queries], explain)
        trials = []
        for _ in range(repeats):
            used, clock = processor_time(), time.perf_counter()
            client.get(address)
            trials.append((processor_time() - used, time.perf_counter() - clock))
        used, clock = (statistics.median(column) * 1000 for column in zip(*trials, strict=True))
        results[page] = (used, clock)
    return results


def show_plans(page: str, statements: list[str], pages_read: float) -> None:
    with connection.cursor() as cursor:
        for sql in (sql for sql in statements if sql.startswith("SELECT")):
            plan = cursor.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sql}").fetchone()[0][0]["Plan"]
            if (read := plan["Shared Hit Blocks"] + plan["Shared Read Blocks"]) > pages_read:
                lines = [line[:200] for (line,) in cursor.execute(f"EXPLAIN ANALYZE {sql}").fetchall()]
                print(f"{page} reads {read} blocks", *lines, sep="\n    ", flush=True)


def row_sizes(layout: str) -> list[int]:
    parts = (part.split("x") for part in layout.split(","))
    return [int(size) for count, size in parts for _ in range(int(count))]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("entries", type=int, nargs="?", default=10_000_000, help="of the journal; default: %(default)s")
    add("--layout", type=row_sizes, default="50x1,2x25,3x300", help="its rows x their messages; default: %(default)s")
    add("--keys", choices=KEYS, default="integer")
    add("--repeats", type=int, default=5)
    add("--explain", type=int, metavar="BLOCKS", help="show the plans of queries that read more")
    add("--json", action="store_true", help="print the figures for scripts/benchmark, and exit with 0")
    arguments = parser.parse_args()
    if arguments.entries < FEWEST_ENTRIES:
        parser.error(f"give {FEWEST_ENTRIES} entries or more")

    exit_on_signals()
    with Postgres(SERVER) as server:
        os.environ.update(server.environment, DJANGO_SETTINGS_MODULE="tests.settings")
        django.setup()
        connection.creation.create_test_db(verbosity=0)
        configure()
        size = fill(arguments.entries, arguments.layout, arguments.keys)
        pages = measure(arguments.repeats, arguments.explain)
        connection.close()

    if arguments.json:
        print(json.dumps({"bytes": size, "ms": {page: clock for page, (_, clock) in pages.items()}}))
        return 0
    print("| Page | Processor, ms | Clock, ms |\n|---|---:|---:|")
    for page, (used, clock) in pages.items():
        print(f"| `{page}` | {used:.0f} | {clock:.0f} |")
    print(f"\nThe journal takes {size:.1f} bytes a message.")
    return int(any(clock >= TARGET_MS for _, clock in pages.values()))


if __name__ == "__main__":
    sys.exit(main())
