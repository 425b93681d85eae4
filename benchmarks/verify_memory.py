"""The peak memory of exchange_verify as the number of keys grows. Linux only.

    python -m benchmarks.verify_memory 100000 1000000

It makes a database and topics of its own on the servers that DATABASE_URL and KAFKA_BOOTSTRAP_SERVERS
name, and removes them afterwards. scripts/services starts such servers.
"""

import argparse
import os
import re
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import django
import orjson
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewTopic
from django.db import connection

MANAGE = Path(__file__).resolve().parents[1] / "manage.py"
MIB = 2**20


def fill(topic: str, keys: int, every: int, *, replica: bool) -> None:
    """Fill the table and the topic. Of every `every` keys, one is missing, one is stale and one is orphaned."""
    from exchange.models import Bus, Cluster, Handler, Subscription
    from exchange.outgoing.headers import ce_source

    servers = os.environ["KAFKA_BOOTSTRAP_SERVERS"]
    Bus.objects.all().delete()
    Subscription.objects.all().delete()
    with connection.cursor() as cursor:
        cursor.execute("TRUNCATE sample_product CASCADE")
        cursor.execute(
            "INSERT INTO sample_product (id, name, price) "
            "SELECT n, 'Product ' || n, 9.5 FROM generate_series(1, %s) AS n WHERE mod(n, %s) <> 2",
            [keys, every],
        )
        cursor.execute("ANALYZE sample_product")
    bus = Bus.objects.create(
        name=topic, topic=topic, cluster=Cluster.objects.create(name=topic, bootstrap_servers=servers), timeout=300
    )
    bus.sources.create(model="sample.Product")
    headers = {"ce_source": ce_source(bus), "ce_sequence": "1", "ce_type": "sample.product"}
    if replica:
        parameters = {"topics": {topic: {"model": "sample.Product"}}}
        handler = Handler.objects.create(name=topic, implementation="models", parameters=parameters)
        # A subscription that starts at the topic's end counts as having received everything.
        options = {"cluster": bus.cluster, "handler": handler, "start": Subscription.Start.LATEST, "timeout": 300}
        Subscription.objects.create(name=topic, topic=topic, **options)
        bus.delete()
    with Producer({"bootstrap.servers": servers, "enable.idempotence": True}) as producer:
        for n in range(1, keys + 1):
            price = "1.00" if n % every == 1 else "9.50"
            value = {"id": n, "name": f"Product {n}", "price": price, "category_id": None, "tags": []}
            if n % every:
                producer.produce(topic, orjson.dumps(value), str(n), headers=headers)
            if n % 50_000 == 0:
                producer.flush()


def measure(name: str, options: list[str]) -> str:
    """Run exchange_verify. Its peak memory is read from /proc, since getrusage() would start from this process's."""
    from tests.support.database import database_url

    command = [sys.executable, MANAGE, "exchange_verify", name, *options]
    memory = disk = 0
    before, started = os.times(), time.monotonic()
    environment = os.environ | {"DATABASE_URL": database_url()}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
        while child.poll() is None:
            folder = Path(f"/proc/{child.pid}")
            with suppress(OSError):
                peaks = re.findall(r"VmHWM:\s*(\d+) kB", (folder / "status").read_text())
                memory = max([memory, *(int(peak) * 1024 for peak in peaks)])
                files = [file for file in (folder / "fd").iterdir() if "etilqs" in str(file.readlink())]
                disk = max(disk, sum(file.stat().st_size for file in files))
            time.sleep(0.1)
        lines = child.communicate()[0].splitlines()
        summary = " ".join(line for line in lines if line.startswith(("Verification", "Repaired")))
    cpu = sum(os.times()[2:4]) - sum(before[2:4])
    return (
        f"peak memory {memory / MIB:.0f} MiB, scratch file {disk / MIB:.0f} MiB, "
        f"{cpu:.0f} s of CPU, {time.monotonic() - started:.0f} s in all\n  {summary}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("keys", type=int, nargs="*", default=[100_000, 1_000_000])
    parser.add_argument("--every", type=int, default=100, help="three keys in so many differ; 3 means all of them")
    parser.add_argument("--replica", action="store_true", help="verify and repair a subscription, instead of a bus")
    arguments = parser.parse_args()
    options = ["--repair", "--unnamed", "delete"] if arguments.replica else []
    if not (os.environ.get("DATABASE_URL", "").startswith("postgres") and os.environ.get("KAFKA_BOOTSTRAP_SERVERS")):
        parser.error("set DATABASE_URL to a PostgreSQL and KAFKA_BOOTSTRAP_SERVERS to an Apache Kafka")

    os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
    django.setup()
    name = f"verify_memory_{uuid.uuid4().hex[:8]}"
    admin = AdminClient({"bootstrap.servers": os.environ["KAFKA_BOOTSTRAP_SERVERS"]})
    original, connection.settings_dict["TEST"]["NAME"] = connection.settings_dict["NAME"], name
    connection.creation.create_test_db(verbosity=0)
    try:
        for keys in arguments.keys:
            topic = f"{name}_{keys}"
            admin.create_topics([NewTopic(topic, 3)])[topic].result()
            try:
                fill(topic, keys, arguments.every, replica=arguments.replica)
                print(f"{keys:,} keys: {measure(topic, options)}", flush=True)
            finally:
                admin.delete_topics([topic])[topic].result()
    finally:
        connection.creation.destroy_test_db(original, verbosity=0)


if __name__ == "__main__":
    main()
