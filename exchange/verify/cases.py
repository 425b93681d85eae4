"""One suspect key: the evidence about it, and the verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from django.utils.translation import gettext_noop

from exchange.db.scratch import Destination, Finding, ObjectName, Seen
from exchange.models import Verification
from exchange.verify.contents import ELSEWHERE, EVENTS, NEIGHBOUR, OTHERS, KeyContents
from exchange.verify.intents import Intent

Kind = Verification.Kind

UNSTEADY = gettext_noop("The handler builds another value each time")
UNSIGNED = gettext_noop("Neither its headers nor the outgoing messages show that this bus wrote it")
FOREIGN = gettext_noop("Another producer wrote it")
UNREADABLE = gettext_noop("The bus's key serde would not write this key")
PERHAPS_ALIVE = gettext_noop("It may belong to an object for which the handler fails")
PERHAPS_NEIGHBOUR = gettext_noop("It may be an event of another bus, which sends no headers")
NEIGHBOUR_BROKEN = gettext_noop("It may belong to another bus, which cannot start")
NEIGHBOUR_UNTRACED = gettext_noop("It may belong to another bus, whose keys are not remembered")
NO_TOMBSTONE = gettext_noop("No repair: the handler gives no tombstone for an object that it does not know")
AUTHORS = {
    EVENTS: gettext_noop("Its last message is an event"),
    NEIGHBOUR: gettext_noop("Another bus wrote it"),
    ELSEWHERE: gettext_noop("A bus of another installation wrote it"),
    OTHERS: FOREIGN,
}


class Verdict(NamedTuple):
    finding: Finding | None = None
    #: The objects that a repair sends.
    remedies: Sequence[ObjectName] = ()
    #: The values that no run can reach, over which a repair writes tombstones itself.
    leftovers: Sequence[Seen] = ()


@dataclass(eq=False)
class Case:
    """One key of a topic that did not match in the first pass, with everything that is known about it."""

    destination: Destination
    #: The objects that would write here, or have done so.
    names: list[ObjectName]
    held: KeyContents
    #: A made-up deleted object that carries the tombstone, if no sent key says which object had this key.
    stand_in: ObjectName | None = None
    #: Why the value in Kafka cannot be proved to come from this bus, or "".
    stray: str = ""
    #: Why the key must not get a tombstone.
    reservation: str = ""
    #: Whether it is the key of an event, or of an object that this comparison does not cover.
    is_in_use: bool = False
    intents: list[Intent] = field(default_factory=list)
    #: Why a later run will send one of the objects anyway, or "".
    pending: str = ""
    expired: bool = False
    is_unstable: bool = False

    @property
    def living(self) -> list[Intent]:
        """The existing objects whose message goes here."""
        return [intent for intent in self.intents if intent.destination == self.destination and not intent.deleted]

    @property
    def looks_stale(self) -> bool:
        digests = [intent.digest for intent in self.living]
        return bool(digests) and self.held.digest not in (None, *digests)

    def verdict(self, strays: str) -> Verdict:
        """`strays` is the kind of finding for a key that belongs to no object and no other bus."""
        if living := self.living:
            return self._judge_living(living)
        known = [intent for intent in self.intents if intent.name != self.stand_in]
        if unsent := [intent for intent in known if not intent.sends]:
            return self._judge_unsent(max(unsent, key=lambda intent: bool(intent.error)))
        last = self.held.last
        if last is None or self.is_in_use:
            return Verdict()
        if last.digest and last.author in (EVENTS, NEIGHBOUR, ELSEWHERE):
            is_uncertain = last.author == ELSEWHERE or (last.author == EVENTS and self.held.has_own_value)
            return self._unclaimed(AUTHORS[last.author], strays) if is_uncertain else Verdict()
        # A handler may mark a deletion by a value of its own.
        markers = [intent.name for intent in known if intent.deleted and intent.digest == last.digest]
        if not self.held.values or (markers and last.digest and not self.held.misplaced):
            return Verdict()
        name = known[0].name if known else None
        if self.pending:
            return self._found(Kind.WAITING, name, self.pending)
        if markers and last.digest:
            return self._judge_misplaced(markers[0])
        return self._judge_orphan(name, known, strays)

    def _judge_living(self, living: list[Intent]) -> Verdict:
        name, last = living[0].name, self.held.last
        if right := [intent for intent in living if intent.digest == self.held.digest]:
            return self._judge_misplaced(right[0].name) if self.held.misplaced else Verdict()
        if self.pending:
            return self._found(Kind.WAITING, name, self.pending)
        if self.is_unstable:
            return self._found(Kind.UNCHECKED, name, UNSTEADY)
        if last is None and self.expired:
            return self._found(Kind.EXPIRED, name)
        kind = Kind.MISSING if self.held.digest is None else Kind.STALE
        finding = Finding(self.destination, kind, name, AUTHORS.get(last.author, "") if last else "")
        # If a producer whose clock is ahead wrote to another partition, its message counts as the last one however
        # often the object is resent. So that message gets a tombstone.
        at_home = {seen.digest for seen in self.held.ends if seen.partition == self.held.home}
        if at_home & {intent.digest for intent in living}:
            return Verdict(finding, [name], self.held.astray)
        return Verdict(finding, [name])

    def _judge_misplaced(self, name: ObjectName) -> Verdict:
        last = self.held.last
        # The old values may go only once the right one is where it belongs.
        leftovers = self.held.misplaced if last and last.partition == self.held.home else []
        return Verdict(Finding(self.destination, Kind.MISPLACED, name), [name], leftovers)

    def _judge_unsent(self, intent: Intent) -> Verdict:
        if not intent.error:
            return Verdict(Finding(intent.name.nowhere, Kind.SKIPPED, intent.name))
        kind = Kind.WAITING if self.pending else Kind.UNCHECKED
        return Verdict(Finding(intent.name.nowhere, kind, intent.name, self.pending or intent.error))

    def _judge_orphan(self, name: ObjectName | None, known: list[Intent], strays: str) -> Verdict:
        if self.reservation:
            return self._unclaimed(self.reservation, strays)
        on_request = self.held.values if strays == Kind.ORPHANED else []
        if self.stray:
            return Verdict(Finding(self.destination, strays, None, self.stray), (), on_request)
        if self.held.digest is None:
            return Verdict(Finding(self.destination, Kind.MISPLACED, name), (), self.held.values)
        if not self.stand_in:
            return Verdict(Finding(self.destination, Kind.ORPHANED, name), [intent.name for intent in known])
        if any(intent.name == self.stand_in and intent.sends and intent.digest is None for intent in self.intents):
            return Verdict(Finding(self.destination, Kind.ORPHANED), [self.stand_in])
        return Verdict(Finding(self.destination, Kind.ORPHANED, None, NO_TOMBSTONE), (), on_request)

    def _unclaimed(self, reason: str, strays: str) -> Verdict:
        return self._found(Kind.FOREIGN if strays == Kind.FOREIGN else Kind.UNCLAIMED, None, reason)

    def _found(self, kind: str, name: ObjectName | None, detail: str = "") -> Verdict:
        return Verdict(Finding(self.destination, kind, name, detail))
