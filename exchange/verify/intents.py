"""What the handler would send now. Nothing is sent, and nothing that a hook writes is kept."""

from collections.abc import Container, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from exchange.changes import SourceView
from exchange.chunks import chunks
from exchange.db.scratch import Name, Place
from exchange.db.snapshot import Snapshot
from exchange.errors import ExchangeError, summary
from exchange.models import Bus, Source
from exchange.outgoing.batch import Entry
from exchange.outgoing.dry_run import DryRun
from exchange.outgoing.hooks import source_view
from exchange.verify.digests import digest

#: `run.started_by`, by which a handler can tell a dry run from a run.
STARTED_BY = "verify"
_REFUSAL = "The handler's before_bus refuses to run now. Verify when it lets the bus run."


class Intent(NamedTuple):
    """What a run would do for one object."""

    name: Name
    deleted: bool
    #: False if the handler skips it, or fails with `error`.
    sends: bool
    error: str = ""
    #: None for a null key, and for a deleted object whose key is remembered.
    place: Place | None = None
    #: None for a tombstone.
    digest: bytes | None = None


class Intentions(DryRun):
    def __init__(self, bus: Bus, sources: list[Source]) -> None:
        self.sources = {source.pk: source_view(source) for source in sources}
        # The topic itself says which keys were sent.
        super().__init__(bus, list(self.sources.values()), STARTED_BY, _REFUSAL, assumes_sent=True)
        self.bus = bus
        self._current: SourceView | None = None

    @property
    def left_out(self) -> set[int]:
        return self.sources.keys() - self.chosen.keys()

    def intents(self, names: Iterable[Name], snapshot: Snapshot | None = None) -> Iterator[Intent]:
        """Give one source's names together. Raises Rewritten."""
        for source_id, alike in groupby(names, lambda name: name.source):
            if (source := self.chosen.get(source_id)) is None:
                yield from (Intent(name, deleted=False, sends=False) for name in alike)
                continue
            if source is not self._current:
                self._current = source
                self.begin(source)
            for batch in chunks(alike, source.batch_size):
                for entry in self.encode(source, [name.key for name in batch], snapshot):
                    yield self._intent(Name(source_id, entry.object_key), entry)

    def begin(self, source: SourceView) -> bool:
        _refuse_own_source(self.run.headers)
        return super().begin(source)

    def _intent(self, name: Name, entry: Entry) -> Intent:
        if entry.status:
            return Intent(name, entry.deleted, False, summary(entry.error) if entry.error else "")
        _refuse_own_source(entry.headers or ())
        place = None if entry.key is None else Place(entry.topic, entry.key)
        return Intent(name, entry.deleted, True, "", place, digest(self.bus.value_serde, entry.value, entry.headers))


def _refuse_own_source(headers: Container[str]) -> None:
    if "ce_source" in headers:
        raise ExchangeError(
            "The handler sets the header ce_source, by which verify knows the bus's messages. "
            "Leave that header to the bus."
        )
