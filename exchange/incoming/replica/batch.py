"""One claim of the `models` handler: writes what it can as a set, and blocks the messages that need another row."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.db import IntegrityError, transaction
from django.utils.translation import gettext_noop

from exchange import db
from exchange.db.locks import Space
from exchange.errors import MessageError, summary
from exchange.flows.holds import processing_hold
from exchange.handlers import Decline, ImportHandler, PermanentError
from exchange.incoming.batch import BatchImport, Outcomes, Restart
from exchange.incoming.decoding import Decoder, Stored
from exchange.incoming.register import Item
from exchange.incoming.replica import dependencies
from exchange.incoming.replica.applying import apply
from exchange.incoming.replica.change import Edit, Resource
from exchange.incoming.replica.handler import ModelsHandler
from exchange.incoming.replica.matching import match
from exchange.incoming.replica.merging import Pending, merge, rounds
from exchange.incoming.replica.plan import resources_of
from exchange.incoming.replica.replica import Replica
from exchange.incoming.replica.unavailable import require_no_dead_letters
from exchange.models import IncomingMessage, Subscription

Status = IncomingMessage.Status

REPLACED = gettext_noop("A newer state of this key arrived while it waited")


def handles_sets(handler: ImportHandler) -> bool:
    """The built-in handler only writes rows, so it may be given a set again after a part of it has failed."""
    return type(handler).handle is ModelsHandler.handle


class ReplicaImport(BatchImport):
    """Imports a batch with the `models` handler.

    Batches run in parallel under a shared lock. A batch that has to block or wake a message restarts under the
    exclusive lock, so that no wake-up is missed.
    """

    handler: ModelsHandler
    takes_sets = True

    def _transaction(self) -> AbstractContextManager[Any]:
        try:
            if self._replica.is_outdated():
                del self.handler.replica
            number = min(self._replica.neighbours)
        except ValidationError:  # Each message will fail with the same error.
            number = self.subscription.pk
        return db.locks().turn(Space.REPLICATING, number, shared=not self.is_alone, may_idle=True)

    def _call_handler(self, items: list[Item]) -> Outcomes:
        outcomes: Outcomes = {}
        pending = []
        for item in items:
            try:
                pending.append(Pending(item, self._replica.edit(self.subscription.pk, item.message)))
            except Decline as reason:
                outcomes[item.stored.pk] = (Status.CANCELLED, str(reason))
        with transaction.atomic():
            for together in rounds(pending):
                own = {item.stored.pk for item, _edit in together}
                has_waits = dependencies.any_recorded()
                earlier = dependencies.providers(_shared_resources(together)) - own if has_waits else set()
                self._apply([*self._load(earlier), *together], own, outcomes, has_waits=has_waits)
            self._break_cycles(outcomes)
        return outcomes

    @property
    def _replica(self) -> Replica:
        return self.handler.replica

    def _apply(self, messages: list[Pending], claimed: set[int], outcomes: Outcomes, *, has_waits: bool) -> None:
        merged = merge(messages)
        require_no_dead_letters(self.subscription, merged)
        unmet = apply(self._replica.schema, [one.edit for one in merged], on_conflict=self._require_alone)
        waits: dict[int, dependencies.Wait] = {}
        written: list[Edit] = []
        partly_written: list[Edit] = []
        for one in merged:
            needs = unmet.get(one.edit, ())
            for item in one.replaced:
                is_done = item.stored.pk in claimed and not needs
                outcomes[item.stored.pk] = (Status.PROCESSED, "") if is_done else (Status.CANCELLED, REPLACED)
            for item in one.kept:
                outcomes[item.stored.pk] = (Status.RETRYING if needs else Status.PROCESSED, "")
            if needs:
                awaited = {resource for need in needs for resource in need.awaited}
                wait = dependencies.Wait(needs[0].reason, awaited, set(self._resources(one.edit)))
                waits |= dict.fromkeys((item.stored.pk for item in one.kept), wait)
            if all(need.row for need in needs):
                (partly_written if needs else written).append(one.edit)
        self._replica.advance_sequences(written + partly_written)
        if has_waits or waits:
            dependencies.forget([item.stored.pk for item, _edit in messages])
            dependencies.block(waits)
            resources = {resource for edit in written for resource in self._resources(edit)}
            # A partly written edit is written again at each retry, so only its new rows wake other messages.
            new = (row for edit in partly_written for row in edit.rows if not row.exists)
            resources.update(resource for row in new for resource in resources_of(self._replica.schema, row))
            if dependencies.is_awaited(resources):
                self._require_alone()
                dependencies.wake(resources)

    def _break_cycles(self, outcomes: Outcomes) -> None:
        """Write together the blocked messages that wait for one another.

        That can reveal further needs, so the group grows until it is written or no new message joins it.
        """
        group = _blocked(outcomes)
        tried: set[int] = set()
        while group and not (group := dependencies.around_cycles(group)) <= tried:
            tried = tried | group
            messages = self._load(group)
            found: Outcomes = {}
            try:
                with transaction.atomic():
                    self._apply(messages, set(), found, has_waits=True)
            except (IntegrityError, PermanentError) as error:
                text = gettext_noop("Waits for other messages, but cannot be written with them: %(error)s") % {
                    "error": summary(error)
                }
                IncomingMessage.objects.filter(pk__any=list(group & _blocked(outcomes))).update(text=text)
                return
            outcomes |= found
            group = _blocked(found)

    def _load(self, ids: Collection[int]) -> list[Pending]:
        """Load and lock messages that were blocked earlier. They have already passed the Register's checks."""
        if not ids:
            return []
        self._require_alone()
        waiting = IncomingMessage.objects.filter(pk__any=list(ids), status__in=IncomingMessage.WAITING)
        loaded = []
        for subscription in self._writable_subscriptions():
            decoder = Decoder(subscription)
            rows = waiting.filter(subscription=subscription).select_for_update().order_by("pk")
            for stored in map(Stored._make, rows.values_list(*Stored._fields)):
                # After a change of settings a message may be unreadable. It gets its status when it is woken.
                with suppress(MessageError, PermanentError, Decline):
                    item = Item(stored, decoder.message(stored))
                    loaded.append(Pending(item, self._replica.edit(subscription.pk, item.message)))
        return loaded

    def _writable_subscriptions(self) -> Iterator[Subscription]:
        """The subscriptions whose messages this transaction may write."""
        yield self.subscription
        muted = set(self.subscription.muted_buses.all())
        for other in Subscription.objects.filter(pk__in=self._replica.neighbours - {self.subscription.pk}):
            if not processing_hold(other) and set(other.muted_buses.all()) == muted:
                yield other

    def _resources(self, edit: Edit) -> Iterator[Resource]:
        yield edit.key
        for row in edit.rows:
            yield from resources_of(self._replica.schema, row)
        for table, pk in edit.deletes:
            yield from (Resource(part, pk) for part in table.parts)
        yield from (Resource.any_row(part) for table in edit.change.target.tables for part in table.parts)

    def _require_alone(self) -> None:
        self.had_to_be_alone = True
        if not self.is_alone:
            raise Restart


def _shared_resources(messages: list[Pending]) -> Iterator[Resource]:
    """The resources that these messages may share with blocked ones, which then have to be written with them.

    These are their keys, and the rows that they drop from lists: a blocked message may be about to take one over.
    """
    yield from (edit.key for _item, edit in messages)
    with_lists = {e.key: e for _item, e in messages if e.change.target.children or not e.change.is_object}
    match(list(with_lists.values()))
    yield from (Resource(table.parts[-1], pk) for edit in with_lists.values() for table, pk in edit.deletes)


def _blocked(outcomes: Outcomes) -> set[int]:
    return {pk for pk, (status, _text) in outcomes.items() if status == Status.RETRYING}
