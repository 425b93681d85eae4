"""Takes and renews a process's leases, and evicts holders that have died, frozen or hung."""

import datetime as dt
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Self

from django.db import DEFAULT_DB_ALIAS, Error, IntegrityError, connection
from django.db import connections as django_connections
from django.db.models import Expression, Q, QuerySet
from django.db.models.functions import Now
from django.utils.translation import gettext_noop

from exchange import db
from exchange.db import connections
from exchange.db.compiled import rows_of
from exchange.errors import ExchangeError, LeaseLost
from exchange.leases.lease import Lease, cancellation
from exchange.models import Bus, LeaseRow, Subscription

logger = logging.getLogger("exchange.leases")
Role = LeaseRow.Role

#: Seconds. A frozen process is replaced after this time.
TERM = 30
_RENEWAL = 5
_TICK = 0.5
_POLL = 0.05
# Seconds that a handler's call gets to return by itself after its run is cancelled.
_GRACE = 2


class Holder:
    """Holds a process's leases. It uses two connections for all of them: one for the process's lock, one to renew."""

    CONNECTIONS = 2

    def __init__(self, on_hang: Callable[[ExchangeError], None] | None = None) -> None:
        self._on_hang = on_hang
        self._number = 0
        self._process_lock = ExitStack()
        self._leases: dict[int, Lease] = {}
        #: The ids of released leases whose rows could not be deleted yet.
        self._undeleted: set[int] = set()
        self._renewer: threading.Thread | None = None
        self._closed = threading.Event()
        self._guard = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        if self._renewer:
            self._renewer.join()
        self._process_lock.close()

    @contextmanager
    def lease(
        self, role: str, flow: Bus | Subscription, *, slots: int = 1, wait: bool = False
    ) -> Iterator[Lease | None]:
        """Yield a lease on one of the flow's `slots`. If all are taken, yield None, or with `wait` wait for one."""
        while (lease := self._take(role, flow, slots)) is None and wait:
            with db.database().transaction():
                LeaseRow.objects.filter(role=role, flow_id=flow.pk, wanted=False).update(wanted=True)
            time.sleep(_POLL)
        try:
            yield lease
        finally:
            if lease:
                self._release(lease)

    def _take(self, role: str, flow: Bus | Subscription, slots: int) -> Lease | None:
        taken = live_leases(role, flow.pk)
        for slot in (slot for slot in range(slots) if slot not in taken):
            number, started = self._hold_process_lock(), monotonic()
            try:
                with db.database().transaction():
                    row = LeaseRow(role=role, flow_id=flow.pk, slot=slot, holder=number, expires_at=_expiry())
                    # Django 6's save() would read the expiry back, which psycopg can do only under DateStyle ISO.
                    LeaseRow.objects.bulk_create([row])
            except IntegrityError:
                continue  # Another process was faster.
            lease = Lease(row.pk, slot, flow.time_limit)
            if self._renewer and db.locks().leases_expire:
                lease.valid_until = started + TERM
            self._leases[lease.pk] = lease
            return lease
        return None

    def _hold_process_lock(self) -> int:
        """Hold the lock that shows this process to be alive, and start the renewing thread.

        Returns the lock's number.
        """
        number = self._number
        if number and db.locks().is_held(number):
            return number
        with self._guard:
            if self._number == number:
                self._process_lock.close()
                number = 1 + secrets.randbelow(2**40 - 1)
                self._process_lock.enter_context(db.locks().hold(number))
                self._number = number
            if self._renewer is None and db.database().allows_threads():
                own = django_connections.create_connection(DEFAULT_DB_ALIAS)  # Not the pool's, which may run dry.
                own.inc_thread_sharing()
                self._renewer = connections.start_thread("exchange-leases", self._look_after_leases, own)
            return self._number

    def _release(self, lease: Lease) -> None:
        self._leases.pop(lease.pk, None)
        try:
            db.database().reconnect_if_broken()
            db.database().query(db.outbox().drop(LeaseRow._meta.db_table, [lease.pk]))
        except Error:
            self._undeleted.add(lease.pk)

    def _look_after_leases(self) -> None:
        while not self._closed.wait(_TICK):
            try:
                if self._leases or self._undeleted:
                    self._tick(self._leases.copy())
            except Exception as error:
                logger.warning("The leases could not be renewed: %s", error)
                connection.close()

    def _tick(self, leases: dict[int, Lease]) -> None:
        started = monotonic()
        rows = {row[0]: row[1:] for row in db.database().query(rows_of(_own_and_expired, self._number))[0]}
        for pk in rows.keys() - self._leases.keys() - leases.keys() if db.locks().leases_expire else ():
            if LeaseRow.objects.filter(pk=pk, expires_at__lt=Now()).exists():
                evict(pk)  # Our own threads may be waiting for the expired holder's locks.
        for pk in self._undeleted.copy():
            evict(pk)
            self._undeleted.remove(pk)
        for pk, lease in leases.items():
            if pk not in rows:
                lease.error = lease.error or LeaseLost()
            lease.is_wanted, cancelled_by = rows.get(pk, (False, None))
            if lease.longest_call() > lease.time_limit:
                self._revoke(lease, _hung(lease))
            elif cancelled_by is not None and lease.longest_call() > _GRACE:
                self._revoke(lease, cancellation(cancelled_by))
        if any(lease.valid_until < started + TERM - _RENEWAL and not lease.error for lease in leases.values()):
            self._renew(leases, started)

    def _renew(self, leases: dict[int, Lease], started: float) -> None:
        live = LeaseRow.objects.filter(pk__in=leases, holder=self._number, expires_at__gt=Now())
        with db.database().transaction():
            live.update(expires_at=_expiry())
            renewed = set(live.values_list("pk", flat=True))
        for pk, lease in leases.items():
            if pk in renewed:
                lease.valid_until = started + TERM
            else:
                lease.error = lease.error or LeaseLost()

    def _revoke(self, lease: Lease, error: ExchangeError) -> None:
        lease.error = error
        db.locks().end_sessions(lease.pk)
        # The latest callback first: the run records what happened, and then the job replaces its thread.
        try:
            for report in reversed(list(lease.on_hang.values())):
                report(error)
        finally:
            self._release(lease)
            lease.has_hung = True
        if self._on_hang:
            self._on_hang(error)


