"""The inbox, and what its workers leave for one another."""

from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from exchange.models.fields import loose_key


class IncomingMessage(models.Model):
    """A received or enqueued message. Messages are processed in the order of their ids."""

    class Status(models.TextChoices):
        NEW = "new", pgettext_lazy("status of a message", "New")
        PROCESSED = "processed", _("Processed")
        CANCELLED = "processing_cancelled", _("Processing cancelled")
        RETRYING = "retrying", _("Waiting for retry")
        DEAD = "dead", _("Dead letter")
        DISCARDED = "discarded", _("Discarded")

    WAITING = (Status.NEW, Status.RETRYING)

    subscription = loose_key("exchange.Subscription", _("subscription"), related_name="messages")
    message_id = models.TextField(_("message id"))
    topic = models.CharField(_("topic"), max_length=249, blank=True)
    partition = models.IntegerField(_("partition"), null=True, blank=True)
    offset = models.BigIntegerField(_("offset"), null=True, blank=True)
    timestamp = models.DateTimeField(_("sent"), null=True, blank=True)
    #: The key as text, for lists and search. Handlers get `corrected_key` or `raw_key`, decoded.
    key = models.TextField(_("key"), blank=True)
    raw_key = models.BinaryField(null=True)
    raw_value = models.BinaryField(null=True)
    #: A JSON list of [name, value], each byte of a value as one character.
    raw_headers = models.TextField(default="[]")
    corrected_key = models.BinaryField(null=True)
    corrected_value = models.BinaryField(null=True)

    #: The ordering key: a hash of the topic and the message's key. Null if the message has no key.
    lane = models.UUIDField(null=True, editable=False)
    #: Tells this message from one at the same position in a topic that was deleted and made again.
    fingerprint = models.BigIntegerField(null=True, editable=False)
    #: A hash of `ce_source` and `ce_id`.
    identity = models.UUIDField(null=True, editable=False)
    #: Whether it has a `ce_sequence`. Such messages of one key are never processed at the same time, in any mode.
    sequenced = models.BooleanField(default=False, db_default=False, editable=False)
    #: The number of the rewind that delivered the message again, or 0.
    rewind = models.PositiveIntegerField(default=0, db_default=0, editable=False)

    status = models.CharField(_("status"), max_length=20, choices=Status, default=Status.NEW, db_default=Status.NEW)
    text = models.TextField(_("log text"), blank=True, default="", db_default="")
    forced = models.BooleanField(_("even if old or a repeat"), default=False, db_default=False)
    #: Set when a process crashed on the message's batch. Suspects are processed alone, to find the one that caused it.
    suspect = models.BooleanField(default=False, db_default=False, editable=False)
    #: Set, with the status RETRYING, while the message waits for another row of a replica. It holds no others back.
    blocked = models.BooleanField(default=False, db_default=False, editable=False)
    #: Set once a person has requeued the message. Later messages of its key may have been processed before it.
    requeued = models.BooleanField(default=False, db_default=False, editable=False)
    #: Set if a later message of its key has been processed. It keeps that fact after clean-up removes the later
    #: message.
    overtaken = models.BooleanField(default=False, db_default=False, editable=False)
    attempts = models.PositiveSmallIntegerField(_("failed attempts"), default=0, db_default=0)
    due_at = models.DateTimeField(_("next attempt"), null=True, blank=True)
    created_at = models.DateTimeField(_("received"), db_default=Now())
    finished_at = models.DateTimeField(_("ended"), null=True, blank=True)

    class Meta:
        verbose_name = _("incoming message")
        verbose_name_plural = _("incoming messages")
        constraints = (
            models.UniqueConstraint(
                fields=("subscription", "topic", "partition", "offset", "fingerprint", "rewind"),
                name="exchange_incoming_position",
            ),
            models.UniqueConstraint(
                fields=("identity", "subscription", "rewind"),
                condition=Q(identity__isnull=False),
                name="exchange_incoming_identity",
            ),
        )
        indexes = (
            models.Index(
                fields=("subscription", "id"),
                condition=Q(status__in=("new", "retrying"), blocked=False),
                name="exchange_incoming_waiting",
            ),
            models.Index(
                fields=("subscription", "due_at"), condition=Q(blocked=True), name="exchange_incoming_blocked"
            ),
            models.Index(
                fields=("subscription", "lane", "id"),
                condition=Q(status__in=("retrying", "dead"), blocked=False),
                name="exchange_incoming_failed",
            ),
            models.Index(
                fields=("status", "id"),
                condition=~Q(status__in=("new", "processed")),
                name="exchange_incoming_unusual",
            ),
            models.Index(fields=("subscription", "status"), name="exchange_incoming_of_flow"),
            models.Index(fields=("key",), name="exchange_incoming_key"),
            models.Index(fields=("message_id",), name="exchange_incoming_id"),
        )

    def __str__(self) -> str:
        return f"{self.topic} {self.key}".strip() or self.message_id


