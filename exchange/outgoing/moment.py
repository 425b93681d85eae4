"""Sends one moment of the database: source by source, each over the bus's threads."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from django.db import connections

from exchange import db, serdes
from exchange.changes import SourceView
from exchange.handlers import BATCH_HOOKS, ExportHandler, overrides
from exchange.kafka.producer import Producer
from exchange.outgoing.backlog import LARGE, Backlog
from exchange.outgoing.batch import BatchExport
from exchange.outgoing.composer import Composer
from exchange.outgoing.hashes import Hashes
from exchange.outgoing.headers import cloud_event_headers
from exchange.outgoing.hooks import call_hook, new_handler
from exchange.outgoing.ledger import Ledger
from exchange.outgoing.link import Link
from exchange.outgoing.parcels import can_spread, spread
from exchange.outgoing.portion import Supply
from exchange.outgoing.setup import Setup
from exchange.outgoing.streak import Streak

_STAGES = 3


class Moment:
    def __init__(
        self,
        setup: Setup,
        ledger: Ledger,
        handler: ExportHandler,
        snapshot: str | None,
        link: Link,
        *,
        doubts_remain: bool,
        sequence: int = 0,
    ) -> None:
        self.ledger = ledger
        self.bus = ledger.bus
        self.handler = handler
        self.snapshot = snapshot
        self._link = link
        self._overlapping = False
        self.doubts_remain = doubts_remain
        self.sequence = sequence or db.database().next_sequence(self.bus.pk)
        self.ce_source = setup.ce_source
        self.hashes = Hashes(self.bus, any_stored=setup.may_have_hashes)
        self.streak = Streak(self.bus) if self.bus.sets_aside else None
        self.addressing = threading.Lock()

    def producer(self) -> Producer:
        return self._link.producer(self.bus, overlapping=self._overlapping)

    def cloud_event_headers(self, source: SourceView) -> dict[str, Any]:
        content_type = serdes.registry.get(self.bus.value_serde).content_type
        headers = cloud_event_headers(self.ce_source, source.model._meta.label_lower, content_type)
        return headers | {"ce_sequence": b"%020d" % self.sequence}

    def send_source(self, source: SourceView) -> bool:
        """Returns when everything is acknowledged, which makes `order` a barrier. False if it was passed over."""
        label = source.model._meta.label
        if call_hook(self.handler, "before_source", source) is False:
            self.ledger.log(f"{label}: passed over by the handler")
            return False
        with Backlog(source, self.snapshot) as backlog:
            self.ledger.log(f"{label}: started, {backlog.objects} to send")
            self.ledger.select(backlog.objects)
            self._send_backlog(source, backlog)
        call_hook(self.handler, "after_source", source)
        self.ledger.log(f"{label}: ended, {backlog.objects} done")
        return True

    def send_supply(self, source: SourceView, supply: Supply, threads: int) -> None:
        if threads > 1 and db.database().allows_threads():
            self._send_in_threads(source, supply, threads)
        else:
            self._send(self.handler, source, supply, threading.Event())

    def _send_backlog(self, source: SourceView, backlog: Backlog) -> None:
        threads = min(self.bus.threads, backlog.batches)
        backlog.may_join = not overrides(type(self.handler), *BATCH_HOOKS)
        if can_spread(self, backlog):
            with spread(self, source, backlog) as parcels:
                self.send_supply(source, parcels, threads)
            return
        if self.snapshot and backlog.objects >= LARGE and Composer(self.handler).is_built_in:
            # No hook can tell which thread it is in, so reading, sending and settling overlap.
            backlog.in_order, threads = threads == 1, max(threads, _STAGES)
            self._overlapping = True
        self.send_supply(source, backlog, threads)

    def _send(self, handler: ExportHandler, source: SourceView, supply: Supply, stop: threading.Event) -> None:
        composer = Composer(handler)
        with closing(supply.portions(stop)) as portions:
            for portion in portions:
                try:
                    BatchExport(self, composer, source, portion).send()
                finally:
                    portion.end_turn()

    def _send_in_threads(self, source: SourceView, supply: Supply, threads: int) -> None:
        stop = threading.Event()
        errors: list[BaseException] = []

        def work() -> None:
            try:
                self._send(new_handler(self.bus, self.handler.context), source, supply, stop)
            except BaseException as error:
                errors.append(error)
                stop.set()
            finally:
                connections.close_all()

        with ThreadPoolExecutor(threads, f"exchange-{self.bus.name}") as pool:
            try:
                for future in [pool.submit(work) for _ in range(threads)]:
                    future.result()
            finally:
                stop.set()  # Interrupted: the threads settle the batches that they have, and end.
        if errors:
            raise errors[0]
