"""What the handler would send now. Nothing is sent, and nothing that a hook writes is kept."""

from collections.abc import Container, Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

from django.db.models import Q
from django.utils.translation import gettext_noop
from more_itertools import chunked

from exchange import db
from exchange.db.scratch import Destination, ObjectName
from exchange.db.snapshot import Snapshot
from exchange.errors import ExchangeError, summary
from exchange.kafka.registry import read_only
from exchange.models import Bus, LoggedChange, Source
from exchange.outgoing.batch import Entry
from exchange.outgoing.dry_run import DryRun
from exchange.outgoing.hooks import source_view
from exchange.outgoing.log.encoder import LogEncoder, with_canonical_keys
from exchange.plugins.changes import SourceView
from exchange.verify.rows import RowDigests

#: `run.started_by`, by which a handler can tell a dry run from a run.
STARTED_BY = "verify"
_REFUSAL = gettext_noop("The handler's before_bus refuses to run now. Verify when it lets the bus run.")


class Intent(NamedTuple):
    """What a run would do for one object."""

    name: ObjectName
    deleted: bool
    #: False if the handler skips it, or fails with `error`.
    sends: bool
    error: str = ""
    #: None for a null key, and for a deleted object whose key is remembered.
    destination: Destination | None = None
    #: None for a tombstone.
    digest: bytes | None = None


class Intentions(DryRun):
    """A dry run of the handler that gives the Intent of each object."""

    def __init__(self, bus: Bus, sources: list[Source], rows: RowDigests) -> None:
        self.sources = {source.pk: source_view(source) for source in sources}
        self._registry = read_only(bus.cluster, rows.drafts)
        # The topic itself says which keys were sent.
        super().__init__(
            bus, list(self.sources.values()), STARTED_BY, _REFUSAL, assumes_sent=True, registry=self._registry
        )
        self.bus = bus
        self._rows = rows
        self._current: SourceView | None = None

    @property
    def left_out(self) -> set[int]:
        return self.sources.keys() - self.chosen.keys()

    def intents(self, names: Iterable[ObjectName], snapshot: Snapshot | None = None) -> Iterator[Intent]:
        """Each object's Intent. `names` must be grouped by source. Raises Rewritten."""
        for source_id, alike in groupby(names, lambda name: name.source):
            if (source := self.chosen.get(source_id)) is None:
                yield from (Intent(name, deleted=False, sends=False) for name in alike)
                continue
            self._turn_to(source)
            for batch in chunked(alike, source.batch_size):
                for entry in self.encode(source, [name.key for name in batch], snapshot):
                    yield self._intent(ObjectName(source_id, entry.object_key), entry)

    def logged_destinations(self, snapshot: Snapshot) -> Iterator[Destination | None]:
        """The destination of each change that waits in the log, or None where the handler fails."""
        encoder = LogEncoder(self._handler, registry=self._registry)
        for source in self.chosen.values():
            self._turn_to(source)
            changes, after = LoggedChange.objects.filter(source_id=source.pk).order_by("pk"), Q()
            while True:
                with snapshot.reading():
                    ids = list(changes.filter(after).values_list("pk", flat=True)[: source.batch_size])
                if not ids:
                    break
                after = Q(pk__gt=ids[-1])
                logged = with_canonical_keys(source, db.log().read(snapshot, list(map(str, ids))))
                for entry in encoder.encode_changes(source, logged, snapshot) if logged.ids else ():
                    if entry.error or entry.key is not None:
                        yield None if entry.key is None else Destination(entry.topic, entry.key)

    def _turn_to(self, source: SourceView) -> None:
        if source is not self._current:
            self._current = source
            self.begin(source)

    def begin(self, source: SourceView) -> bool:
        _refuse_own_source(self.run.headers)
        return super().begin(source)

    def _intent(self, name: ObjectName, entry: Entry) -> Intent:
        if entry.status:
            return Intent(name, entry.deleted, False, summary(entry.error) if entry.error else "")
        _refuse_own_source(entry.headers or ())
        destination = None if entry.key is None else Destination(entry.topic, entry.key)
        if not entry.deleted:
            self._rows.require_comparable(entry.value)
        return Intent(
            name, entry.deleted, True, "", destination, self._rows.digest(entry.topic, entry.value, entry.headers)
        )


def _refuse_own_source(headers: Container[str]) -> None:
    if "ce_source" in headers:
        raise ExchangeError(
            gettext_noop(
                "The handler sets the header ce_source, by which verify knows the bus's messages. Leave that "
                "header to the bus."
            )
        )
