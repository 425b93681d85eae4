"""Turns keys into messages: reads the objects in the snapshot, and calls the handler."""

from collections.abc import Callable, Sequence, Set
from contextlib import nullcontext, suppress
from functools import partial
from itertools import chain
from typing import Any

from django.db import connection, transaction
from django.utils.translation import gettext_noop

from exchange import db
from exchange.capture import matches
from exchange.db import routing
from exchange.db.change_log import ChangeLog
from exchange.db.snapshot import Snapshot
from exchange.errors import MessageError, SchemaError, details
from exchange.formats import envelope, json_nulls, jsontext, kinds
from exchange.formats.encoding import encode_headers
from exchange.formats.schemas.registry import Registry
from exchange.handlers import BATCH_HOOKS, OBJECT_HOOKS, ExportHandler, overrides
from exchange.mapping.document import Document
from exchange.mapping.keys import MAX_KEY_BYTES
from exchange.mapping.topics import with_suffix
from exchange.outgoing import reading
from exchange.outgoing.batch import NOT_MATCHING, Entry, MessageStatus
from exchange.outgoing.concealing import concealed, concealing
from exchange.outgoing.prefetching import prefetch
from exchange.outgoing.serializing import Serializer
from exchange.plugins import changes
from exchange.plugins.changes import Change, SourceView


