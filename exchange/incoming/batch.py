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
TWIN_WAITS = gettext_noop("It repeats a message that is still waiting")


#: A status and its text, by message id. RETRYING is for one that is blocked, and is stored as such already.
Outcomes: TypeAlias = dict[int, tuple[str, str]]


class Restart(Exception):
    """The batch has to be rolled back, and processed while no related one is."""


def _named(call: Callable[[], object]) -> Callable[[], object]:
    """Django logs a failed callback by its `__qualname__`, which a `partial` lacks."""
    return call if hasattr(call, "__qualname__") else lambda: call()  # noqa: PLW0108


class BatchImport:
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
        """Messages that it does not get to stay as they are. Raises Restart and SchemaError."""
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
            lease.check()  # On SQLite, the commit of a transaction that was rolled back for us would pass.

    def _transaction(self) -> AbstractContextManager[Any]:
        """The host's own handlers get the isolation level that the host's other code has."""
        return transaction.atomic()

    def _store_outcomes(self) -> None:
        alike = defaultdict(list)
        for pk, outcome in self._outcomes.items():
            alike[outcome].append(pk)
        for (status, text), ids in alike.items():
            self.counts[status] += len(ids)
            messages = IncomingMessage.objects.filter(pk__any=ids)
            if status == Status.RETRYING:
                # It is no repeat of itself when it is woken.
                self.subscription.hashes.filter(lane__in=messages.values("lane")).delete()
            else:
                messages.update(status=status, text=text, due_at=None, suspect=False, blocked=False, finished_at=Now())
        if (blocked := alike[Status.RETRYING, ""]) and (repeats := alike[Status.CANCELLED, ALREADY_PROCESSED]):
            # Or they would pass for the key's present state, and make the blocked message old.
            lanes = IncomingMessage.objects.filter(pk__any=blocked).values("lane")
            IncomingMessage.objects.filter(pk__any=repeats, lane__in=lanes).update(text=TWIN_WAITS)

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
        """All or nothing. A set that fails is halved until the message at fault stands alone."""
        if not (items := [item for item in items if self._is_free(item.stored)]):
            return
        verdict, halves = self._register.screen(items), []
        call = self._call_in_span if self._spans else self._call_handler
        try:
            outcomes = call(verdict.admitted) if verdict.admitted else {}
        except Restart:
            raise
        except Exception as error:
            if isinstance(error, SchemaError) and self.takes_sets:
                raise  # A replica also decodes the messages that wait for these.
            if connection.needs_rollback:
                raise  # The connection is gone.
            if isinstance(error, DatabaseError) and db.database().is_serialization_failure(error):
                raise  # Only a new transaction can succeed.
            if len(items) == 1:
                self._judge(items[0].stored, error)
            else:
                halves = [items[: len(items) // 2], items[len(items) // 2 :]]
        else:
            self._register.accept(verdict)
            self._outcomes |= outcomes
            for item, reason in verdict.cancelled:
                self._end(item.stored, Status.CANCELLED, reason)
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
            # Either way the savepoint is rolled back, and the message must not pass for processed.
            if db.database().transaction_is_aborted():
                raise RuntimeError("The handler caught a database error outside an atomic() block of its own.")
            db.database().check_constraints()
        return {item.stored.pk: (Status.PROCESSED, "")}

    def _judge(self, stored: Stored, error: Exception) -> None:
        if isinstance(error, Decline):
            self._end(stored, Status.CANCELLED, storable(str(error)) or DECLINED)
        elif db.database().is_deadlock(error) and self._has_begun:
            # Earlier messages' locks may be the cause. They commit, and this one starts the next batch.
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

    def _end(self, stored: Stored, status: str, text: str = "") -> None:
        self._outcomes[stored.pk] = status, text

    @property
    def _has_begun(self) -> bool:
        return bool(self._outcomes or self.counts)

    def _is_free(self, stored: Stored) -> bool:
        is_held = self._holds_all or bool(self._held and stored.lane in self._held)
        return not is_held and stored.pk not in self._outcomes
