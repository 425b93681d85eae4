"""The large tables of export: what waits, what was sent, and its hashes."""

import datetime as dt
import os
import time
import uuid
from typing import Any

from django.db import models
from django.db.models.functions import Now, Substr
from django.utils.translation import gettext_lazy as _

from exchange.models.fields import loose_key

#: The most keys in a row of the queue or the journal.
KEYS_PER_ROW = 1000
#: A longer key would not fit the journal's index, so it is stored in `keys`.
JOURNAL_KEY_BYTES = 2000
# An index holds only the start of a key: a whole one could be too long for it, and fail the writer.
INDEXED_KEY_LENGTH = 100
KEY_START = Substr("key", 1, INDEXED_KEY_LENGTH, output_field=models.TextField())
#: On PostgreSQL, where a writer puts its OpenTelemetry context.
TRACE_SETTING = "exchange.trace_context"


def registration_id() -> uuid.UUID:
    """An id that sorts by time: microseconds since 1970, then random bytes."""
    return uuid.UUID(bytes=(time.time_ns() // 1000).to_bytes(7) + os.urandom(9))


def queue_id() -> uuid.UUID:
    """Like `registration_id`, with the last two bytes zero. A registration's id has its key's index there."""
    return uuid.UUID(bytes=registration_id().bytes[:-2] + bytes(2))


class TransactionId(models.Func):
    """The current transaction's id on PostgreSQL. It is 0 on SQLite, which has one writer at a time."""

    template = "pg_current_xact_id()::text::bigint"
    output_field = models.BigIntegerField()
    allowed_default = True

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        return "0", ()


def writer_id() -> "models.BigIntegerField[int, int]":
    """A column for the writer's transaction id.

    Dumps omit it, because a poll would skip a loaded row that had an old id.
    """
    return models.BigIntegerField(db_default=TransactionId(), editable=False, serialize=False)


class TraceContext(models.Func):
    """The writer's OpenTelemetry context. As a column's default, it also works with triggers of older releases."""

    template = f"current_setting('{TRACE_SETTING}', true)"
    output_field = models.TextField()
    allowed_default = True

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        return "NULL", ()


def writer_trace() -> "models.TextField[str | None, str | None]":
    """A column for the writer's trace context, null or empty if the write is not traced.

    See `outgoing.trace_contexts`.
    """
    return models.TextField(null=True, db_default=TraceContext(), editable=False, serialize=False)


class RegistrationColumns(models.Model):
    #: The special values of `via`, which says how a key leads to objects. Any other value lists the lookups that the
    #: key matches.
    EXACT = ""
    UNPARSED = "~"
    EVERYTHING = "*"
    #: The objects that have matched the source's filter, and no longer do.
    WITHDRAWN = "-"
    #: A prefix to the lookups of a key that the source had before an edit. If no row has such a key, it is sent as a
    #: deletion.
    FORMER = "<"
    #: The `due_at` of an object that has used up its attempts.
    NEVER = dt.datetime(9000, 1, 1, tzinfo=dt.UTC)

    via = models.TextField(_("via"), db_default=EXACT, default=EXACT, blank=True)
    forced = models.BooleanField(_("even if a repeat"), db_default=False, default=False)
    attempts = models.PositiveSmallIntegerField(_("failed attempts"), db_default=0, default=0)
    created_at = models.DateTimeField(_("registered"), db_default=Now())

    class Meta:
        abstract = True


class QueueRow(RegistrationColumns):
    """The keys that one statement changed. Writers only append, so a change is never lost to an export under way."""

    # Not a sequence: nextval() in a trigger would change what the writer's lastval() returns.
    id = models.UUIDField(primary_key=True, default=queue_id, editable=False)
    source = loose_key("exchange.Source", _("source"))
    #: A JSON array of strings, which may repeat. A dropped key becomes null, so that the others keep their indexes.
    keys = models.TextField()
    #: How many of the keys are not null.
    size = models.IntegerField()
    xid = writer_id()
    trace_context = writer_trace()

    class Meta:
        db_table = "exchange_queue"
        default_permissions = ()
        indexes = (
            # The condition always holds. It keeps the planner from using this index for a lookup by id alone, which
            # would read the whole index. That plan looks free if the last vacuum found the queue empty.
            models.Index(
                fields=("source", "xid", "id"), condition=models.Q(source__isnull=False), name="exchange_queue_source"
            ),
        )

    def __str__(self) -> str:
        return str(self.pk)


class RetryRow(RegistrationColumns):
    """An object that is set aside. A row without `due_at` is a change that the first release's code registered."""

    id = models.UUIDField(primary_key=True, default=registration_id, editable=False)
    source = loose_key("exchange.Source", _("source"))
    key = models.TextField(_("key"))
    due_at = models.DateTimeField(_("next attempt"), null=True, blank=True)

    class Meta:
        db_table = "exchange_registration"
        default_permissions = ()
        indexes = (
            models.Index(fields=("source", "id"), name="exchange_registration_source"),
            models.Index(KEY_START, name="exchange_registration_key"),
            models.Index(fields=("source",), condition=models.Q(attempts__gt=0), name="exchange_registration_aside"),
        )

    def __str__(self) -> str:
        return self.key


class MessageColumns(models.Model):
    class Status(models.TextChoices):
        EXPORTED = "exported", _("Exported")
        CANCELLED = "export_cancelled", _("Export cancelled")
        SKIPPED = "skipped", _("Skipped by handler")
        FAILED = "export_failed", _("Export failed")

    model = models.CharField(_("model"), max_length=200, blank=True)
    key = models.TextField(_("key"))
    status = models.CharField(_("status"), max_length=20, choices=Status)
    text = models.TextField(_("log text"), blank=True)
    topic = models.CharField(_("topic"), max_length=249, blank=True)
    partition = models.IntegerField(_("partition"), null=True, blank=True)
    offset = models.BigIntegerField(_("offset"), null=True, blank=True)
    message_id = models.UUIDField(_("message id"), null=True, blank=True)
    created_at = models.DateTimeField(_("time"), db_default=Now())

    class Meta:
        abstract = True


class JournalRow(MessageColumns):
    """One message, or with `keys` many that share their bus, run, model, status, text and topic."""

    bus = loose_key("exchange.Bus", _("bus"))
    run = loose_key("exchange.ExportRun", _("run"), db_index=True)
    #: How many messages it holds. Null in a row that the first release wrote, which holds one.
    size = models.IntegerField(null=True, blank=True)
    #: JSON arrays with an item for each message. `key` is then empty, so the index on `key` finds all such rows.
    keys = models.TextField(null=True, blank=True)  # noqa: DJ001
    partitions = models.TextField(null=True, blank=True)  # noqa: DJ001
    offsets = models.TextField(null=True, blank=True)  # noqa: DJ001
    #: Null where each message's id is `message_id` with the message's index in its last three hex digits.
    message_ids = models.TextField(null=True, blank=True)  # noqa: DJ001
    #: About when the oldest change of its batch was committed, in milliseconds since 1970.
    committed_ms = models.BigIntegerField(null=True, blank=True)

    class Meta:
        db_table = "exchange_outgoingmessage"
        default_permissions = ()
        indexes = (
            models.Index(fields=("key",), name="exchange_outgoing_key"),
            models.Index(fields=("message_id",), name="exchange_outgoing_id"),
            models.Index(fields=("model",), name="exchange_outgoing_model"),
            models.Index(
                fields=("status", "id"),
                condition=~models.Q(status="exported"),
                name="exchange_outgoing_unsent",
            ),
        )

    def __str__(self) -> str:
        return str(self.pk)


class MessageHash(models.Model):
    source = loose_key("exchange.Source", _("source"), null=True, blank=True, related_name="hashes")
    subscription = loose_key("exchange.Subscription", _("subscription"), null=True, blank=True, related_name="hashes")
    #: An object's key, or for a subscription the message's key as text.
    key = models.TextField(_("key"))
    #: For a subscription, the ordering key: a hash of the topic and the message's key.
    lane = models.UUIDField(null=True, blank=True, editable=False)
    digest = models.BinaryField(_("SHA-256"), max_length=32)
    created_at = models.DateTimeField(_("stored"), db_default=Now())

    class Meta:
        verbose_name = _("message hash")
        verbose_name_plural = _("message hashes")
        constraints = (
            models.UniqueConstraint(fields=("source", "key"), name="exchange_hash_of_object"),
            models.UniqueConstraint(
                fields=("subscription", "lane"),
                condition=models.Q(subscription__isnull=False),
                name="exchange_hash_of_key",
            ),
        )

    def __str__(self) -> str:
        return self.key
