"""Compares a bus in two passes: all objects without the bus's lease, then the suspects while no run can send."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from typing import Any

from django.utils.translation import gettext_noop
from more_itertools import chunked

from exchange import db
from exchange.capture.registering import keys_of
from exchange.db import connections
from exchange.db.scratch import Destination, Finding, ObjectName, Scratch
from exchange.db.snapshot import Snapshot
from exchange.errors import ExchangeError
from exchange.leases.holder import Holder, Role
from exchange.models import Bus, Source, Verification
from exchange.verify import flight
from exchange.verify.cases import PERHAPS_ALIVE, Case, Kind, Verdict
from exchange.verify.contents import EVENTS, NEIGHBOUR, BusContents
from exchange.verify.intents import Intent, Intentions
from exchange.verify.leftovers import Leftovers
from exchange.verify.owners import Owners

Stage = Verification.Stage
Progress = Callable[[str, int, int], None]

#: How many suspects are rechecked each time the bus's lease is taken.
ROUND = 5000
# Long enough for the worker, which polls the lease, to get its turn.
_BETWEEN_ROUNDS = 0.35
_BUS_SETTINGS = ("cluster", "topic", "key_serde", "value_serde", "cloud_events", "sends")
_HANDLER_SETTINGS = ("handler__implementation", "handler__parameters")


def settings_of(bus_id: int) -> list[Any]:
    """Everything that decides what the bus sends, and where."""
    sources = [f"sources__{name}" for name in ("pk", *Source.DOCUMENT_SETTINGS)]
    buses = Bus.objects.filter(pk=bus_id).order_by("sources__pk")
    return list(buses.values_list(*_BUS_SETTINGS, *_HANDLER_SETTINGS, *sources))


class BusComparison:
    def __init__(
        self, contents: BusContents, sources: list[Source], settings: list[Any], progress: Progress, strays: str
    ) -> None:
        """`strays` is the kind of finding for a key that belongs to no object and no other bus."""
        self.bus = contents.bus
        self.sources = sources
        self.contents = contents
        self.scratch: Scratch = contents.scratch
        self.progress = progress
        self.objects_read = 0
        self._settings = settings
        self._owners = Owners(self.bus, sources, contents.neighbours)
        self._strays = strays

    def perform(self) -> None:
        """Leaves the findings and their remedies in the scratch file."""
        self.progress(Stage.READING, 0, 0)
        self.contents.catch_up(lambda count: self.progress(Stage.READING, count, 0))
        self._walk()
        for finding, remedies in self.confirm(Stage.CONFIRMING, self.scratch.suspect_unmatched((EVENTS, NEIGHBOUR))):
            self.scratch.record(finding)
            for name in remedies:
                self.scratch.prescribe(name, finding.destination)
        if self.contents.chains:
            self.contents.chains.record_gaps()

    def confirm(
        self, stage: str, total: int, leftovers: Leftovers | None = None
    ) -> Iterator[tuple[Finding, Sequence[ObjectName]]]:
        """Judge the scratch file's `total` suspects. With `leftovers`, leftover values get their tombstones at once."""
        for number, suspects in enumerate(chunked(self.scratch.suspects(), ROUND)):
            self.progress(stage, number * ROUND, total)
            if number:
                time.sleep(_BETWEEN_ROUNDS)
            self.contents.catch_up()  # So that little is left to read under the lease.
            for finding, remedies, _leftovers in self._recheck(suspects, leftovers):
                if finding:
                    yield finding, remedies

    def require_unchanged(self) -> None:
        if settings_of(self.bus.pk) != self._settings:
            raise ExchangeError(
                gettext_noop('The bus "%(bus)s" was edited or deleted meanwhile. Verify it again.') % {"bus": self.bus}
            )

    def _walk(self) -> None:
        """The first pass: compare every object with its key's last message, and note the suspects."""
        total = 0
        with Intentions(self.bus, self.sources, self.contents.rows) as intentions:
            self._owners.some_unknown = bool(intentions.left_out)
            for source in intentions.sources.values():
                self.progress(Stage.COMPARING, 0, 0)
                key = source.document.key
                rows = source.document.matching().order_by(*key.lookups)
                with db.database().join_snapshot().reading():
                    keys = keys_of(key, rows.distinct() if source.document.is_set else rows)
                    total += self.scratch.add_objects(source.pk, keys)
            for intent in intentions.intents(self.scratch.objects()):
                if not intent.deleted:
                    self._compare(intent)
                    self.objects_read += 1
                self.progress(Stage.COMPARING, self.objects_read, total)

    def _compare(self, intent: Intent) -> None:
        name, destination = intent.name, intent.destination
        if intent.error:
            self._owners.some_unknown = True
            self.scratch.claim(name.nowhere, name)
        elif destination is None:
            self.scratch.record(Finding(name.nowhere, Kind.KEYLESS if intent.sends else Kind.SKIPPED, name))
        elif (held := self.contents.at(destination)).digest != intent.digest or held.misplaced:
            self.scratch.claim(destination, name)
        else:
            self.scratch.match(destination)

    def _recheck(
        self, suspects: list[tuple[Destination, list[ObjectName]]], leftovers: Leftovers | None
    ) -> list[Verdict]:
        """Judge the suspects under the bus's lease.

        No run can send meanwhile, so a committed change is in the topic, registered or unconfirmed. Otherwise it is
        lost.
        """
        with (
            Holder() as holder,
            holder.lease(Role.EXPORT, self.bus, wait=True) as lease,
            Intentions(self.bus, self.sources, self.contents.rows) as intentions,
            closing(connections.another()) as connection,
        ):
            assert lease
            self.require_unchanged()
            self.contents.catch_up()
            cases = [Case(destination, names, self.contents.at(destination)) for destination, names in suspects]
            self._owners.trace(cases)
            with closing(db.database().take_snapshot(connection, lease.pk)) as snapshot:
                self._examine(cases, intentions, snapshot)
            lease.commit()  # Fails if the lease was lost, since another process may then have sent.
            verdicts = [case.verdict(self._strays) for case in cases]
            if leftovers:
                leftovers.remove(verdicts, lease)
        return verdicts

    def _examine(self, cases: list[Case], intentions: Intentions, snapshot: Snapshot) -> None:
        intents = _intents(intentions, cases, snapshot)
        for case in cases:
            case.intents = [intents[name] for name in case.names]
            if not case.destination.topic and (destination := case.intents[0].destination):
                # The handler failed in the first pass but works now, so the destination is known.
                case.destination, case.held = destination, self.contents.at(destination)
            case.expired = self.contents.has_expired(case.destination.topic)
        stale = [case for case in cases if case.looks_stale]
        again = _intents(intentions, stale, snapshot)
        for case in stale:
            case.is_unstable = any(again[intent.name] != intent for intent in case.living)
        with snapshot.reading():
            _note_pending(intentions, cases)
            snapshot.check()
        if self.bus.sends_changes and (untraced := {case.destination: case for case in cases if case.stand_in}):
            _note_pending_untraced(intentions, untraced, snapshot)


