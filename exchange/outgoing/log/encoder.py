"""Turns logged changes into messages. A delete gives two: its envelope, and a tombstone."""

from dataclasses import replace
from itertools import chain
from typing import Any

from django.db import connection

from exchange.capture import context
from exchange.db import routing
from exchange.db.change_log import Changes
from exchange.db.snapshot import Snapshot
from exchange.errors import MessageError
from exchange.formats import envelope, json_nulls, jsontext
from exchange.formats.encoding import encode_headers
from exchange.handlers import overrides
from exchange.mapping.document import Document
from exchange.mapping.logged import layout
from exchange.models import LoggedChange
from exchange.outgoing.batch import NO_TRUNCATE, Entry, MessageStatus
from exchange.outgoing.concealing import concealed, concealing
from exchange.outgoing.encoder import Encoder, change_of, failed, location, recover, require_short
from exchange.outgoing.log.rows import StoredRows
from exchange.plugins import changes
from exchange.plugins.changes import Change, SourceView

Op = LoggedChange.Op
_OF_ROWS = {b"c", b"u", b"d"}


def change_id(entry: Entry) -> str:
    """The id of the logged change that an entry comes from. The last digit of a message id numbers its messages."""
    assert entry.message_id
    return entry.message_id[:-1] + "0"


def with_canonical_keys(source: SourceView, logged: Changes) -> Changes:
    """A trigger may spell a key in another way than the entries do, with which it has to be compared."""
    document = source.document
    document.check_readable()
    if document.key.is_plain and connection.vendor != "sqlite":
        return logged
    return logged._replace(keys=list(map(document.key.canonical, logged.keys)))


def sendable_layout(document: Document) -> int:
    """The layout of the stored rows that can be sent as they are, or 0 if none can."""
    if LogEncoder not in document.compiled:  # Computing it would take a quarter of a short run's time in Python.
        document.compiled[LogEncoder] = layout(document.row)
    return document.compiled[LogEncoder]


