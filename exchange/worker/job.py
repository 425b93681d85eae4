"""One flow's work in a thread of its own, so that a stuck flow delays no other."""

import logging
import threading
from collections.abc import Callable
from time import monotonic

from django.db import connections as django_connections

from exchange.db import connections
from exchange.db.pool import Pool
from exchange.errors import ExchangeError
from exchange.leases.holder import Holder
from exchange.leases.job_context import JobContext

logger = logging.getLogger("exchange.worker")

_LONGEST_PAUSE = 10
# Python cannot end a thread, so each hang leaves one behind. The pause keeps them few.
_LONGEST_PAUSE_AFTER_HANG = 300

Work = Callable[[JobContext], None]


class Job:
    def __init__(self, name: str, settings: object, work: Work, holder: Holder, pool: Pool | None) -> None:
        self.name = name
        #: The flow's settings when the job started. When they change, the supervisor replaces the job.
        self.settings = settings
        self.is_ending = False
        self._work = work
        self._holder = holder
        self._pool = pool
        self._hangs = 0
        self._last_hang = 0.0
        self._starting = threading.Lock()
        self._start(0)

    def end(self) -> None:
        with self._starting:
            self.is_ending = True
            _stop(self.context)

    def has_ended(self, wait: float = 0) -> bool:
        self._thread.join(wait)
        return not self._thread.is_alive()

    def _start(self, pause: float) -> None:
        self.context = context = JobContext(self._holder, lambda error: self._replace(context, error))
        if self.is_ending:
            _stop(context)
        connection = self._pool.connection(context) if self._pool else None
        self._thread = connections.start_thread(self.name, lambda: self._keep_going(context, pause), connection)

    def _replace(self, hung: JobContext, error: ExchangeError) -> None:
        _stop(hung)
        if self._pool:
            self._pool.write_off(hung)
        is_recent = monotonic() < self._last_hang + 10 * _LONGEST_PAUSE_AFTER_HANG
        self._hangs, self._last_hang = self._hangs + 1 if is_recent else 1, monotonic()
        pause = min(2 ** (self._hangs - 1), _LONGEST_PAUSE_AFTER_HANG)
        logger.error("%s: %s Starting again in %g s.", self.name, error, pause)
        with self._starting:
            self._start(pause)

    def _keep_going(self, context: JobContext, pause: float) -> None:
        while not context.stop.wait(pause):
            started = monotonic()
            try:
                self._work(context)
            except BaseException as error:  # A handler may call sys.exit().
                pause = 1 if monotonic() - started > _LONGEST_PAUSE else min(max(pause * 2, 1), _LONGEST_PAUSE)
                expected = isinstance(error, ExchangeError)
                logger.error("%s: %s Starting again in %g s.", self.name, error, pause, exc_info=not expected)
            finally:
                django_connections.close_all()


def _stop(context: JobContext) -> None:
    context.stop.set()
    context.wanted.set()
