"""Shares a source's batches with helpers, which are tasks in django-q2's workers.

The run sends batches too, and takes back any that a helper leaves unsent, so it never depends on a helper.
"""

import logging
import pickle
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from django.db.models import QuerySet
from django.utils.translation import gettext_noop
from more_itertools import chunked

from exchange import db
from exchange.db import connections
from exchange.db.compiled import Statement
from exchange.errors import Cancelled
from exchange.flows.schedules import queue_task
from exchange.handlers import ExportHandler
from exchange.leases.holder import Holder, Role, live_leases
from exchange.leases.lease import Lease
from exchange.models import Bus, ExportRun, Heartbeat, SharedBatch
from exchange.outgoing import history, recovery
from exchange.outgoing.batch import KeyBatch
from exchange.outgoing.feed import QueueFeed
from exchange.outgoing.headers import CloudEvents, ce_source
from exchange.outgoing.hooks import new_handler, source_view
from exchange.outgoing.pipeline import Pipeline
from exchange.outgoing.producers import ProducerCache
from exchange.outgoing.run_log import RunLog
from exchange.outgoing.sender import Sender
from exchange.plugins.changes import SourceView

#: With fewer batches, the run would be done before a helper arrived.
FEWEST_BATCHES = 4
_POLL = 0.05
_INVITATIONS_PER_SLOT = 20
# Deliberately out of step with django-q2, which polls for tasks five times a second.
_INVITATION_PAUSE = 0.27


class SharedFeed:
    """A feed of the batches in the SharedBatch table, from which the run and its helpers take."""

    is_exhausted = has_unique_keys = False

    def __init__(self, pipeline: Pipeline, source: SourceView, *, to_the_end: bool) -> None:
        self.source = source
        self.rows = _shared(pipeline.bus.pk, pipeline.cloud_events.sequence, source.pk)
        self._pipeline = pipeline
        #: Whether to wait for the batches that helpers hold, in case they die.
        self._to_the_end = to_the_end
        self._taken = threading.local()

    def take(self) -> KeyBatch | None:
        lease = self._pipeline.lease
        while True:
            with lease.transaction():
                if row := self.rows.filter(taken_by=None).order_by("pk").select_for_update(skip_locked=True).first():
                    self.rows.filter(pk=row.pk).update(taken_by=lease.pk)
                    self._taken.pk = row.pk
                    return KeyBatch.loads(row.batch)
                holders = set(self.rows.exclude(taken_by=lease.pk).values_list("taken_by", flat=True))
            if not (self._to_the_end and holders):
                return None
            self._pipeline.check_stop()
            gone = holders - {None, *live_leases(Role.HELPER, self._pipeline.bus.pk).values()}
            with lease.transaction():
                self.rows.filter(taken_by__in=gone).update(taken_by=None)
            connections.release()
            time.sleep(_POLL)

    def progress(self, rest: KeyBatch) -> list[Statement]:
        """What a helper fails to send stays shared. The run then tries it itself, and so learns of the error."""
        if rest.rows:
            return [db.outbox().change_shared_batch(self._taken.pk, rest.dumps().decode())]
        return [db.outbox().drop(SharedBatch._meta.db_table, [self._taken.pk])]


def can_share(pipeline: Pipeline, handler: ExportHandler) -> bool:
    if obstacle := _obstacle(handler):
        text = gettext_noop("The run stays in one process: %(obstacle)s.")
        pipeline.log.log(text % {"obstacle": obstacle}, logging.WARNING)
    return not obstacle


@contextmanager
def shared(pipeline: Pipeline, feed: QueueFeed, handler: ExportHandler, snapshot_name: str) -> Iterator[SharedFeed]:
    """Offer the feed's batches to helpers.

    The block ends only when no helper is sending any more, so that the next source cannot overtake this one.
    """
    bus, source, sequence = pipeline.bus, feed.source, pipeline.cloud_events.sequence
    for batches in chunked(iter(feed.take, None), 100):
        with pipeline.lease.transaction():
            rows = ((bus.pk, sequence, source.pk, batch.dumps().decode()) for batch in batches)
            db.database().insert(SharedBatch, ("bus", "sequence", "source_id", "batch"), rows)
    invitation = {
        "run": pipeline.log.record.pk,
        "sequence": sequence,
        "snapshot": snapshot_name,
        "context": handler.context,
        "settings": bus.fingerprint(),
        "source": source.pk,
        "view": {"order": source.order, "batch_size": source.batch_size, "headers": source.headers},
    }
    ended = threading.Event()
    inviting = connections.start_thread("exchange-invitations", lambda: _invite(bus, invitation, ended))
    try:
        yield SharedFeed(pipeline, source, to_the_end=True)
    finally:
        ended.set()
        connections.release()
        inviting.join()
        db.database().reconnect_if_broken()
        _end_sharing(pipeline, _shared(bus.pk, sequence, source.pk))


