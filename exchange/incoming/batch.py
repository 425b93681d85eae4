"""One claim's messages in one transaction: the handler's writes and the statuses commit together."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias
from uuid import UUID

from django.db import DatabaseError, connection, transaction
from django.db.models.functions import Now
from django.utils.translation import gettext_noop

from exchange import db, tracing
from exchange.db import routing
from exchange.errors import MessageError, SchemaError, details, storable, summary
from exchange.handlers import Decline, ImportHandler, PermanentError
from exchange.incoming.decoding import Decoder, Stored
from exchange.incoming.failures import record_failure
from exchange.incoming.overtaking import ALREADY_PROCESSED
from exchange.incoming.register import Item, Register
from exchange.leases.lease import Lease
from exchange.models import Claim, IncomingMessage, Subscription

Status = IncomingMessage.Status

DECLINED = gettext_noop("Declined by the handler")
REPEATS_WAITING = gettext_noop("It repeats a message that is still waiting")


#: Each message's new status and text, by message id. RETRYING marks a blocked message, whose row is already updated.
Outcomes: TypeAlias = dict[int, tuple[str, str]]


class Restart(Exception):
    """The batch must be rolled back, and processed again while no batch of a related subscription runs."""


def _named(call: Callable[[], object]) -> Callable[[], object]:
    """Django logs a failed callback by its `__qualname__`, which a `partial` lacks."""
    return call if hasattr(call, "__qualname__") else lambda: call()  # noqa: PLW0108


class BatchImport:
    """Passes the messages of one claim to the handler, and records what became of each."""

    #: Whether `_call_handler` is given more than one message at a time.
    takes_sets = False

    def __init__(
        self, handler: ImportHandler, decoder: Decoder, should_end: Callable[[], bool], *, is_alone: bool
    ) -> None:
        self.is_alone = is_alone
        self.had_to_be_alone = False
        self.handler = handler
        self.subscription = handler.subscription
        self.decoder = decoder
        self.should_end = should_end
        self.counts = Counter[str]()
        self._outcomes: Outcomes = {}
        self._held: set[UUID | None] = set()
        self._holds_all = False
        self._spans = tracing.spans()

    def process(self, claim: Claim, lease: Lease, muted_buses: list[int]) -> None:
        """Process the claim in one transaction. Messages that it does not reach keep their status.

        Raises Restart and SchemaError.
        """
        muted = db.triggers().muted(muted_buses) if muted_buses else nullcontext()
        with routing.primary_only(), self._transaction(), muted:
            db.locks().adopt(lease.pk)
            if not Claim.objects.filter(pk=claim.pk).delete()[0]:
                return
            rows = IncomingMessage.objects.filter(pk__any=claim.messages, status__in=IncomingMessage.WAITING)
            stored = map(Stored._make, rows.select_for_update().order_by("pk").values_list(*Stored._fields))
            decoded = [self._decode(one) for one in stored]
            self._register = Register(self.subscription, [item for item in decoded if isinstance(item, Item)])
            self._work_through(decoded)
            self._register.save()
            self._store_outcomes()
            # One message's failing callback must not drop those of the others.
            connection.run_on_commit = [(ids, _named(call), True) for ids, call, _robust in connection.run_on_commit]  # type: ignore[misc]
            lease.check()  # SQLite would let the commit pass even if a lost lease had rolled the transaction back.

    def _transaction(self) -> AbstractContextManager[Any]:
        """The host's own handlers get the isolation level that the host's other code has."""
        return transaction.atomic()

    def _store_outcomes(self) -> None:
        by_outcome = defaultdict(list)
        for pk, outcome in self._outcomes.items():
            by_outcome[outcome].append(pk)
        for (status, text), ids in by_outcome.items():
            self.counts[status] += len(ids)
            messages = IncomingMessage.objects.filter(pk__any=ids)
            if status == Status.RETRYING:
                # Drop the blocked messages' hashes, or each would count as a repeat of itself when it is woken.
                self.subscription.hashes.filter(lane__in=messages.values("lane")).delete()
            else:
                messages.update(status=status, text=text, due_at=None, suspect=False, blocked=False, finished_at=Now())
        if (blocked := by_outcome[Status.RETRYING, ""]) and (
            repeats := by_outcome[Status.CANCELLED, ALREADY_PROCESSED]
        ):
            # A repeat of a blocked message gets another text. Otherwise it would count as the key's applied state, and
            # the blocked message would be cancelled as outdated.
            lanes = IncomingMessage.objects.filter(pk__any=blocked).values("lane")
            IncomingMessage.objects.filter(pk__any=repeats, lane__in=lanes).update(text=REPEATS_WAITING)

    def _decode(self, stored: Stored) -> Item | tuple[Stored, MessageError]:
        try:
            return Item(stored, self.decoder.message(stored))
        except MessageError as error:
            return stored, error

    def _work_through(self, decoded: list[Item | tuple[Stored, MessageError]]) -> None:
        together: list[Item] = []
        for one in decoded:
            if not isinstance(one, Item):
                self._handle(together)
                together = []
                if self._is_free(one[0]):
                    self._fail(one[0], summary(one[1]), final=True)
            elif self.takes_sets:
                together.append(one)
            else:
                self._handle([one])
        self._handle(together)

    def _handle(self, items: list[Item]) -> None:
        """Process the items in one savepoint. If that fails, halve them until the message at fault is alone."""
        if not (items := [item for item in items if self._is_free(item.stored)]):
            return
        admission, halves = self._register.screen(items), []
        call = self._call_in_span if self._spans else self._call_handler
        try:
            outcomes = call(admission.admitted) if admission.admitted else {}
        except Restart:
            raise
        except Exception as error:
            if isinstance(error, SchemaError) and self.takes_sets:
                raise  # A replica also decodes blocked messages, so no item here is to blame.
            if connection.needs_rollback:
                raise  # The connection is gone.
            if isinstance(error, DatabaseError) and db.database().is_serialization_failure(error):
                raise  # Only a new transaction can succeed.
            if len(items) == 1:
                self._record_error(items[0].stored, error)
            else:
                halves = [items[: len(items) // 2], items[len(items) // 2 :]]
        else:
            self._register.accept(admission)
            self._outcomes |= outcomes
            for item, reason in admission.cancelled:
                self._set_outcome(item.stored, Status.CANCELLED, reason)
        # Outside the `except`, or a message's error would also quote those of the others.
        for half in halves:
            self._handle(half)
        self._holds_all = self._holds_all or (self._has_begun and self.should_end())

    def _call_in_span(self, items: list[Item]) -> Outcomes:
        assert self._spans
        with self._spans.processing(self.subscription, [item.message for item in items], (Decline, Restart)):
            return self._call_handler(items)

    def _call_handler(self, items: list[Item]) -> Outcomes:
        [item] = items
        with transaction.atomic():
            self.handler.handle(item.message)
            # With or without this error the savepoint is rolled back, so the message must not count as processed.
            if db.database().transaction_is_aborted():
                raise RuntimeError(
                    gettext_noop("The handler caught a database error outside an atomic() block of its own.")
                )
            db.database().check_constraints()
        return {item.stored.pk: (Status.PROCESSED, "")}

    def _record_error(self, stored: Stored, error: Exception) -> None:
        """Record what the handler's exception means for this message: cancelled, postponed or failed."""
        if isinstance(error, Decline):
            self._set_outcome(stored, Status.CANCELLED, storable(str(error)) or DECLINED)
        elif db.database().is_deadlock(error) and self._has_begun:
            # Locks that earlier messages of the batch took may be the cause. End the batch here: those messages commit,
            # and this one starts the next batch.
            self._holds_all = True
        else:
            self._fail(stored, details(error), final=isinstance(error, PermanentError))

    def _fail(self, stored: Stored, cause: str, *, final: bool) -> None:
        status = record_failure(self.subscription, stored.pk, stored.attempts, cause, final=final)
        self.counts[status] += 1
        if status == Status.RETRYING or self.subscription.dead_holds_key:
            self._holds_all = self._holds_all or self.subscription.is_serial
            if stored.lane and self.subscription.mode == Subscription.Mode.KEY_SHARED:
                self._held.add(stored.lane)

    def _set_outcome(self, stored: Stored, status: str, text: str = "") -> None:
        self._outcomes[stored.pk] = status, text

    @property
    def _has_begun(self) -> bool:
        return bool(self._outcomes or self.counts)

    def _is_free(self, stored: Stored) -> bool:
        """Whether the message is still to be processed, and nothing earlier in this batch holds it back."""
        is_held = self._holds_all or bool(self._held and stored.lane in self._held)
        return not is_held and stored.pk not in self._outcomes