class Encoder:
    """Sends nothing and stores nothing, so runs, verify and the preview all get the same messages."""

    def __init__(
        self,
        handler: ExportHandler,
        *,
        stops_at_failure: bool = False,
        assumes_sent: bool = False,
        progress: Callable[[], None] = lambda: None,
        registry: Registry | None = None,
    ) -> None:
        """With `assumes_sent`, an object outside the filter gets a tombstone even if it never matched the filter."""
        self._assumes_sent = assumes_sent
        self.handler = handler
        self.bus = bus = handler.bus
        self._stops_at_failure = stops_at_failure
        self._progress = progress
        self._serializer = Serializer(handler, registry)
        self._has_own_keys = bus.has_own_keys()
        self._can_render = can_render(handler)

    def encode(self, source: SourceView, keys: list[str], snapshot: Snapshot, *, is_last: bool = False) -> list[Entry]:
        """Return entries for the first keys: as many as fit in memory, and at least one. Raises Rewritten.

        If the handler builds its own keys, a deleted object's entry has no topic and key yet: `SentKeys` adds them.
        """
        if not keys:
            return []
        self._prepare(source, in_envelope=source.document.is_log)
        with routing.primary_only(), snapshot.reading(is_last=is_last):
            rendered = reading.render(source.document, keys) if self._can_render else None
            if rendered is not None and source.document.is_log:
                self._wrap(source.document, rendered)
            entries = self._through_hooks(source, keys) if rendered is None else []
            # A rewritten table looks empty. So if every row was found and no other table was read, no check is needed.
            is_whole = rendered is not None and len(rendered.found) + len(rendered.deferred) == len(keys)
            unmatched = set[str]() if rendered is None or is_whole else self._unmatched(source, keys, rendered)
            if source.document.reads_other_tables or not is_whole:
                snapshot.check()
        return entries if rendered is None else self.of_rendered(source, keys, rendered, unmatched)

    def of_rendered(
        self, source: SourceView, keys: list[str], read: reading.Read[bytes], unmatched: Set[str] = frozenset()
    ) -> list[Entry]:
        """Build the entries for documents that the database has rendered."""
        entries = self._rendered(source, keys, read, unmatched)
        for entry in entries if read.json_nulls else ():
            note_json_nulls(entry, read.json_nulls.get(entry.object_key))
        self._rewrite(source, entries, read.json_nulls)
        return entries

    def _prepare(self, source: SourceView, *, in_envelope: bool) -> None:
        if self._serializer.has_schemas and not self._has_own_keys:
            with suppress(MessageError):  # Each object then fails with this error on its own.
                self._serializer.prepare(source, self._default_topic(source), in_envelope=in_envelope)

    def _default_topic(self, source: SourceView) -> str:
        # Not `change_of`: it would fail to parse the empty key, and the exception's reference cycle would keep the
        # whole batch in memory.
        return self._topic(Change(source, None, [], {}, ""))

    def _rewrite(self, source: SourceView, entries: list[Entry], nulls: dict[str, list[json_nulls.Path]]) -> None:
        """Convert values from the database's JSON to the bus's format, if that format has a schema."""
        topic = next((entry.topic for entry in entries if entry.value), None)
        if not (topic and (writer := self._serializer.from_json(source, topic, in_envelope=source.document.is_log))):
            return
        rewrite = writer.rewrite
        for entry in entries:
            try:
                if entry.value and nulls and entry.object_key in nulls:
                    entry.value = writer.write(json_nulls.marked(jsontext.loads(entry.value), nulls[entry.object_key]))
                elif entry.value:
                    entry.value = rewrite(entry.value)
            except MessageError as error:
                entry.topic, entry.value, entry.error = "", None, error
                entry.end(MessageStatus.FAILED, str(error))

    def _wrap(self, document: Document, read: reading.Read[bytes]) -> None:
        """Put each row that the database has rendered into a change log's "read" envelope."""
        template, now = envelope.template(self.bus.name, location(document), is_read=True), b"%d" % envelope.now()
        read.found = {key: template % (b"null", row, b"null", now, b"{}", b"r") for key, row in read.found.items()}
        read.json_nulls = {key: [("after", *path) for path in paths] for key, paths in read.json_nulls.items()}

    def _as_read(self, change: Change, read: reading.Read[Any]) -> None:
        """Fill the change in as a change log's "read" event, which carries the row as it is now."""
        document = change.source.document
        try:
            change.op, change.after = envelope.READ, document.value(change.objects)
        except Exception as error:
            read.failed[change.key_text] = error
        change.origin = envelope.source(self.bus.name, location(document), None, envelope.now(), envelope.READ, {})

    def _unmatched(self, source: SourceView, keys: list[str], read: reading.Read[Any]) -> set[str]:
        """The keys that were not found and have never matched the filter.

        They get no tombstone: even a key is private.
        """
        if not source.document.filter or self._assumes_sent:
            return set()
        absent = set(keys[: len(keys) - len(read.deferred)]) - read.found.keys() - read.failed.keys()
        return absent - matches.remembered(source.pk, absent)

    def _rendered(
        self, source: SourceView, keys: list[str], read: reading.Read[bytes], unmatched: Set[str]
    ) -> list[Entry]:
        keys = keys[: len(keys) - len(read.deferred)]
        values = map(read.found.get, keys)
        try:
            topic, headers = self._default_topic(source), encode_headers(source.headers)
        except MessageError as error:
            ended = [_not_matching(key) if key in unmatched else failed(key, error) for key in keys]
            return ended[: 1 if self._stops_at_failure else None]
        if not (read.failed or unmatched) and (raw_keys := self._quick_keys(source, topic, keys)):
            # Positional arguments are faster, and this is the hottest line of the export.
            return [
                Entry(topic, raw_key, value, headers, None, None, 0, 0, "", False, key, value is None)
                for key, raw_key, value in zip(keys, raw_keys, values, strict=True)
            ]
        entries = []
        for key, value in zip(keys, values, strict=True):
            if key in unmatched:
                entries.append(_not_matching(key))
                continue
            try:
                _require_usable(key, read)
                raw_key = self._built_in_key(source, topic, key)
                entries.append(Entry(topic, raw_key, value, headers, object_key=key, deleted=value is None))
            except SchemaError:
                raise
            except Exception as error:
                entries.append(failed(key, error))
                if self._stops_at_failure:
                    break
        return entries

    def _quick_keys(self, source: SourceView, topic: str, keys: Sequence[str]) -> list[bytes | None] | None:
        """The message keys that the built-in handler would give. None if any of them fails or may be too long."""
        write = self._serializer.from_text(source, topic) or partial(self._built_in_key, source, topic)
        try:
            return list(map(write, keys)) if 4 * max(map(len, keys)) <= MAX_KEY_BYTES else None
        except (MessageError, ValueError):
            return None

    def _built_in_key(self, source: SourceView, topic: str, key: str) -> bytes | None:
        return self._serializer.key(source, topic, self.handler.message_key(change_of(source, key, [])))

    def _through_hooks(self, source: SourceView, keys: list[str]) -> list[Entry]:
        read = reading.load(source.document, keys)
        document, unmatched = source.document, self._unmatched(source, keys, read)
        batch = [change_of(source, key, read.found.get(key, [])) for key in keys[: len(keys) - len(read.deferred)]]
        if document.embeds and not is_built_in(type(self.handler)):
            prefetch(chain.from_iterable(read.found.values()), document.embeds)
        for change in batch if document.is_log else ():
            if change.objects:
                self._as_read(change, read)
        self._progress()
        seen = [change for change in batch if change.key_text not in read.failed and change.key_text not in unmatched]
        with concealing(document, chain.from_iterable(read.found.values())):
            self.handler.before_batch(changes.Batch(source, seen))
        savepoint = connection.savepoint()
        entries, size = [], 0
        for change in batch:
            if change.key_text in unmatched:
                entries.append(_not_matching(change.key_text))
                continue
            self._progress()
            try:
                _require_usable(change.key_text, read)
                entry = self._entry(change)
            except Exception as error:
                recover(error, savepoint)
                entry = failed(change.key_text, concealed(error, document, change.objects))
            entry.change, entry.deleted = change, change.deleted and change.key_text not in read.failed
            entries.append(entry)
            size += len(entry.value or b"")
            if size > reading.MAX_BYTES or (entry.error and self._stops_at_failure):
                break
        return entries

    def _entry(self, change: Change) -> Entry:
        handler = self.handler
        if handler.before_object(change) is False:
            return Entry("", None, None, object_key=change.key_text, status=MessageStatus.SKIPPED)
        topic, key = self.bus.topic, None
        if not (change.deleted and self._has_own_keys):
            topic, key = self._destination(change)
        return self._message(change, topic, key)

    def _message(self, change: Change, topic: str, key: bytes | None, old: Sequence[Any] = ()) -> Entry:
        """For a logged change, `old` holds the instance as it was before the change."""
        value = self.handler.message_value(change)
        nulls = self._json_nulls(change, value, old) if change.source.document.has_json else []
        raw_value = self._serializer.value(change, topic, value, nulls)
        headers = encode_headers(change.headers) if change.headers else None
        entry = Entry(topic, key, raw_value, headers, object_key=change.key_text, deleted=change.deleted, change=change)
        note_json_nulls(entry, nulls)
        return entry

    def _destination(self, change: Change) -> tuple[str, bytes | None]:
        key, topic = self.handler.message_key(change), self._topic(change)
        return topic, self._serializer.key(change.source, topic, key)

    def _json_nulls(self, change: Change, value: Any, old: Sequence[Any]) -> list[json_nulls.Path]:
        document = change.source.document
        if not change.op:
            return document.json_nulls(change.objects, value)
        rows = {"before": old, "after": change.objects} if isinstance(value, dict) else {}
        return [
            (name, *path)
            for name, some in rows.items()
            for row in some
            for path in document.row.json_nulls(row, value.get(name))
        ]

    def _topic(self, change: Change) -> str:
        return with_suffix(self.bus.topic, self.handler.topic_suffix(change)) if self.bus.has_suffix else self.bus.topic


