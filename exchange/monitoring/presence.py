"""A qcluster's heartbeat. django-q2 sends no signal when it stops, so its workers record that as they exit."""

import logging
import multiprocessing
import socket
from multiprocessing.util import Finalize

from django.db import DatabaseError, connections

from exchange.models import Heartbeat

logger = logging.getLogger("exchange.health")

# The value of a django-q2 worker's timer while it is neither busy, nor timed out, nor about to be replaced.
_IDLE = -1


def beat() -> None:
    Heartbeat.beat(Heartbeat.QCLUSTER, _cluster())


def announce() -> None:
    """Call it in each new worker process."""
    if _cluster():
        Finalize(None, _leave, exitpriority=0)
    try:
        beat()
    except DatabaseError:
        logger.exception("The worker's heartbeat was not stored")  # It must start all the same.


def _leave() -> None:
    arguments = getattr(multiprocessing.current_process(), "_args", ())
    if any(getattr(timer, "value", None) == _IDLE for timer in arguments):
        try:
            connections.close_all()
            Heartbeat.stop(Heartbeat.QCLUSTER, _cluster())
        except DatabaseError:
            logger.exception("The end of the qcluster was not stored")


def _cluster() -> str:
    sentinel = multiprocessing.parent_process()
    return f"{socket.gethostname()[:100]} {sentinel.pid}" if sentinel else ""
