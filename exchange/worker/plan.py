"""Which jobs the configuration calls for."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from django.db import connections
from django.db.models import Model

from exchange.db.outbox import Position
from exchange.flows.holds import export_hold, processing_hold, receiving_hold
from exchange.incoming.continuous import process_continuously, receive_continuously
from exchange.leases.job_context import JobContext
from exchange.models import Bus, Cluster, Handler, Installation, Subscription
from exchange.monitoring.tasks import watch
from exchange.outgoing.continuous import export_continuously
from exchange.worker.job import Work

EXPORT, RECEIVING, PROCESSING = "Export", "Receiving", "Processing"
#: The plan changes only when one of these tables does.
CONFIGURATION: tuple[type[Model], ...] = (Installation, Cluster, Handler, Bus, Subscription)


class Planned(NamedTuple):
    name: str
    settings: object
    work: Work


def planned_jobs(positions: dict[int, Position]) -> Iterator[tuple[tuple[str, int], Planned]]:
    yield ("Health", 0), Planned("The health check", None, _watch)
    for bus in Bus.objects.filter(continuous=True).select_related("cluster", "handler"):
        if not export_hold(bus):
            yield _planned(EXPORT, bus, partial(export_continuously, positions=positions))
    for subscription in Subscription.objects.filter(continuous=True).select_related("cluster", "handler"):
        if not subscription.is_local and not receiving_hold(subscription):
            yield _planned(RECEIVING, subscription, receive_continuously)
        if not processing_hold(subscription):
            yield _planned(PROCESSING, subscription, process_continuously)


def _watch(job: JobContext) -> None:
    """Check health once a minute. django-q2 does so too, but it cannot report its own death."""
    while not job.stop.wait(60):
        watch()
        connections.close_all()


def _planned(kind: str, flow: Bus | Subscription, work: Callable[..., None]) -> tuple[tuple[str, int], Planned]:
    return (kind, flow.pk), Planned(f"{kind} of {flow}", flow.fingerprint(), partial(work, flow))
