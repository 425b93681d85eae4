"""kafkabus as a contender. It tunes the garbage collector as its commands and its worker do."""

from importlib import import_module
from typing import Any

from django.conf import settings

from benchmarks.project.models import Item
from benchmarks.project.stopwatch import stopwatch
from exchange.incoming.drain import consume
from exchange.management import garbage
from exchange.models import Bus, Cluster, Event, Handler, LoggedChange, Registration, Subscription
from exchange.outgoing.exporter import export


def add_bus(topic: str = "unused", source: dict[str, Any] | None = None, sends: str = "state") -> None:
    """Create a bus that keeps the default of every optional setting."""
    bus = Bus.objects.create(name="benchmark", cluster=_cluster(), topic=topic, sends=sends)
    bus.sources.create(**source or {"model": Item._meta.label})


def export_backlog(
    topic: str,
    hashes: bool = False,
    threads: int = 0,
    batch_size: int = 0,
    handler: str = "",
    own_process: bool = True,
    registry_url: str = "",
) -> dict[str, float]:
    """Export the queue. Settings that are not given keep a new bus's values.

    Without `own_process` the garbage collector is not tuned, as in a `qcluster`, which belongs to the host.
    """
    bus = Bus.objects.get()
    bus.topic, bus.idempotent, bus.threads = topic, hashes, threads or bus.threads
    if handler:
        bus.handler = Handler.objects.create(name=handler, implementation=handler)
    if registry_url:
        Cluster.objects.update(registry_url=registry_url)
        bus.key_serde = bus.value_serde = "avro"
        for library in ("confluent_kafka.schema_registry", "fastavro"):  # Imports are start-up, and not timed.
            import_module(library)
    bus.save()
    if batch_size:
        bus.sources.update(batch_size=batch_size)
    if own_process:
        garbage.tune()
    with stopwatch() as figures:
        run = export(bus, started_by="benchmark")
    if run is None or run.status != "finished" or Registration.objects.exists() or LoggedChange.objects.exists():
        raise SystemExit(f"The run left work undone: {run and run.error}")
    return figures


def export_events(topic: str, count: int, keys: int) -> dict[str, float]:
    bus = Bus.objects.create(name="benchmark", cluster=_cluster(), topic=topic)
    Event.objects.bulk_create(
        Event(
            bus=bus, type="event", key=b"%d" % (n % keys), value=b'{"number":%d}' % n, content_type="application/json"
        )
        for n in range(count)
    )
    garbage.tune()
    with stopwatch() as figures:
        run = export(bus, started_by="benchmark")
    if run is None or run.exported != count:
        raise SystemExit(f"The run left work undone: {run and run.error}")
    return figures


def import_topic(topic: str) -> dict[str, float]:
    parameters = {"topics": {topic: {"model": Item._meta.label}}}
    handler = Handler.objects.create(name="models", implementation="models", parameters=parameters)
    subscription = Subscription.objects.create(name="benchmark", cluster=_cluster(), topic=topic, handler=handler)
    garbage.tune()
    with stopwatch() as figures:
        consume(subscription)
    return figures


def _cluster() -> Cluster:
    return Cluster.objects.create(name="benchmark", bootstrap_servers=settings.KAFKA_BOOTSTRAP_SERVERS)
