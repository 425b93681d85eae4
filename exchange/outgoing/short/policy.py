"""Decides whether a short run is worth a try, and for which sources."""

from collections.abc import Collection, Iterable
from time import monotonic

from django.db import connection

from exchange import tracing
from exchange.db.postgresql.documents import Renderer
from exchange.handlers import RUN_HOOKS, SOURCE_HOOKS, ExportHandler, overrides
from exchange.mapping.document import Document
from exchange.outgoing.encoder import can_render
from exchange.outgoing.history import EarlierRuns
from exchange.outgoing.log.encoder import sendable_layout
from exchange.plugins.changes import SourceView

# Seconds for which a source counts as busy after a change. Only busy sources are read, and only their tables locked.
_BUSY_FOR = 10
# A failed try wastes a round trip, so the pause before the next one doubles, between these bounds in seconds.
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.01, 10


class ShortRunPolicy:
    def __init__(self, *, is_allowed: bool) -> None:
        self._is_allowed = is_allowed and connection.vendor == "postgresql"
        self._busy_until: dict[int, float] = {}
        self._pause = _SHORTEST_PAUSE
        self._next_try = 0.0

    def saw(self, source_ids: Iterable[int]) -> None:
        """Note that a run has found changes of these sources."""
        self._busy_until |= dict.fromkeys(source_ids, monotonic() + _BUSY_FOR)

    def note(self, source_ids: Collection[int], *, has_failed: bool) -> None:
        """Note whose changes a series of short runs has sent, and whether it ended in need of a full run."""
        if source_ids:
            self.saw(source_ids)
            self._pause = _SHORTEST_PAUSE
        if has_failed:
            self._next_try = monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def sources(self, handler: ExportHandler, sources: list[SourceView], past: EarlierRuns) -> list[SourceView]:
        """The sources for a series of short runs, in the order of sending. There are none if a full run is due."""
        now = monotonic()
        if not self._is_allowed or now < self._next_try or _needs_full_runs(handler, past):
            return []
        busy = (source for source in sources if self._busy_until.get(source.pk, 0) > now)
        return [source for source in busy if _suits(source.document)]


def _suits(document: Document) -> bool:
    """Whether the database can write the document's messages without Python."""
    # The keys are stored before the filter is applied. A crash would send tombstones for those outside it.
    if document.filter or not document.key.is_plain:
        return False
    if document.is_log:
        return bool(sendable_layout(document))
    return bool((renderer := document.compiled.get(Renderer)) and renderer.is_able)


def _needs_full_runs(handler: ExportHandler, past: EarlierRuns) -> bool:
    has_hooks = overrides(type(handler), *RUN_HOOKS, *SOURCE_HOOKS)
    has_unfinished = past.has_backfill or past.has_closable_runs or (past.has_log and not handler.bus.sends_changes)
    return bool(has_hooks or has_unfinished or handler.bus.batch_interval or tracing.spans() or not can_render(handler))
