"""Keeps one job going for each flow that may run, and tells a job when something waits."""

import threading
from time import monotonic

from django.db import Error, connection

from exchange import db
from exchange.db.compiled import statement
from exchange.incoming import continuous as imports
from exchange.models import Heartbeat
from exchange.outgoing import continuous as exports
from exchange.worker.job import Job, logger
from exchange.worker.plan import CONFIGURATION, EXPORT, PROCESSING, planned_jobs

# NOTIFY would make every writer's commit take a server-wide lock, so the worker asks instead:
# often while changes come, and less often once they have stopped.
_BUSY_POLL = 0.005
_IDLE_POLL = 0.1
_BUSY_FOR = 2
_SETTINGS_POLL = 1
_HEARTBEAT = 10
# A supervisor such as systemd kills after 90 s. What is cut off then is resent by the next run.
_STOPPING = 60


class Supervisor:
    def __init__(self) -> None:
        self.stop = threading.Event()
        self._jobs: dict[tuple[str, int], Job] = {}
        self._finders = {EXPORT: exports.work_finder(), PROCESSING: imports.work_finder()}
        self._tables = [statement(model._base_manager.order_by("pk")) for model in CONFIGURATION]
        self._seen: object = None
        self._next_look = self._next_beat = 0.0

    def serve(self) -> None:
        """Returns once `stop` is set and the jobs have settled what they had under way."""
        try:
            while not self.stop.wait(_BUSY_POLL if self._is_busy() else _IDLE_POLL):
                try:
                    self._tick()
                except Error as error:
                    logger.error("The database failed, and is tried again in a second: %s", error)
                    connection.close()
                    self.stop.wait(1)
        finally:
            for job in self._jobs.values():
                job.end()
            deadline = monotonic() + _STOPPING
            for job in self._jobs.values():
                job.has_ended(wait=max(deadline - monotonic(), 0))

    def _tick(self) -> None:
        now = monotonic()
        if now > self._next_beat:
            Heartbeat.beat(Heartbeat.WORKER)
            self._next_beat = now + _HEARTBEAT
        if now > self._next_look:
            rows = db.database().read(*self._tables)
            if rows != self._seen and self._follow_settings():
                self._seen = rows
            self._next_look = now + _SETTINGS_POLL
        for kind, find_work in self._finders.items():
            idle = {pk: job for (its, pk), job in self._jobs.items() if its == kind and not job.wanted.is_set()}
            for pk in find_work() & idle.keys() if idle else ():
                idle[pk].wanted.set()

    def _is_busy(self) -> bool:
        lately = monotonic() - _BUSY_FOR
        return any(job.wanted.since > lately for (kind, _pk), job in self._jobs.items() if kind == EXPORT)

    def _follow_settings(self) -> bool:
        """Returns False while a job that has to make way is still ending."""
        wanted = dict(planned_jobs())
        settled = True
        for key, job in list(self._jobs.items()):
            if job.stop.is_set() or key not in wanted or wanted[key].settings != job.settings:
                job.end()
                if job.has_ended(wait=_BUSY_POLL):
                    del self._jobs[key]
                else:
                    settled = False
        for key in wanted.keys() - self._jobs.keys():
            self._jobs[key] = Job(*wanted[key])
        return settled