def live_leases(role: str, flow_id: int) -> dict[int, int]:
    """The ids of a flow's live leases, by slot. It evicts any lease whose holder has died or has not renewed it."""
    live = {}
    for pk, slot, holder, has_expired in db.database().query(rows_of(_OF_FLOW[role], flow_id))[0]:
        if (has_expired and db.locks().leases_expire) or not db.locks().is_held(holder):
            evict(pk)
        else:
            live[slot] = pk
    return live


def evict(lease_id: int) -> None:
    """Take a lease away. Once this returns, nothing more can be written under that lease."""
    db.locks().end_sessions(lease_id)
    db.database().query(db.outbox().drop(LeaseRow._meta.db_table, [lease_id]))


def end_leases(flow: Bus | Subscription) -> None:
    """Delete the flow's leases in the caller's transaction, so that work under way can commit nothing more."""
    roles = (Role.EXPORT, Role.HELPER) if isinstance(flow, Bus) else (Role.PROCESSING,)
    LeaseRow.objects.filter(role__in=roles, flow_id=flow.pk).delete()


def _of_flow(role: str) -> Callable[[int], QuerySet]:
    leases = LeaseRow.objects.filter(role=role).annotate(has_expired=Q(expires_at__lt=Now()))
    return lambda flow_id: leases.filter(flow_id=flow_id).values_list("pk", "slot", "holder", "has_expired")


_OF_FLOW = {role.value: _of_flow(role.value) for role in Role}


def _own_and_expired(holder: int) -> QuerySet:
    rows = LeaseRow.objects.filter(Q(holder=holder) | Q(expires_at__lt=Now()))
    return rows.values_list("pk", "wanted", "cancelled_by")


def _expiry() -> Expression:
    return Now() + dt.timedelta(seconds=TERM)


def _hung(lease: Lease) -> LeaseLost:
    text = gettext_noop(
        "A call of the handler, or a read of its table, did not return within %(seconds)s s and was given up. "
        "Nothing is lost. Correct the handler, or raise its time limit."
    )
    return LeaseLost(text % {"seconds": lease.time_limit})
