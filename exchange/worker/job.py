"""One flow's work in a thread of its own, so that a stuck flow delays no other."""

import logging
import math
import threading
from collections.abc import Callable
from time import monotonic

from django.db import connections

from exchange.errors import ExchangeError

logger = logging.getLogger("exchange.worker")

_LONGEST_PAUSE = 10

#: Takes the events `wanted` and `stop`.
Work = Callable[[threading.Event, threading.Event], None]


class Wanted(threading.Event):
    """Remembers when it was last set."""

    since = -math.inf

    def set(self) -> None:
        self.since = monotonic()
        super().set()


class Job:
    def __init__(self, name: str, settings: object, work: Work) -> None:
        self.name = name
        #: What the flow's rows held at the start. When they change, the job makes way for a new one.
        self.settings = settings
        self.stop = threading.Event()
        self.wanted = Wanted()
        self._work = work
        self._thread = threading.Thread(target=self._keep_going, name=name, daemon=True)
        self._thread.start()

    def end(self) -> None:
        self.stop.set()
        self.wanted.set()

    def has_ended(self, wait: float = 0) -> bool:
        self._thread.join(wait)
        return not self._thread.is_alive()

    def _keep_going(self) -> None:
        pause = 0.5
        while not self.stop.is_set():
            started = monotonic()
            try:
                self._work(self.wanted, self.stop)
            except BaseException as error:  # A handler may call sys.exit().
                pause = 1 if monotonic() - started > _LONGEST_PAUSE else min(pause * 2, _LONGEST_PAUSE)
                expected = isinstance(error, ExchangeError)
                logger.error("%s: %s Starting again in %g s.", self.name, error, pause, exc_info=not expected)
            finally:
                connections.close_all()
            self.stop.wait(pause)
