"""Runs, and what one run leaves for the next."""

import datetime as dt

from django.db import models
from django.db.models.functions import Concat
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from exchange.errors import storable
from exchange.models.fields import loose_key


class ExportRun(models.Model):
    class Status(models.TextChoices):
        QUEUED = "queued", _("Queued")
        RUNNING = "running", _("Running")
        FINISHED = "finished", _("Finished")
        CANCELLED = "cancelled", _("Cancelled")
        FAILED = "failed", _("Failed")
        IN_DOUBT = "in_doubt", _("In doubt")

    ACTIVE = (Status.QUEUED, Status.RUNNING)

    bus = loose_key("exchange.Bus", _("bus"), related_name="runs")
    status = models.CharField(_("status"), max_length=10, choices=Status, default=Status.QUEUED)
    started_by = models.CharField(_("started by"), max_length=254, blank=True, help_text=_("Empty: the schedule."))
    cancelled_by = models.CharField(_("cancelled by"), max_length=254, blank=True)
    created_at = models.DateTimeField(_("requested"), default=timezone.now)
    started_at = models.DateTimeField(_("started"), null=True, blank=True)
    finished_at = models.DateTimeField(_("ended"), null=True, blank=True)
    total = models.PositiveBigIntegerField(_("selected"), default=0)
    exported = models.PositiveBigIntegerField(_("exported"), default=0)
    cancelled = models.PositiveBigIntegerField(_("repeats cancelled"), default=0)
    skipped = models.PositiveBigIntegerField(_("skipped"), default=0)
    failed = models.PositiveBigIntegerField(_("failed"), default=0)
    error = models.TextField(_("error"), blank=True)
    log = models.TextField(_("log"), blank=True)

    class Meta:
        verbose_name = _("export run")
        verbose_name_plural = _("export runs")
        indexes = (
            models.Index(fields=("bus", "id"), name="exchange_run_of_bus"),
            models.Index(
                fields=("bus", "status"),
                condition=models.Q(status__in=("queued", "running", "in_doubt")),
                name="exchange_run_open",
            ),
        )

    def __str__(self) -> str:
        return f"#{self.pk}"

    @property
    def done(self) -> int:
        return self.exported + self.cancelled + self.skipped + self.failed

    @property
    def duration(self) -> dt.timedelta | None:
        if self.started_at is None:
            return None
        return (self.finished_at or timezone.now()) - self.started_at

    @staticmethod
    def log_with(text: str) -> Concat:
        """For an update: the log with one more line. The admin finds the lines to translate by their time."""
        return Concat("log", models.Value(f"{timezone.now():%H:%M:%S} {storable(text)}\n"))


class BusState(models.Model):
    """What runs record about a bus. It has its own table, so that saving a stale bus cannot undo it."""

    bus = loose_key("exchange.Bus", _("bus"))
    #: The highest `ce_sequence` that an exporter has reserved.
    sequence = models.BigIntegerField(default=0)
    #: The circuit breaker's count: how many objects were set aside since the last one was sent.
    streak = models.PositiveIntegerField(default=0)
    #: How far the queue is known to be empty: an `exchange.db.outbox.Position`, as JSON.
    position = models.TextField(null=True)  # noqa: DJ001

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=("bus",), name="exchange_state_of_bus"),)

    def __str__(self) -> str:
        return str(self.sequence)


class UnconfirmedSend(models.Model):
    """Objects whose messages may or may not be in Kafka. Written before producing, and deleted by the commit."""

    source = loose_key("exchange.Source", _("source"))
    run = loose_key("exchange.ExportRun", _("run"), related_name="unconfirmed_sends")
    keys = models.JSONField()
    #: The time until which the messages may still reach Kafka. Null while their run is waiting for them.
    deadline = models.DateTimeField(null=True)
    #: Whether they were logged changes, which are sent again as they are. Other objects are read again first.
    of_log = models.BooleanField(default=False, db_default=False)

    class Meta:
        default_permissions = ()
        indexes = (
            models.Index(
                fields=("source",), condition=models.Q(deadline__isnull=False), name="exchange_unconfirmed_left"
            ),
        )

    def __str__(self) -> str:
        return f"{len(self.keys)} objects of run #{self.run_id}"


class SentKey(models.Model):
    """The topic and key under which a handler with its own keys or suffixes has sent an object."""

    source = loose_key("exchange.Source", _("source"))
    key = models.TextField()
    topic = models.CharField(max_length=249)
    message_key = models.BinaryField(null=True)
    #: A hash of bus, topic and message key, which may be too long to index.
    destination = models.UUIDField(db_index=True, db_column="place")
    #: False once the object has got another key or topic, or has been deleted.
    held = models.BooleanField(default=True)

    class Meta:
        db_table = "exchange_address"
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(fields=("source", "key", "destination"), name="exchange_address_of_object"),
        )

    def __str__(self) -> str:
        return f"{self.key} in {self.topic}"


class SharedBatch(models.Model):
    """A batch that any process of the django-q2 cluster may send."""

    bus = loose_key("exchange.Bus", _("bus"))
    #: With the source, it tells one run's batches from the next one's.
    sequence = models.BigIntegerField()
    source_id = models.BigIntegerField()
    batch = models.TextField()
    #: The lease of whoever is sending it.
    taken_by = models.BigIntegerField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"#{self.pk}"


class Backfill(models.Model):
    """How far the sending of a source's existing rows has come."""

    source = loose_key("exchange.Source", _("source"), related_name="backfills")
    started_by = models.CharField(_("started by"), max_length=254, blank=True)
    #: The filter of a partial backfill. It applies in addition to the source's own filter.
    filter = models.JSONField(default=dict, db_default=models.Value({}, models.JSONField()), blank=True)
    #: The primary key of the last row registered; null before the first.
    cursor = models.TextField(null=True, blank=True)  # noqa: DJ001
    total = models.PositiveBigIntegerField(_("rows"), default=0)
    registered = models.PositiveBigIntegerField(_("registered"), default=0)
    exhausted = models.BooleanField(default=False)
    created_at = models.DateTimeField(_("started"), default=timezone.now)
    finished_at = models.DateTimeField(_("ended"), null=True, blank=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.registered}/{self.total}"
