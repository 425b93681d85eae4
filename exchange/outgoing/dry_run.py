"""A run that sends nothing, for verify and the preview."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Self

from django.db import transaction

from exchange import db
from exchange.db.snapshot import Snapshot
from exchange.errors import ExchangeError
from exchange.formats.schemas.registry import Registry
from exchange.handlers import overrides
from exchange.models import Bus
from exchange.outgoing.batch import Entry
from exchange.outgoing.encoder import Encoder
from exchange.outgoing.hooks import chosen_sources, new_handler
from exchange.plugins.changes import RunView, SourceView


@contextmanager
def undone() -> Iterator[None]:
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


class DryRun:
    """Encodes objects as a run would.

    It also calls the hooks around a run, such as `before_bus`, since the per-object hooks may need what those leave in
    `context` and the headers. Each such call runs inside `scope`. If `before_bus` returns False, entering raises
    ExchangeError with the text `refusal`.
    """

    def __init__(
        self,
        bus: Bus,
        sources: list[SourceView],
        started_by: str,
        refusal: str,
        scope: Callable[[], AbstractContextManager[Any]] = undone,
        *,
        assumes_sent: bool = False,
        registry: Registry | None = None,
    ) -> None:
        self.run = RunView(started_by)
        self._refusal = refusal
        self._scope = scope
        self._handler = new_handler(bus, {})
        self._handler._sources = sources
        #: The sources that the handler's `sources()` returned, by id. Filled on entering.
        self.chosen: dict[int, SourceView] = {}
        self._encoder = Encoder(self._handler, assumes_sent=assumes_sent, registry=registry)

    def __enter__(self) -> Self:
        try:
            with self._scope() if overrides(type(self._handler), "sources") else nullcontext():
                self.chosen = {source.pk: source for source in chosen_sources(self._handler.sources())}
            if self._call("before_bus", self.run) is False:
                raise ExchangeError(self._refusal)
        except Exception as error:
            self._call("after_bus", self.run, error)
            raise
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        self._call("after_bus", self.run, error)

    def begin(self, source: SourceView) -> bool:
        """Call `before_source`. Returns False if a run would skip this source."""
        source.headers = self.run.headers | source.headers
        return self._call("before_source", source) is not False

    def encode(self, source: SourceView, keys: list[str], snapshot: Snapshot | None = None) -> Iterator[Entry]:
        """Yield an entry for each key. Without a snapshot, objects are read as they are now. Raises Rewritten."""
        while keys:
            entries = self._encoder.encode(source, keys, snapshot or db.database().join_snapshot())
            keys = keys[len(entries) :]
            yield from entries

    def _call(self, hook: str, *arguments: Any) -> Any:
        if not overrides(type(self._handler), hook):
            return None
        with self._scope():
            return getattr(self._handler, hook)(*arguments)
