"""What the monitoring task stores each minute, for pages, metrics and alerts."""

from django.db import models
from django.utils.translation import gettext_lazy as _

from exchange.models.operations import Installation


class Sample(models.Model):
    """One minute of one flow."""

    minute = models.DateTimeField()
    #: "bus" or "subscription".
    kind = models.CharField(max_length=12)
    flow_id = models.BigIntegerField()
    #: How many messages a bus exported, or a subscription received.
    messages = models.PositiveBigIntegerField(default=0)
    #: `waiting` and `delay` are null for a minute in which no sample was taken.
    waiting = models.PositiveBigIntegerField(null=True)
    #: The greatest age of a waiting item that was seen, in seconds.
    delay = models.FloatField(null=True)
    #: The delays from commit to Kafka of the exported messages: an `exchange.monitoring.delays.Delays`.
    delays = models.JSONField(null=True)

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=("minute", "kind", "flow_id"), name="exchange_sample_of_flow"),)

    def __str__(self) -> str:
        return f"{self.kind} {self.flow_id} at {self.minute:%H:%M}"


class Tally(models.Model):
    """How far a table's rows have been counted."""

    kind = models.CharField(max_length=12, primary_key=True)
    last_id = models.BigIntegerField(default=0)
    #: Messages by flow id since the start. Samples expire, and a Prometheus counter must not fall.
    totals = models.JSONField(default=dict)
    #: Each bus's `Delays` since the start, kept for the same reason.
    delays = models.JSONField(null=True)
    rolled_at = models.DateTimeField(null=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.kind


class CheckState(models.Model):
    """A health check's last result, and who has been told of it."""

    key = models.CharField(max_length=100, primary_key=True)
    #: Empty while the check passes.
    problem = models.TextField(blank=True)
    checked_at = models.DateTimeField()
    #: Whether the last signal, and the last mail, reported a failure rather than a recovery.
    signalled = models.BooleanField(default=False)
    mailed = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key


# The admin's index lists only models, so each page that is not about one gets a proxy.


class Overview(Installation):
    class Meta:
        proxy = True
        verbose_name = verbose_name_plural = _("overview")
        default_permissions = ("view",)
        permissions = (
            ("pause_flows", _("Can pause and resume")),
            ("view_bodies", _("Can see message bodies")),
        )


class Trace(Installation):
    class Meta:
        proxy = True
        verbose_name = verbose_name_plural = _("trace")
        default_permissions = ()