class LogEncoder(Encoder):
    def encode_changes(self, source: SourceView, logged: Changes, snapshot: Snapshot) -> list[Entry]:
        """Return at least one entry for each change, in order. Pass `logged` through `with_canonical_keys` first."""
        if entries := self.as_stored(source, logged, snapshot):
            return entries
        with routing.primary_only(), snapshot.reading():
            return self._through_handler(source, logged)

    def as_stored(self, source: SourceView, logged: Changes, snapshot: Snapshot | None = None) -> list[Entry] | None:
        """The fast path, for rows that the trigger stored in their wire form. None if the batch needs the slow path."""
        self._prepare(source, in_envelope=True)
        if not self._can_render:
            return None
        keys, ops, wanted = logged.keys, set(logged.ops), sendable_layout(source.document)
        if not (wanted and set(logged.layouts) == {b"%d" % wanted} and ops <= _OF_ROWS):
            return None
        try:
            topic, headers = self._default_topic(source), encode_headers(source.headers)
        except MessageError:
            return None
        if not (raw_keys := self._quick_keys(source, topic, keys)):
            return None
        contexts = {text: jsontext.dumps(context.parse(text)) for text in set(logged.contexts)}
        times, said = (logged.transactions, logged.milliseconds), map(contexts.get, logged.contexts)
        parts = zip(logged.old_rows, logged.new_rows, *times, said, logged.ops, strict=True)
        values = list(map(envelope.template(self.bus.name, location(source.document, snapshot)).__mod__, parts))
        if writer := self._serializer.from_json(source, topic, in_envelope=True):
            try:
                values = list(map(writer.rewrite, values))
            except MessageError:
                return None
        # Positional arguments are faster, and this is the hottest line of the export.
        entries = [
            Entry(topic, raw_key, value, headers, message_id, None, 0, 0, "", False, key, op == b"d")
            for raw_key, value, message_id, key, op in zip(raw_keys, values, logged.ids, keys, logged.ops, strict=True)
        ]
        return list(chain.from_iterable(map(_with_tombstone, entries))) if b"d" in ops else entries

    def _through_handler(self, source: SourceView, logged: Changes) -> list[Entry]:
        document, rows = source.document, StoredRows(source.document)
        read = [self._read(source, rows, Changes._make(one)) for one in zip(*logged, strict=True)]
        seen = [one for one in read if not isinstance(one, Exception) and one[0].op != Op.TRUNCATE]
        with concealing(document, chain.from_iterable(change.objects for change, _ in seen)):
            self.handler.before_batch(changes.Batch(source, [change for change, _ in seen]))
        savepoint = connection.savepoint()
        entries = []
        for one, message_id, key, op in zip(read, logged.ids, logged.keys, logged.ops, strict=True):
            self._progress()
            change, old = (None, []) if isinstance(one, Exception) else one
            try:
                if change is None:
                    raise one  # type: ignore[misc]
                some = self._entries(change, old, is_truncated=op.decode() == Op.TRUNCATED)
            except Exception as error:
                recover(error, savepoint)
                some = [failed(key, concealed(error, document, [*old, *(change.objects if change else ())]))]
                some[0].change = change
            for number, entry in enumerate(some):
                entry.message_id = f"{message_id[:-1]}{number}"
            entries += some
        return entries

    def _read(self, source: SourceView, rows: StoredRows, one: Any) -> tuple[Change, list[Any]] | Exception:
        """The Change, and a list with the instance before it, if any. `one` is a `Changes` that holds single values."""
        key, op = one.keys, Op.DELETE.value if one.ops.decode() == Op.TRUNCATED else one.ops.decode()
        try:
            old, new = (None if text == b"null" else rows.read(text, key) for text in (one.old_rows, one.new_rows))
        except Exception as error:
            return error
        change = change_of(source, key, [row.instance for row in (new, old) if row][:1])
        change.op, change.before, change.after = op, old.value if old else None, new.value if new else None
        numbers = map(jsontext.loads, (one.transactions, one.milliseconds))
        change.origin = envelope.source(
            self.bus.name, location(source.document), next(numbers), next(numbers), op, context.parse(one.contexts)
        )
        return change, [old.instance] if old else []

    def _entries(self, change: Change, old: list[Any], *, is_truncated: bool) -> list[Entry]:
        if change.op == Op.TRUNCATE:
            return [self._truncate(change)]
        require_short(change.key_text)
        if self.handler.before_object(change) is False:
            return [Entry("", None, None, object_key=change.key_text, change=change, status=MessageStatus.SKIPPED)]
        if is_truncated:
            return [Entry(*self._destination(change), None, object_key=change.key_text, deleted=True, change=change)]
        destination = self._destination(change)
        if change.op == Op.UPDATE and self._has_own_keys:
            leaving = replace(change, objects=old, op=Op.DELETE.value, after=None, headers=dict(change.headers))
            if (former := self._destination(leaving)) != destination:
                arriving = replace(change, op=Op.CREATE.value, before=None)
                return [*self._messages(leaving, old, former), *self._messages(arriving, [], destination)]
        return self._messages(change, old, destination)

    def _messages(self, change: Change, old: list[Any], destination: tuple[str, bytes | None]) -> list[Entry]:
        return _with_tombstone(self._message(change, *destination, old))

    def _truncate(self, change: Change) -> Entry:
        """The truncate event. Every row has already had a tombstone, so nothing is lost if the event is skipped."""
        if overrides(type(self.handler), "message_value", *(["topic_suffix"] if self.bus.has_suffix else [])):
            return Entry("", None, None, status=MessageStatus.SKIPPED, text=NO_TRUNCATE)
        topic = self._topic(change)
        value = self._serializer.value(change, topic, envelope.of_change(change))
        return Entry(topic, None, value, encode_headers(change.headers))


def _with_tombstone(entry: Entry) -> list[Entry]:
    if not entry.deleted or entry.value is None or entry.key is None:
        return [entry]
    headers = {name: one for name, one in (entry.headers or {}).items() if name != json_nulls.HEADER}
    message_id = entry.message_id and f"{entry.message_id[:-1]}1"
    return [entry, Entry(entry.topic, entry.key, None, headers, message_id, object_key=entry.object_key, deleted=True)]