def help_run(invitation: dict[str, Any]) -> None:
    """A helper's work: send shared batches until none is left to take."""
    record = ExportRun.objects.filter(pk=invitation["run"], status=ExportRun.Status.RUNNING).first()
    if record is None or not _shared(record.bus_id, invitation["sequence"], invitation["source"]).exists():
        return
    bus = Bus.objects.select_related("cluster", "handler").get(pk=record.bus_id)
    log = RunLog(bus, record)
    log.is_open = True
    try:
        # If the bus was edited since the run began, we would send some batches to another topic or in another format.
        if bus.fingerprint() == invitation["settings"]:
            with Holder() as holder, holder.lease(Role.HELPER, bus, slots=bus.helpers) as lease:
                if lease:
                    _help(bus, lease, log, invitation)
    except Cancelled:
        pass
    except Exception:
        log.logger.exception("A helper of run %s gave up, and the run goes on without it", record)


def _help(bus: Bus, lease: Lease, log: RunLog, invitation: dict[str, Any]) -> None:
    source = source_view(bus.sources.get(pk=invitation["source"]))
    vars(source).update(invitation["view"])
    cloud_events = CloudEvents(bus, ce_source(bus), invitation["sequence"])
    with closing(ProducerCache()) as producers:
        pipeline = Pipeline(bus, lease, log, history.of_helper(bus), cloud_events, producers, threading.Event())
        snapshot = db.database().join_snapshot(invitation["snapshot"], lease.pk)
        feed = SharedFeed(pipeline, source, to_the_end=False)
        Sender(pipeline, feed, new_handler(bus, invitation["context"]), snapshot).send(bus.threads)


def _obstacle(handler: ExportHandler) -> str:
    if handler.bus.has_own_keys():
        return gettext_noop("the handler has its own keys or topics, whose tombstones need one producer")
    if not Heartbeat.alive(Heartbeat.QCLUSTER):
        return gettext_noop("no qcluster is running")
    try:
        pickle.dumps(handler.context)
    except Exception as error:
        return gettext_noop("the handler's context cannot be pickled (%(cause)s)") % {"cause": error}
    return ""


def _invite(bus: Bus, invitation: dict[str, Any], ended: threading.Event) -> None:
    """Queue helper tasks one at a time until all slots are taken.

    If they were queued together, the first qcluster to poll would take them all, even if it is busy.
    """
    left = _INVITATIONS_PER_SLOT * bus.helpers
    while left and not ended.is_set():
        if len(live_leases(Role.HELPER, bus.pk)) < bus.helpers:
            queue_task("exchange.tasks.help_run", invitation)
            left -= 1
        connections.release()
        ended.wait(_INVITATION_PAUSE)


def _end_sharing(pipeline: Pipeline, rows: QuerySet[SharedBatch]) -> None:
    """End the sharing. Helpers get time to commit their batches, and any that takes longer loses its lease."""
    bus, deadline = pipeline.bus, time.monotonic() + 2 * pipeline.bus.timeout
    if not pipeline.lease.is_held():
        return  # The lease's next holder dismisses them, and may have helpers of its own by now.
    with db.database().transaction():
        rows.filter(taken_by=None).delete()
    while time.monotonic() < deadline and live_leases(Role.HELPER, bus.pk):
        connections.release()
        time.sleep(_POLL)
    recovery.dismiss_helpers(bus.pk)
    with db.database().transaction():
        recovery.start_deadlines(bus, [pipeline.log.record.pk])


def _shared(bus_id: int, sequence: int, source_id: int) -> QuerySet[SharedBatch]:
    return SharedBatch.objects.filter(bus_id=bus_id, sequence=sequence, source_id=source_id)
