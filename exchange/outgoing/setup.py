"""What a run has to know before it starts."""

from dataclasses import dataclass
from typing import Any, Self

from django.db.models import QuerySet

from exchange import db
from exchange.db.compiled import any_of, rows_of
from exchange.models import Bus, Cluster, Handler, Installation, Source
from exchange.operations.holds import require_free
from exchange.outgoing import backfill, doubts
from exchange.outgoing.hashes import sources_with_hashes
from exchange.outgoing.headers import ce_source


@dataclass(frozen=True)
class Setup:
    bus: Bus
    sources: list[Source]
    ce_source: str
    #: Whether earlier runs have left anything to see to: a death, a doubt, the rest of a backfill.
    has_chores: bool
    may_have_hashes: bool
    #: What the database answered both before and after all this was read.
    answers: list[list[Any]] | None

    @classmethod
    def read(cls, bus_id: int, last: Self | None = None) -> Self:
        """Gives `last` itself if that still holds, which takes one round trip."""
        chores = [any_of(query, bus_id) for query in (doubts.unsettled_runs, doubts.of_bus, backfill.unfinished)]
        settings = [rows_of(query, bus_id) for query in (_installation, _bus, _cluster, _handler, _sources)]
        questions = (*chores, *settings, any_of(sources_with_hashes, bus_id))
        answers = db.database().read(*questions)
        if last and last.answers == answers:
            return last
        bus = Bus.objects.select_related("cluster", "handler").get(pk=bus_id)
        has_chores = any(answers[: len(chores)])
        return cls(
            bus,
            list(bus.sources.all()),
            ce_source(bus),
            has_chores,
            # A run that has lost its lock can store hashes until it is marked as dead.
            may_have_hashes=has_chores or bool(answers[-1]),
            answers=answers if answers == db.database().read(*questions) else None,
        )


def take_bus(bus_id: int, last: Setup | None = None) -> Setup:
    """Call it under the lock: the bus may have been edited or held while the run waited. Raises FlowHeld."""
    setup = Setup.read(bus_id, last)
    if setup is not last:
        require_free(setup.bus)
    if setup.has_chores:
        doubts.mark_dead_runs(bus_id)
    return setup


def _installation(bus_id: int) -> QuerySet[Installation]:
    return Installation.objects.all()


def _bus(bus_id: int) -> QuerySet[Bus]:
    return Bus.objects.filter(pk=bus_id)


def _cluster(bus_id: int) -> QuerySet[Cluster]:
    return Cluster.objects.filter(pk=_bus(bus_id).values("cluster")[:1])


def _handler(bus_id: int) -> QuerySet[Handler]:
    return Handler.objects.filter(pk=_bus(bus_id).values("handler")[:1])


def _sources(bus_id: int) -> QuerySet[Source]:
    return Source.objects.filter(bus_id=bus_id)
