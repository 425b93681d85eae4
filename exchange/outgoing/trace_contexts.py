"""The OpenTelemetry contexts that writers left in the queue and the log. They are read only while tracing is on.

A row usually has one context for all of its keys. A row that a run has put back into the queue has a JSON object
instead, with a list of contexts for each key.
"""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from contextlib import closing
from itertools import islice

import orjson

from exchange import db
from exchange.db.outbox import QueuedKeys, json
from exchange.db.snapshot import Snapshot
from exchange.models import LoggedChange, QueueRow

#: Limits for one source in one run. Beyond them, messages are sent without their writers' traces.
_OBJECTS, _INDIRECT_ROWS, _OBJECTS_PER_ROW = 50_000, 200, 1000
#: How many of an object's latest writers are kept.
_WRITERS = 32


class QueueContexts:
    """Collects the trace contexts of each queued object's writers, oldest first."""

    def __init__(self) -> None:
        self._writers: dict[str, list[str]] = {}
        self._indirect_rows = 0

    def read(
        self, snapshot: Snapshot, page: list[QueuedKeys], resolve: Callable[[str, list[str]], Generator[str]]
    ) -> None:
        """Collect the contexts of a page of queue rows.

        `resolve` gives the objects that a `via` and its keys stand for.
        """
        stored = _stored(snapshot, QueueRow._meta.db_table, [row.id for row in page])
        for row in page:
            if not (text := stored.get(row.id)):
                continue
            keys = [key for key in orjson.loads(row.keys) if key is not None]
            if text.startswith("{"):
                for key, contexts in _unpacked(text).items():
                    self._add([key], contexts)
            elif not row.via:
                self._add(keys, [text])
            elif self._indirect_rows < _INDIRECT_ROWS:
                # Resolve this row alone: the feed resolves a page's rows together, and loses which row led to which
                # object.
                self._indirect_rows += 1
                with closing(resolve(row.via, keys)) as found:
                    self._add(islice(found, _OBJECTS_PER_ROW), [text])

    def of(self, keys: list[str]) -> dict[str, list[str]]:
        return {key: self._writers[key] for key in keys if key in self._writers} if self._writers else {}

    def _add(self, keys: Iterable[str], contexts: list[str]) -> None:
        for key in keys:
            if key in self._writers or len(self._writers) < _OBJECTS:
                earlier = (one for one in self._writers.get(key, ()) if one not in contexts)
                self._writers[key] = [*earlier, *contexts][-_WRITERS:]


def of_changes(snapshot: Snapshot, ids: Sequence[str]) -> dict[str, list[str]]:
    return {one: [text] for one, text in _stored(snapshot, LoggedChange._meta.db_table, ids).items()}


def packed(writers: Mapping[str, list[str]] | None, keys: list[str]) -> str:
    """The `trace_context` column for a queue row that is put back with these keys."""
    return json({key: writers[key] for key in keys if key in writers}) if writers else ""


def _unpacked(text: str) -> dict[str, list[str]]:
    """The reverse of `packed`. A client that sets its context in SQL may have stored any text, which is ignored."""
    try:
        return {key: list(map(str, contexts)) for key, contexts in orjson.loads(text).items()}
    except (ValueError, TypeError):
        return {}


def _stored(snapshot: Snapshot, table: str, ids: Sequence[str]) -> dict[str, str]:
    given = {one.replace("-", ""): one for one in ids}  # SQLite returns ids without hyphens.
    [rows] = snapshot.query(db.outbox().trace_contexts(table, ids))
    return {given[one.replace("-", "")]: text for one, text in rows}
