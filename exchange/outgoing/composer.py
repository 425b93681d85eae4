"""From keys to messages: reads the objects and asks the handler."""

from typing import Any

from django.db import connection, transaction

from exchange import db, routing, serdes
from exchange.changes import Batch, Change, SourceView
from exchange.db.base import Waiting
from exchange.errors import MessageError, details
from exchange.formats.encoding import encode_headers, serialize
from exchange.handlers import BATCH_HOOKS, OBJECT_HOOKS, ExportHandler, overrides
from exchange.kafka.producer import Record
from exchange.mapping.keys import MAX_KEY_BYTES
from exchange.outgoing import reading
from exchange.outgoing.outcome import Outcome, Status
from exchange.topics import with_suffix

_KEY_SERDES = ("string", "integer", "long", "uuid")


class Composer:
    """Sends nothing and stores nothing, so runs, verify and the preview all get the same messages."""

    def __init__(self, handler: ExportHandler) -> None:
        self.handler = handler
        self.bus = bus = handler.bus
        self.key_serde = serdes.registry.get(bus.key_serde)()
        self.value_serde = serdes.registry.get(bus.value_serde)()
        self.computes_addresses = bus.computes_addresses()
        #: Whether no hook sees an object, so that none need be built.
        self.is_built_in = not overrides(type(handler), *BATCH_HOOKS, *OBJECT_HOOKS)

    def compose(
        self,
        source: SourceView,
        waiting: list[Waiting],
        snapshot: str | None,
        *,
        stop_at_failure: bool = False,
    ) -> list[Outcome]:
        """An outcome for each key: with a message, skipped or failed. Raises Rewritten.

        Where addresses are remembered, a deleted object's message has no topic and key yet.
        """
        with routing.primary_only(), db.database().snapshot(snapshot):
            if (outcomes := self._from_documents(source, waiting)) is not None:
                return outcomes
            outcomes = self._read(source, waiting)
            self.handler.before_batch(Batch(source, [outcome.change for outcome in outcomes]))
            savepoint = connection.savepoint()
            for count, outcome in enumerate(outcomes, 1):
                try:
                    self._compose(outcome)
                except Exception as error:
                    _fail_alone(outcome, error, savepoint)
                    if stop_at_failure:
                        return outcomes[:count]
            return outcomes

    def _from_documents(self, source: SourceView, waiting: list[Waiting]) -> list[Outcome] | None:
        """The tuned path: the database writes the values. None where it cannot, or where an object could fail."""
        keys = [one.key for one in waiting]
        if not self.is_built_in or self.value_serde.name != "json" or self.key_serde.name not in _KEY_SERDES:
            return None
        if 4 * max(map(len, keys)) > MAX_KEY_BYTES:
            return None
        deleted = Change(source, None, [], source.headers, "")
        try:
            headers = encode_headers(source.headers)
            topic = self._topic(deleted)
            raw_keys = list(map(str.encode, keys)) if self.key_serde.name == "string" else self._typed(source, keys)
        except MessageError:
            return None
        if (read := reading.render(source.document, keys)) is None or read.failed or read.deferred:
            return None
        documents = read.found
        # No hook gets these, so one stands for all that exist and one for all that are deleted.
        present = Change(source, None, [None], source.headers, "")
        return [
            Outcome(one, deleted if value is None else present, Record(topic, key, value, headers))
            for one, key, value in zip(waiting, raw_keys, map(documents.get, keys), strict=True)
        ]

    def _typed(self, source: SourceView, keys: list[str]) -> list[Any]:
        parsed = zip(keys, map(source.document.key.parse, keys), strict=True)
        return [serdes.encode(self.key_serde, values[0] if values else text) for text, values in parsed]

    def _topic(self, change: Change) -> str:
        return with_suffix(self.bus.topic, self.handler.topic_suffix(change)) if self.bus.has_suffix else self.bus.topic

    def _read(self, source: SourceView, waiting: list[Waiting]) -> list[Outcome]:
        key = source.document.key
        parsed = [key.parse(one.key) for one in waiting]
        rows: dict[str, list[Any]] = {}
        self._failed: dict[str, Exception] = {}
        keys = [one.key for one in waiting]
        while keys:
            read = reading.load(source.document, keys)
            rows |= read.found
            self._failed |= read.failed
            keys = read.deferred
        return [
            Outcome(
                one,
                Change(
                    source,
                    one.key if values is None else key.typed(values),
                    rows.get(one.key, []),
                    dict(source.headers),
                    one.key,
                ),
            )
            for one, values in zip(waiting, parsed, strict=True)
        ]

    def _compose(self, outcome: Outcome) -> None:
        change, handler = outcome.change, self.handler
        if change.key_text in self._failed:
            raise self._failed[change.key_text]
        if len(change.key_text.encode()) > MAX_KEY_BYTES:
            raise MessageError(f"The object's key is longer than {MAX_KEY_BYTES} bytes. Pick shorter key fields.")
        if handler.before_object(change) is False:
            outcome.end(Status.SKIPPED)
            return
        topic, key = self.bus.topic, None
        if not (change.deleted and self.computes_addresses):
            key = serialize("key", self.key_serde, handler.message_key(change))
            topic = self._topic(change)
        value = serialize("value", self.value_serde, handler.message_value(change))
        outcome.message = Record(topic, key, value, encode_headers(change.headers) if change.headers else None)


def _fail_alone(outcome: Outcome, error: Exception, savepoint: str | None) -> None:
    if db.database().is_outage(error):
        raise error
    outcome.error = error
    outcome.end(Status.FAILED, details(error))
    if savepoint and db.database().transaction_is_aborted():
        # A hook's query failed. Nothing was written, so one savepoint serves the whole batch.
        transaction.set_rollback(False)
        transaction.savepoint_rollback(savepoint)
