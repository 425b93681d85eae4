"""One claim's messages in one transaction: the handler's writes and the statuses commit together."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from uuid import UUID

from django.db import DatabaseError, connection, transaction
from django.db.models.functions import Now
from django.utils.translation import gettext_noop

from exchange import db, routing
from exchange.errors import MessageError, details, storable, summary
from exchange.handlers import Decline, ImportHandler, PermanentError
from exchange.incoming.decoding import Decoder, Stored
from exchange.incoming.failures import record_failure
from exchange.incoming.register import Item, Register
from exchange.incoming.replica.handler import ModelsHandler
from exchange.leases.lease import Lease
from exchange.models import Claim, IncomingMessage, Subscription

Status = IncomingMessage.Status

DECLINED = gettext_noop("Declined by the handler")


def handles_sets(handler: ImportHandler) -> bool:
    """The built-in handler only writes rows, so it may be given a set again after a part of it has failed."""
    return type(handler).handle is ModelsHandler.handle


def _named(call: Callable[[], object]) -> Callable[[], object]:
    """Django logs a failed callback by its `__qualname__`, which a `partial` lacks."""
    return call if hasattr(call, "__qualname__") else lambda: call()  # noqa: PLW0108


class BatchImport:
    def __init__(self, handler: ImportHandler, decoder: Decoder, should_end: Callable[[], bool]) -> None:
        self.handler = handler
        self.subscription = handler.subscription
        self.decoder = decoder
        self.should_end = should_end
        self.counts = Counter[str]()
        self._ended: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._held: set[UUID | None] = set()
        self._holds_all = False

    def process(self, claim: Claim, lease: Lease, muted_buses: list[int]) -> None:
        """Messages that it does not get to stay as they are."""
        # The host's own handlers get the isolation level that the host's other code has.
        whole = db.database().transaction() if handles_sets(self.handler) else transaction.atomic()
        with routing.primary_only(), whole, db.triggers().muted(muted_buses) if muted_buses else nullcontext():
            db.locks().adopt(lease.pk)
            if not Claim.objects.filter(pk=claim.pk).delete()[0]:
                return
            rows = IncomingMessage.objects.filter(pk__any=claim.messages, status__in=IncomingMessage.WAITING)
            stored = map(Stored._make, rows.select_for_update().order_by("pk").values_list(*Stored._fields))
            decoded = [self._decode(one) for one in stored]
            self._register = Register(self.subscription, [item for item in decoded if isinstance(item, Item)])
            self._work_through(decoded)
            self._register.save()
            for (status, text), ids in self._ended.items():
                ended = IncomingMessage.objects.filter(pk__any=ids)
                ended.update(status=status, text=text, due_at=None, suspect=False, finished_at=Now())
            # One message's failing callback must not drop those of the others.
            connection.run_on_commit = [(ids, _named(call), True) for ids, call, _robust in connection.run_on_commit]  # type: ignore[misc]
            lease.check()  # On SQLite, the commit of a transaction that was rolled back for us would pass.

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
            elif handles_sets(self.handler):
                together.append(one)
            else:
                self._handle([one])
        self._handle(together)

    def _handle(self, items: list[Item]) -> None:
        """All or nothing. A set that fails is halved until the message at fault stands alone."""
        if not (items := [item for item in items if self._is_free(item.stored)]):
            return
        verdict = self._register.screen(items)
        try:
            self._call_handler(verdict.admitted)
        except Exception as error:
            if connection.needs_rollback:
                raise  # The connection is gone.
            if isinstance(error, DatabaseError) and db.database().is_serialization_failure(error):
                raise  # Only a new transaction can succeed.
            if len(items) == 1:
                self._judge(items[0].stored, error)
            else:
                self._handle(items[: len(items) // 2])
                self._handle(items[len(items) // 2 :])
        else:
            self._register.accept(verdict)
            for item in verdict.admitted:
                self._end(item.stored, Status.PROCESSED)
            for item, reason in verdict.cancelled:
                self._end(item.stored, Status.CANCELLED, reason)
        self._holds_all = self._holds_all or (bool(self.counts) and self.should_end())

    def _call_handler(self, items: list[Item]) -> None:
        if not items:
            return
        with transaction.atomic():
            if len(items) == 1:
                self.handler.handle(items[0].message)
            else:
                assert isinstance(self.handler, ModelsHandler)
                self.handler.handle_many([item.message for item in items])
            # Either way the savepoint is rolled back, and the message must not pass for processed.
            if db.database().transaction_is_aborted():
                raise RuntimeError("The handler caught a database error outside an atomic() block of its own.")
            db.database().check_constraints()

    def _judge(self, stored: Stored, error: Exception) -> None:
        if isinstance(error, Decline):
            self._end(stored, Status.CANCELLED, storable(str(error)) or DECLINED)
        elif db.database().is_deadlock(error) and self.counts:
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
        self._ended[status, text].append(stored.pk)
        self.counts[status] += 1

    def _is_free(self, stored: Stored) -> bool:
        return not self._holds_all and not (self._held and stored.lane in self._held)
