"""One run: takes a snapshot, and sends what had changed by then, source by source and then the events."""

from contextlib import closing
from typing import Any

from django.utils.translation import gettext_noop

from exchange import db
from exchange.db.compiled import Frequent
from exchange.db.outbox import Events, Position
from exchange.db.snapshot import Snapshot
from exchange.errors import ExchangeError
from exchange.handlers import BATCH_HOOKS, ExportHandler, overrides
from exchange.leases.lease import Lease
from exchange.outgoing import helpers
from exchange.outgoing.config import Config
from exchange.outgoing.encoder import is_built_in
from exchange.outgoing.events import EventFeed
from exchange.outgoing.feed import LARGE, QueueFeed, SpooledFeed
from exchange.outgoing.hooks import call_hook, chosen_sources, source_view
from exchange.outgoing.log.feed import LogFeed
from exchange.outgoing.log.pipeline import LogPipeline
from exchange.outgoing.pipeline import Pipeline
from exchange.outgoing.sender import Sender
from exchange.plugins.changes import RunView, SourceView


class Reconfigured(Exception):
    """The settings in the snapshot differ from those that the run started with, so it must start again."""


class Pending:
    """The work that waits in a snapshot. It is read in one round trip, which also fixes the snapshot."""

    def __init__(self, config: Config, snapshot: Snapshot, after: Position | None, *, has_log: bool) -> None:
        outbox, source_ids = db.outbox(), config.source_ids
        logging = source_ids if has_log else []
        #: While a bus sends state, its position advances regardless of the log, so the log is read from its start.
        self.log_position = after if config.bus.sends_changes else None
        position, events, *rest = snapshot.query(
            outbox.position(),
            outbox.events(config.bus.pk, after),
            *(outbox.page(pk, after) for pk in source_ids),
            *(db.log().first_page(pk, self.log_position) for pk in logging),
            *outbox.version(config.bus.pk),
            *((Frequent(sql), parameters) for sql, parameters in config.tables.statements),
        )
        answers = iter(rest)
        #: The first page of the queue and of the change log, by source id. Sources with nothing waiting are left out.
        self.first_pages = {pk: page for pk, page in zip(source_ids, answers, strict=False) if page}
        self.first_changes = {pk: page for pk, page in zip(logging, answers, strict=False) if page}
        versions, own = list(answers), len(config.version)
        if versions[:own] != config.version or not config.tables.match(versions[own:]):
            raise Reconfigured
        self._position = Position(*position[0]) if position else None
        self.events = Events(*events[0])
        self.events_left = bool(self.events.total)
        self.source_ids = self.first_pages.keys() | self.first_changes.keys()
        for pk in config.broken.keys() & self.source_ids:
            raise ExchangeError(config.broken[pk])

    def __bool__(self) -> bool:
        return bool(self.source_ids or self.events.due)

    @property
    def position(self) -> Position | None:
        """Where the next run can start, once this one has sent every change."""
        return self._position and self._position._replace(events_left=self.events_left)


def choose_sources(config: Config, lease: Lease, handler: ExportHandler) -> list[SourceView]:
    handler._sources = [source_view(source, document) for source, document in config.sources]
    return chosen_sources(call_hook(lease, handler, "sources"))


class Run:
    def __init__(self, pipeline: Pipeline, handler: ExportHandler, snapshot: Snapshot, view: RunView) -> None:
        self._pipeline = pipeline
        self._handler = handler
        self._snapshot = snapshot
        self._view = view

    def send(self, sources: list[SourceView], pending: Pending) -> bool:
        """Send what is pending. Returns False if the handler skipped a source. Raises Rewritten and GaveWay."""
        left = set(pending.source_ids)
        changed = [source for source in sources if source.pk in left]
        for source in changed:
            source.headers = self._view.headers | source.headers
            if self._send_source(source, pending, is_last=source is changed[-1] and not pending.events.due):
                left.discard(source.pk)
        if pending.events.due:
            pending.events_left = not EventFeed(self._pipeline, self._snapshot).send(pending.events)
        return not left

    def _send_source(self, source: SourceView, pending: Pending, *, is_last: bool) -> bool:
        """Returns once Kafka has acknowledged everything, so sources never overlap. False if the handler skipped it."""
        lease, log, handler, label = self._pipeline.lease, self._pipeline.log, self._handler, source.model._meta.label
        if call_hook(lease, handler, "before_source", source) is False:
            log.log(gettext_noop("%(model)s: skipped by the handler") % {"model": label})
            return False
        count, first_page = 0, pending.first_pages.get(source.pk)
        # The log goes first, because the rows in the snapshot are the result of its changes.
        if source.pk in pending.first_changes:
            count += self._send_log(source, pending, is_last=is_last and not first_page)
        if first_page:
            count += self._send_queue(source, first_page, is_last=is_last)
        call_hook(lease, handler, "after_source", source)
        log.log(gettext_noop("%(model)s: ended, %(count)s done") % {"model": label, "count": count})
        return True

    def _send_log(self, source: SourceView, pending: Pending, *, is_last: bool) -> int:
        pipeline, handler, snapshot = LogPipeline(**vars(self._pipeline)), self._handler, self._snapshot
        pipeline.producers.get(pipeline.bus, ordered=True)  # The producer connects while the feed fills.
        with closing(LogFeed(source, may_join=not overrides(type(handler), *BATCH_HOOKS))) as feed:
            feed.fill(snapshot, pipeline.lease, pending.first_changes[source.pk], pending.log_position)
            self._announce(feed)
            sender = Sender(pipeline, feed, handler, snapshot)
            if feed.objects >= LARGE and is_built_in(type(handler)) and snapshot.export():
                sender.overlap()
            else:
                sender.send(1, is_last=is_last)
        return feed.objects

    def _send_queue(self, source: SourceView, first_page: list[Any], *, is_last: bool) -> int:
        may_join = not (overrides(type(self._handler), *BATCH_HOOKS) or self._handler.bus.helpers)
        self._pipeline.producers.get(self._pipeline.bus)  # The producer connects while the feed fills.
        with closing(QueueFeed(source, may_join=may_join)) as feed:
            feed.fill(self._snapshot, self._pipeline.lease, first_page)
            self._announce(feed)
            self._send_feed(feed, is_last=is_last)
        return feed.objects

    def _announce(self, feed: SpooledFeed) -> None:
        text = gettext_noop("%(model)s: started, %(count)s to send")
        self._pipeline.log.log(text % {"model": feed.source.model._meta.label, "count": feed.objects})
        self._pipeline.log.select(feed.objects)

    def _send_feed(self, feed: QueueFeed, *, is_last: bool) -> None:
        pipeline, handler, snapshot, bus = self._pipeline, self._handler, self._snapshot, self._pipeline.bus
        threads = min(bus.threads, feed.left)
        if (
            bus.helpers
            and feed.left >= helpers.FEWEST_BATCHES
            and (name := snapshot.export())
            and helpers.can_share(pipeline, handler)
        ):
            with helpers.shared(pipeline, feed, handler, name) as shared:
                Sender(pipeline, shared, handler, snapshot).send(threads)
        elif bus.threads == 1 and feed.objects >= LARGE and is_built_in(type(handler)) and snapshot.export():
            Sender(pipeline, feed, handler, snapshot).overlap()  # There are no hooks that could notice the threads.
        else:
            Sender(pipeline, feed, handler, snapshot).send(threads, in_order=bus.has_own_keys(), is_last=is_last)
