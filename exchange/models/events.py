"""The queue of events that `publish()` fills."""

import uuid

from django.db import models
from django.db.models.functions import Coalesce, Now, Substr
from django.utils.translation import gettext_lazy as _

from exchange.errors import storable
from exchange.models.fields import loose_key
from exchange.models.outgoing import INDEXED_KEY_LENGTH, writer_id

EVENT_KEY_START = Substr("key", 1, INDEXED_KEY_LENGTH, output_field=models.BinaryField())


class Event(models.Model):
    """A published message that waits for export. Events of one key are sent in the order of their ids."""

    bus = loose_key("exchange.Bus", _("bus"), related_name="events")
    message_id = models.UUIDField(_("message id"), default=uuid.uuid4, editable=False)
    type = models.CharField(_("type"), max_length=190)
    topic_suffix = models.CharField(_("topic suffix"), max_length=249, blank=True)
    key = models.BinaryField(_("key"), null=True)
    value = models.BinaryField(_("value"), null=True)
    content_type = models.TextField(_("content type"))
    #: JSON with the serde's name and the type, for a key or a value whose serde has a schema. That key or value is
    #: stored as JSON too, and the run encodes it, so that `publish()` never waits for a registry.
    schemas = models.TextField(default="", db_default="", editable=False)
    #: JSON text rather than jsonb, which would refuse a NUL.
    headers = models.TextField(_("headers"), default="{}")
    attempts = models.PositiveSmallIntegerField(_("failed attempts"), default=0)
    due_at = models.DateTimeField(_("next attempt"), null=True, blank=True)
    created_at = models.DateTimeField(_("published"), db_default=Now())
    xid = writer_id()

    class Meta:
        verbose_name = _("event")
        verbose_name_plural = _("events")
        indexes = (
            # The condition always holds. It keeps the planner from using this index for a lookup by id alone: see
            # QueueRow.
            models.Index(fields=("bus", "id"), condition=models.Q(bus__isnull=False), name="exchange_event_of_bus"),
            # A poll filters on this same expression, which forces the planner to use this index. With the index above,
            # it would have to step over every deleted row.
            models.Index(Coalesce("bus", 0, output_field=models.BigIntegerField()), "xid", name="exchange_event_since"),
            models.Index(EVENT_KEY_START, name="exchange_event_key"),
            models.Index(fields=("message_id",), name="exchange_event_id"),
            models.Index(
                fields=("bus", "due_at"), condition=models.Q(due_at__isnull=False), name="exchange_event_aside"
            ),
        )

    def __str__(self) -> str:
        return f"{self.type} {self.key_text}".strip()

    @property
    def key_text(self) -> str:
        return storable(bytes(self.key or b"")[:500].decode(errors="backslashreplace"))
