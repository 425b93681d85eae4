"""`kafkabus demo`: sets up the shop and Kafka, and then serves the site or runs the tour."""

import fcntl
import logging
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from io import StringIO
from typing import Any

from django.conf import settings
from django.core.management import BaseCommand, CommandError, CommandParser, call_command
from django.db import OperationalError, connection

from exchange.errors import ExchangeError, KafkaUnavailable
from exchange.kafka.builtin import builtin_broker
from exchange.kafka.topics import create_topic, topic_names
from exchange.models import Bus, Cluster
from kafkabus.demo import sample
from kafkabus.demo.serving import serve
from kafkabus.demo.tour import run_tour

_TOPICS = [*sample.TOPICS, sample.SEARCH_TOPIC, sample.LOG_TOPIC]


class Command(BaseCommand):
    help = (
        "Start a small shop whose changes go to Kafka and come back. It uses SQLite and a built-in broker, "
        "unless DATABASE_URL and KAFKA_BOOTSTRAP_SERVERS name real ones."
    )
    # Checks may open the database, whose folder does not exist yet. They run with `migrate`.
    requires_system_checks = ()

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--once",
            action="store_true",
            help="reset the sample rows, change some, print their messages and exit",
        )
        parser.add_argument("--port", type=int, help="the site's port (default: 8000, or any if it is taken)")

    def handle(self, *args: Any, once: bool, port: int | None, **options: Any) -> None:
        # A closed terminal or a `kill` must stop the workers just as Ctrl-C does.
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
        try:
            with _only_demo():
                _migrate()
                with _kafka() as cluster:
                    _run(cluster, once=once, port=port)
        except ExchangeError as error:
            raise CommandError(error) from None
        except KeyboardInterrupt:
            if once:
                raise CommandError("Interrupted.") from None
            print("\nStopped.")


def _run(cluster: Cluster, *, once: bool, port: int | None) -> None:
    # The site keeps what its user has changed, but the tour relies on the sample.
    if once or not sample.is_loaded():
        sample.load(cluster)
    # A backfill ignores the hashes, which matters because the broker may be new and empty.
    for bus in Bus.objects.filter(name__in=[sample.BUS, sample.SEARCH_BUS]):
        call_command("exchange_backfill", bus.name, stdout=StringIO())
    if once:
        logging.getLogger("exchange").setLevel(logging.WARNING)
        run_tour(cluster)
    else:
        serve(port)


@contextmanager
def _only_demo() -> Iterator[None]:
    """Locks out a second demo, which would point the first one's cluster at another broker."""
    settings.DEMO_DIR.mkdir(parents=True, exist_ok=True)
    with (settings.DEMO_DIR / "lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CommandError(
                "The demo is already running. Stop it, or name another folder in KAFKABUS_DEMO_DIR."
            ) from None
        yield


def _migrate() -> None:
    print(f"Database: {connection.display_name}, {connection.settings_dict['NAME']}", flush=True)
    try:
        connection.ensure_connection()
    except OperationalError as error:
        raise CommandError(f"Cannot open the database. Correct or unset DATABASE_URL.\n{error}") from None
    call_command("migrate", verbosity=0, skip_checks=False)


@contextmanager
def _kafka() -> Iterator[Cluster]:
    if settings.DEMO_KAFKA:
        print(f"Kafka:    {settings.DEMO_KAFKA}", flush=True)
        cluster = sample.point_cluster_at(settings.DEMO_KAFKA)
        _create_topics(cluster)
        yield cluster
        return
    with builtin_broker(_TOPICS) as address:
        print(f"Kafka:    librdkafka's built-in broker, {address}")
        print("          It is for trying only, and keeps nothing. KAFKA_BOOTSTRAP_SERVERS names a real one.")
        yield sample.point_cluster_at(address)


def _create_topics(cluster: Cluster) -> None:
    try:
        existing = topic_names(cluster)
    except KafkaUnavailable as error:
        raise CommandError(f"Cannot reach Kafka at {cluster.bootstrap_servers}. {error}") from None
    for name in _TOPICS:
        if name not in existing:
            create_topic(cluster, name, compacted=True)