def can_render(handler: ExportHandler) -> bool:
    """Whether values can be made from JSON that the database has written."""
    serde = handler.bus.value_serde
    return is_built_in(type(handler)) and (kinds.is_json(serde) or kinds.has_schema(serde))


def is_built_in(handler: type[ExportHandler]) -> bool:
    """Whether the handler overrides no hook that sees a batch or an object."""
    return not overrides(handler, *BATCH_HOOKS, *OBJECT_HOOKS)


def location(document: Document, snapshot: Snapshot | None = None) -> tuple[str, str, str]:
    """The database, schema and name of the document's table. Outside a `reading` block, pass the snapshot."""
    if ChangeLog not in document.compiled:
        with snapshot.reading() if snapshot else nullcontext():
            document.compiled[ChangeLog] = db.log().location(document.model._meta.db_table)
    return document.compiled[ChangeLog]


def change_of(source: SourceView, key: str, rows: list[Any]) -> Change:
    values = source.document.key.parse(key)
    return Change(source, key if values is None else source.document.key.typed(values), rows, dict(source.headers), key)


def note_json_nulls(entry: Entry, paths: list[json_nulls.Path] | None) -> None:
    if paths and entry.value is not None:
        entry.headers = {json_nulls.HEADER: json_nulls.header(paths), **(entry.headers or {})}


def _require_usable(key: str, read: reading.Read[Any]) -> None:
    if key in read.failed:
        raise read.failed[key]
    require_short(key)


def require_short(key: str) -> None:
    if len(key.encode()) > MAX_KEY_BYTES:
        raise MessageError(
            gettext_noop("The object's key is longer than %(limit)s bytes. Pick shorter key fields.")
            % {"limit": MAX_KEY_BYTES}
        )


def _not_matching(key: str) -> Entry:
    return Entry("", None, None, object_key=key, status=MessageStatus.SKIPPED, text=NOT_MATCHING)


def failed(key: str, error: Exception) -> Entry:
    return Entry("", None, None, object_key=key, status=MessageStatus.FAILED, text=details(error), error=error)


def recover(error: Exception, savepoint: str | None) -> None:
    """Raise the error again unless a single object is to blame. Otherwise make the transaction usable again."""
    if isinstance(error, SchemaError) or db.database().is_outage(error):
        raise error
    if savepoint and db.database().transaction_is_aborted():
        # A hook's query failed. The transaction is read-only, so one savepoint serves the whole batch.
        transaction.set_rollback(False)
        transaction.savepoint_rollback(savepoint)