def _names(cases: list[Case]) -> list[ObjectName]:
    return sorted({name for case in cases for name in case.names})


def _intents(intentions: Intentions, cases: list[Case], snapshot: Snapshot) -> dict[ObjectName, Intent]:
    return {intent.name: intent for intent in intentions.intents(_names(cases), snapshot)}


def _note_pending_untraced(intentions: Intentions, cases: dict[Destination, Case], snapshot: Snapshot) -> None:
    """Mark the cases that a change in the log is about to write to.

    A change log remembers no sent keys, so only its waiting rows show which of the handler's own keys they affect.
    """
    has_failure = False
    for destination in intentions.logged_destinations(snapshot):
        has_failure |= destination is None
        if destination in cases:
            cases[destination].pending = cases[destination].pending or flight.CHANGED
    for case in cases.values() if has_failure else ():
        case.reservation = PERHAPS_ALIVE


def _note_pending(intentions: Intentions, cases: list[Case]) -> None:
    """Note on each case why a later run will send one of its objects anyway, if it will."""
    reasons: dict[ObjectName, str] = {}
    backfilling: set[ObjectName] = set()
    for source_id, names in groupby(_names(cases), lambda name: name.source):
        source = intentions.sources[source_id]
        keys = {name.key for name in names}
        waiting = flight.in_flight(source, keys)
        reasons |= {ObjectName(source_id, key): reason for key, reason in waiting.items()}
        backfilling |= {ObjectName(source_id, key) for key in flight.in_backfill(source, keys)}
    for case in cases:
        case.pending = next((reasons[name] for name in case.names if name in reasons), "")
        if not case.pending and any(intent.name in backfilling for intent in case.living):
            case.pending = flight.BACKFILL