class Attempt(models.Model):
    """A line of a message's history: a failed attempt, or a person's decision."""

    message = loose_key("exchange.IncomingMessage", _("message"), db_index=True, related_name="history")
    #: The message's status after this attempt or decision.
    status = models.CharField(_("status"), max_length=20, choices=IncomingMessage.Status)
    text = models.TextField(_("log text"), blank=True)
    by = models.CharField(_("by"), max_length=254, blank=True)
    created_at = models.DateTimeField(_("time"), db_default=Now())

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.status


class KeptDecision(models.Model):
    """A correction or a discard, which applies again whenever Kafka delivers that message."""

    subscription = loose_key("exchange.Subscription", _("subscription"))
    topic = models.CharField(max_length=249)
    partition = models.IntegerField()
    offset = models.BigIntegerField()
    fingerprint = models.BigIntegerField()
    identity = models.UUIDField(null=True)
    corrected_key = models.BinaryField(null=True)
    corrected_value = models.BinaryField(null=True)
    discarded = models.BooleanField()
    by = models.CharField(max_length=254, blank=True)

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(
                fields=("subscription", "topic", "partition", "offset", "fingerprint"),
                name="exchange_decision_position",
            ),
        )
        indexes = (models.Index(fields=("identity",), name="exchange_decision_identity"),)

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}] at {self.offset}"

    @property
    def is_correction(self) -> bool:
        return self.corrected_key is not None or self.corrected_value is not None


class SubscriptionState(models.Model):
    """What workers record about a subscription.

    It has its own table, so that saving a stale subscription cannot undo it.
    """

    subscription = loose_key("exchange.Subscription", _("subscription"))
    #: The cluster, group and topic for which `start` has been applied.
    started = models.TextField(blank=True)
    rewinds = models.PositiveIntegerField(default=0)
    #: Why receiving last failed; empty once it works.
    error = models.TextField(blank=True)
    #: Why processing could not start; empty once it has.
    processing_error = models.TextField(blank=True, default="", db_default="")
    #: Whether receiving last stopped at the inbox limit.
    is_full = models.BooleanField(default=False, db_default=False)
    #: A list of {"topic", "topic_id", "partition", "offset", "end", "lag"}.
    lag = models.JSONField(default=list)
    lag_at = models.DateTimeField(null=True)
    #: The last "Import now".
    requested_at = models.DateTimeField(null=True)
    finished_at = models.DateTimeField(null=True)
    result = models.JSONField(default=dict)

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=("subscription",), name="exchange_state_of_subscription"),)

    def __str__(self) -> str:
        return self.error


class Claim(models.Model):
    """A batch that a worker has taken. If the worker's lease ends first, it has crashed."""

    subscription = loose_key("exchange.Subscription", _("subscription"))
    slot = models.PositiveSmallIntegerField()
    messages = models.JSONField()
    lanes = models.JSONField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{len(self.messages)} messages in slot {self.slot}"


class Version(models.Model):
    """The highest `ce_sequence` processed for one source, topic and key. Clean-up never removes it."""

    subscription = loose_key("exchange.Subscription", _("subscription"))
    subject = models.UUIDField()
    #: Zero-padded, so that texts compare as the numbers do.
    sequence = models.TextField()

    class Meta:
        default_permissions = ()
        constraints = (models.UniqueConstraint(fields=("subject", "subscription"), name="exchange_version_of_key"),)

    def __str__(self) -> str:
        return self.sequence


class Seek(models.Model):
    """The offset at which a partition is read next, overriding the group's. Deleted once the group has caught up."""

    subscription = loose_key("exchange.Subscription", _("subscription"))
    topic = models.CharField(max_length=249)
    partition = models.IntegerField()
    offset = models.BigIntegerField()
    #: Messages before this offset belong to the rewind.
    end = models.BigIntegerField()
    rewind = models.PositiveIntegerField()

    class Meta:
        default_permissions = ()
        constraints = (
            models.UniqueConstraint(fields=("subscription", "topic", "partition"), name="exchange_seek_of_partition"),
        )

    def __str__(self) -> str:
        return f"{self.topic}[{self.partition}] at {self.offset}"
