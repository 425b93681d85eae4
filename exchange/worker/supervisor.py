"""Keeps one job going for each flow that may run, and wakes a job when it has work."""

import threading
import uuid
from collections.abc import Iterable
from contextlib import ExitStack, closing
from time import monotonic

from django.db import Error, connection

from exchange import db
from exchange.conf import options
from exchange.db import connections
from exchange.db.compiled import statement
from exchange.db.outbox import Position
from exchange.db.pool import Pool
from exchange.incoming import continuous as imports
from exchange.leases.holder import Holder
from exchange.models import Heartbeat
from exchange.outgoing import continuous as exports
from exchange.worker.job import Job, logger
from exchange.worker.plan import CONFIGURATION, EXPORT, PROCESSING, planned_jobs

# The worker polls, because NOTIFY would make every writer's commit take a server-wide lock. It polls often while
# changes come, and less often once they have stopped.
_BUSY_POLL = 0.005
_IDLE_POLL = 0.1
_BUSY_FOR = 2
_SLOW_POLL = 1
_HEARTBEAT = 10
# Seconds that jobs get to end, since systemd kills after 90. The next run sends again whatever is cut off.
_STOPPING = 60
_SIGNING_OFF = 10


class Supervisor:
    def __init__(self) -> None:
        self.stop = threading.Event()
        self._name = uuid.uuid4().hex
        self._holder = Holder()
        # SQLite's connections are only open files.
        is_server = connection.vendor == "postgresql"
        self._pool = Pool(options().WORKER_CONNECTIONS - Holder.CONNECTIONS) if is_server else None
        self._jobs: dict[tuple[str, int], Job] = {}
        self._positions: dict[int, Position] = {}
        self._tables = [statement(model._base_manager.order_by("pk")) for model in CONFIGURATION]
        self._seen: object = None
        self._next_look = self._next_beat = 0.0

    def serve(self) -> None:
        """Returns once `stop` is set and the jobs have committed what they had under way, or their time is up."""
        connection.close()
        failures: list[BaseException] = []

        def supervise() -> None:
            try:
                self._supervise()
            except BaseException as error:
                failures.append(error)
            finally:
                self.stop.set()

        # A query or a wait for the pool may never return. So they happen in another thread, and this one can always
        # stop.
        thread = connections.start_thread("exchange-supervisor", supervise)
        while not self.stop.wait(_IDLE_POLL):
            pass  # Python runs a signal handler only when the main thread wakes, so wake regularly.
        self._end_jobs()
        thread.join(_SIGNING_OFF)
        if thread.is_alive():
            logger.error("The database does not answer, so the worker stops without waiting for it.")
        if failures:
            raise failures[0]

    def _supervise(self) -> None:
        with ExitStack() as stack:
            if self._pool:
                stack.enter_context(closing(self._pool))
                stack.enter_context(connections.as_default(self._pool.connection(self)))
            stack.enter_context(self._holder)
            stack.callback(self._sign_off)
            stack.callback(self._end_jobs)
            while not self.stop.wait(_BUSY_POLL if self._is_busy() else _IDLE_POLL):
                try:
                    self._tick()
                except Error as error:
                    logger.error("The database failed, and is tried again in a second: %s", error)
                    connection.close()
                    self.stop.wait(1)
                finally:
                    connections.release()

    def _sign_off(self) -> None:
        try:
            with db.database().transaction():
                Heartbeat.stop(Heartbeat.WORKER, self._name)
        except Error as error:
            logger.error("The worker's end was not stored: %s", error)
        finally:
            connections.release()

    def _end_jobs(self) -> None:
        jobs = list(self._jobs.values())
        for job in jobs:
            job.end()
        deadline = monotonic() + _STOPPING
        for job in jobs:
            while not job.has_ended(wait=_IDLE_POLL) and monotonic() < deadline:
                pass

    def _tick(self) -> None:
        now = monotonic()
        if now > self._next_beat:
            with db.database().transaction():
                Heartbeat.beat(Heartbeat.WORKER, self._name)
            self._next_beat = now + _HEARTBEAT
        if now > self._next_look:
            rows = db.database().query(*self._tables)
            if rows != self._seen and self._follow_settings():
                self._seen = rows
            if self._idle(EXPORT):
                self._wake(EXPORT, exports.buses_with_leftovers())
            self._next_look = now + _SLOW_POLL
        if idle := self._idle(EXPORT):
            changed = exports.buses_with_changes(idle, self._positions.copy())
            self._wake(EXPORT, changed)
            for pk in set(idle) - changed:
                self._jobs[EXPORT, pk].context.found_empty_at = now
        if self._idle(PROCESSING):
            self._wake(PROCESSING, imports.subscriptions_with_messages())

    def _idle(self, kind: str) -> list[int]:
        return [pk for (its, pk), job in self._jobs.items() if its == kind and not job.context.wanted.is_set()]

    def _wake(self, kind: str, flow_ids: Iterable[int]) -> None:
        for pk in flow_ids:
            if (job := self._jobs.get((kind, pk))) and not job.context.wanted.is_set():
                job.context.wanted.set()

    def _is_busy(self) -> bool:
        lately = monotonic() - _BUSY_FOR
        return any(job.context.wanted.since > lately for (kind, _pk), job in self._jobs.items() if kind == EXPORT)

    def _follow_settings(self) -> bool:
        """Start and end jobs to match the configuration. Returns False while an outdated job is still ending."""
        wanted = dict(planned_jobs(self._positions))
        is_complete = True
        for key, job in list(self._jobs.items()):
            if job.is_ending or key not in wanted or wanted[key].settings != job.settings:
                job.end()
                if job.has_ended(wait=_BUSY_POLL):
                    del self._jobs[key]
                else:
                    is_complete = False
        for key in wanted.keys() - self._jobs.keys():
            self._jobs[key] = Job(*wanted[key], self._holder, self._pool)
        return is_complete
