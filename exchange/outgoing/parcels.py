"""Spreads a source's batches over the django-q2 cluster.

The run sends parcels too, and takes back whatever a helper leaves, so it never depends on one.
"""

from __future__ import annotations

import logging
import pickle
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from itertools import starmap
from typing import TYPE_CHECKING

import orjson
from django.db import connections
from django.db.models import F, QuerySet

from exchange import db
from exchange.changes import SourceView
from exchange.db.base import Space, Waiting
from exchange.models import Bus, Heartbeat, Parcel
from exchange.operations.schedules import queue_task
from exchange.outgoing.backlog import Backlog
from exchange.outgoing.ledger import Ledger, Superseded
from exchange.outgoing.outcome import Outcome
from exchange.outgoing.portion import Portion

if TYPE_CHECKING:
    from exchange.outgoing.moment import Moment

# Fewer are done before a helper would arrive.
_FEWEST_BATCHES = 4
_LOOKED_AT = 1000
_POLL = 0.05
_INVITATIONS_PER_SEAT = 20
# Out of step with django-q2, which looks for tasks five times a second.
_INVITATION_PAUSE = 0.27


def can_spread(moment: Moment, backlog: Backlog) -> bool:
    bus = moment.bus
    if not (bus.helpers and moment.snapshot and backlog.batches >= _FEWEST_BATCHES):
        return False
    if obstacle := _obstacle(moment):
        moment.ledger.log(f"The run stays in one process: {obstacle}.", logging.WARNING)
    return not obstacle


def _obstacle(moment: Moment) -> str:
    if moment.bus.computes_addresses():
        return "the handler has its own keys or topics, whose tombstones need one producer"
    if not Heartbeat.alive(Heartbeat.QCLUSTER):
        return "no qcluster is running"
    try:
        pickle.dumps(moment.handler.context)
    except Exception as error:
        return f"the handler's context cannot be pickled ({error})"
    return ""


@contextmanager
def spread(moment: Moment, source: SourceView, backlog: Backlog) -> Iterator[Parcels]:
    """Ends only when no helper is sending any more, which keeps the barrier."""
    parcels = Parcels(moment.ledger, moment.sequence, source.pk, to_the_end=True)
    backlog.may_join = False
    head = (moment.bus.pk, moment.sequence, source.pk)
    rows = ((*head, _packed(portion.waiting)) for portion in backlog.portions(threading.Event()))
    db.database().insert(Parcel, ("bus", "sequence", "source_id", "waiting"), rows)
    ended = threading.Event()
    inviting = threading.Thread(target=_invite, args=(moment.bus, _invitation(moment, source), ended))
    inviting.start()
    try:
        yield parcels
    finally:
        ended.set()
        inviting.join()
        db.database().reconnect_if_broken()
        parcels.withdraw()


def _invite(bus: Bus, invitation: dict[str, object], ended: threading.Event) -> None:
    """One at a time, until the seats are taken: the first qcluster to look would take them all, even if it is busy."""
    try:
        left = _INVITATIONS_PER_SEAT * bus.helpers
        while left and not ended.is_set():
            if not all(db.database().seat_is_taken(Space.HELPING, bus.pk, seat) for seat in range(bus.helpers)):
                queue_task("exchange.tasks.help_run", invitation)
                left -= 1
            ended.wait(_INVITATION_PAUSE)
    finally:
        connections.close_all()


def _invitation(moment: Moment, source: SourceView) -> dict[str, object]:
    return {
        "run": moment.ledger.record.pk,
        "sequence": moment.sequence,
        "snapshot": moment.snapshot,
        "context": moment.handler.context,
        "settings": moment.bus.fingerprint(),
        "source": source.pk,
        "view": {"order": source.order, "batch_size": source.batch_size, "headers": source.headers},
    }


class Parcels:
    def __init__(self, ledger: Ledger, sequence: int, source_id: int, *, to_the_end: bool) -> None:
        self.ledger = ledger
        self.rows = Parcel.objects.filter(bus=ledger.bus, sequence=sequence, source_id=source_id)
        #: Whether to wait for those that others hold, in case they die.
        self.to_the_end = to_the_end

    def portions(self, stop: threading.Event) -> Generator[Portion, None, None]:
        with db.database().lock_holder() as holder:
            while not stop.is_set() and (ids := self._ids()):
                with holder.parcel(ids) as pk:
                    if pk and (packed := self.rows.filter(pk=pk).values_list("waiting", flat=True).first()):
                        yield _ParcelPortion(self.rows.filter(pk=pk), packed)
                if pk is None:
                    if not self.to_the_end:
                        return
                    self.ledger.check()
                    stop.wait(_POLL)

    def withdraw(self) -> None:
        """Give helpers the time to settle what they hold. One that takes longer finds its parcel gone."""
        deadline = time.monotonic() + 2 * self.ledger.bus.timeout
        self.rows.exclude(pk__in=self._ids()).delete()  # No helper has looked further.
        with db.database().lock_holder() as holder:
            while time.monotonic() < deadline and (ids := self._ids()):
                with holder.parcel(ids) as pk:
                    if pk is None:
                        time.sleep(_POLL)
                    else:
                        self.rows.filter(pk=pk).delete()
        self.rows.delete()

    def _ids(self) -> list[int]:
        return list(self.rows.order_by("pk").values_list("pk", flat=True)[:_LOOKED_AT])


class _ParcelPortion(Portion):
    """Its row is the fence against a helper that has lost its lock and goes on."""

    def __init__(self, row: QuerySet[Parcel], packed: str) -> None:
        super().__init__(list(starmap(Waiting, orjson.loads(packed))))
        self._row = row

    def check(self) -> None:
        if not self._row.update(sequence=F("sequence")):
            raise Superseded

    def settle(self, gone: list[Outcome]) -> None:
        """What failed stays in the parcel. The run then tries it itself, and so learns of the error."""
        done = {outcome.waiting.key for outcome in gone}
        left = [one for one in self.waiting if one.key not in done]
        if not (self._row.update(waiting=_packed(left)) if left else self._row.delete()[0]):
            raise Superseded


def _packed(waiting: list[Waiting]) -> str:
    return orjson.dumps([(one.key, one.ids, one.forced, one.attempts, one.via) for one in waiting]).decode()
