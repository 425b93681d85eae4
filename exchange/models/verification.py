"""Comparisons of a flow's topics with the database."""

import datetime as dt
from typing import TYPE_CHECKING

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from exchange.models.fields import loose_key

if TYPE_CHECKING:
    from exchange.models import Bus, Subscription


class Verification(models.Model):
    class Status(models.TextChoices):
        QUEUED = "queued", _("Queued")
        RUNNING = "running", _("Running")
        MATCHED = "matched", _("No differences")
        DIFFERENT = "different", _("Differences found")
        REPAIRED = "repaired", _("Repaired")
        INCOMPLETE = "incomplete", _("Incomplete")
        FAILED = "failed", _("Failed")

    class Stage(models.TextChoices):
        READING = "reading", _("Reading Kafka")
        COMPARING = "comparing", _("Comparing objects")
        CONFIRMING = "confirming", _("Confirming, between runs")
        REPAIRING = "repairing", _("Repairing")

    class Kind(models.TextChoices):
        MISSING = "missing", _("Missing")
        STALE = "stale", _("Stale")
        ORPHANED = "orphaned", _("Orphaned")
        MISPLACED = "misplaced", _("In an old partition")
        STRAY = "stray", _("Stray keys")
        UNCHECKED = "unchecked", _("Not compared")
        WAITING = "waiting", _("In flight")
        EXPIRED = "expired", _("Past retention")
        SKIPPED = "skipped", _("Skipped by handler")
        KEYLESS = "keyless", _("Without a key")
        UNCLAIMED = "unclaimed", _("Owner unknown")
        FOREIGN = "foreign", _("Taken as foreign")
        GAP = "gap", _("Gap in the changes")
        #: Only in the first release's reports.
        OVERWRITTEN = "overwritten", _("Overwritten by others")
        BEHIND = "behind", _("Not applied yet")
        UNNAMED = "unnamed", _("Without a message")
        LOCAL = "local", _("Taken as local")
        DISCARDED = "discarded", _("Discarded")

    ACTIVE = (Status.QUEUED, Status.RUNNING)
    DIFFERENCES = (Kind.MISSING, Kind.STALE, Kind.ORPHANED, Kind.MISPLACED)

    #: Exactly one of `bus` and `subscription` is set.
    bus = loose_key("exchange.Bus", _("bus"), null=True, related_name="verifications")
    subscription = loose_key("exchange.Subscription", _("subscription"), null=True, related_name="verifications")
    status = models.CharField(_("status"), max_length=10, choices=Status, default=Status.QUEUED)
    repair = models.BooleanField(_("with repair"), default=False)
    started_by = models.CharField(_("started by"), max_length=254, blank=True)
    created_at = models.DateTimeField(_("requested"), default=timezone.now)
    started_at = models.DateTimeField(_("started"), null=True, blank=True)
    finished_at = models.DateTimeField(_("ended"), null=True, blank=True)
    #: When the verification last reported progress: its `stage`, and `done` out of `total`, which is 0 if unknown.
    seen_at = models.DateTimeField(default=timezone.now)
    stage = models.CharField(max_length=10, choices=Stage, blank=True)
    done = models.PositiveBigIntegerField(default=0)
    total = models.PositiveBigIntegerField(default=0)
    messages_read = models.PositiveBigIntegerField(_("messages read"), default=0)
    objects_read = models.PositiveBigIntegerField(_("objects read"), default=0)
    #: By Kind: how many there are, and the first few as {topic, key, object, detail}.
    counts = models.JSONField(default=dict)
    samples = models.JSONField(default=dict)
    #: Differences that a second look after the repair no longer found.
    repaired = models.PositiveBigIntegerField(_("repaired"), default=0)
    error = models.TextField(_("error"), blank=True)

    class Meta:
        verbose_name = _("verification")
        verbose_name_plural = _("verifications")
        default_permissions = ("view",)

    def __str__(self) -> str:
        return f"#{self.pk}"

    @property
    def flow(self) -> "Bus | Subscription":
        return self.bus or self.subscription

    @property
    def unconfirmed_counts(self) -> dict[str, int]:
        """The counts, by Kind, of the findings that make the verification incomplete."""
        kind = self.Kind
        of_replica = (kind.EXPIRED, kind.BEHIND, kind.UNNAMED, kind.DISCARDED)
        kinds = (kind.STRAY, kind.UNCLAIMED) if self.bus_id else of_replica
        return {one: self.counts[one] for one in (kind.UNCHECKED, *kinds) if self.counts.get(one)}

    @property
    def differences(self) -> int:
        return sum(self.counts.get(kind, 0) for kind in self.DIFFERENCES)

    @property
    def duration(self) -> dt.timedelta | None:
        return (self.finished_at or self.seen_at) - self.started_at if self.started_at else None
