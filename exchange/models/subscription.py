"""An incoming flow."""

import uuid

from django.core.exceptions import ValidationError
from django.core.validators import RegexValidator
from django.db import models
from django.utils.translation import gettext_lazy as _
from django.utils.translation import gettext_noop

from exchange.errors import ExchangeError
from exchange.handlers import ImportHandler
from exchange.mapping.topics import validate_topic
from exchange.models.bus import Bus
from exchange.models.cluster import Cluster
from exchange.models.configuration import Flow, Handler, between

GROUP_PREFIX = "kafkabus-"


def new_group_id() -> str:
    return f"{GROUP_PREFIX}{uuid.uuid4().hex}"


class Subscription(Flow):
    class Start(models.TextChoices):
        EARLIEST = "earliest", _("The oldest message")
        LATEST = "latest", _("New messages only")

    class Mode(models.TextChoices):
        KEY_SHARED = "key_shared", _("Key-shared: all workers, in order per key")
        SHARED = "shared", _("Shared: all workers, in no order")
        FAILOVER = "failover", _("Failover: one worker, in order; others stand by")
        EXCLUSIVE = "exclusive", _("Exclusive: one worker, in order; others are refused")

    cluster = models.ForeignKey(
        Cluster,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="subscriptions",
        verbose_name=_("cluster"),
        help_text=_("Without one, this is a local queue that enqueue() fills."),
    )
    topic = models.CharField(
        _("topic"),
        max_length=250,
        blank=True,
        validators=[validate_topic],
        help_text=_('End it in * to read every topic that begins so: "shop.*".'),
    )
    handler = models.ForeignKey(Handler, models.PROTECT, related_name="subscriptions", verbose_name=_("handler"))
    group_id = models.CharField(
        _("consumer group"),
        max_length=249,
        blank=True,
        default=new_group_id,
        validators=[RegexValidator(r"\A[!-~]*\Z", _("Use Latin letters, digits and punctuation, without spaces."))],
        help_text=_("Nothing else may use this group. Empty: a new one is made."),
    )
    start = models.CharField(_("start at"), max_length=10, choices=Start, default=Start.EARLIEST)
    mode = models.CharField(_("mode"), max_length=10, choices=Mode, default=Mode.KEY_SHARED)
    dead_holds_key = models.BooleanField(
        _("a dead letter holds its key"),
        default=False,
        help_text=_(
            "Messages that waited behind a failing message keep waiting once it is a dead letter, until someone "
            "requeues or discards it."
        ),
    )
    owner = models.EmailField(_("owner"), blank=True, help_text=_("This address gets the subscription's alerts."))
    muted_buses = models.ManyToManyField(
        Bus,
        blank=True,
        related_name="+",
        verbose_name=_("buses that must not echo"),
        help_text=_("These buses do not send the changes that this subscription's handler makes. All other buses do."),
    )
    max_backlog = models.PositiveIntegerField(
        _("inbox limit"),
        default=100_000,
        validators=between(1, 100_000_000),
        help_text=_("Receiving waits while so many new messages are unprocessed. The rest stay in Kafka."),
    )
    receiving_paused = models.BooleanField(_("receiving paused"), default=False, editable=False)
    processing_paused = models.BooleanField(_("processing paused"), default=False, editable=False)

    class Meta:
        ordering = ("name",)
        verbose_name = _("subscription")
        verbose_name_plural = _("subscriptions")
        permissions = (
            ("import_subscription", _("Can import now, requeue and discard")),
            ("rewind_subscription", _("Can rewind")),
        )
        constraints = (
            models.UniqueConstraint(
                fields=("cluster", "group_id"),
                name="exchange_group_of_subscription",
                violation_error_message=_("Another subscription has this group, and each would miss messages."),
            ),
        )

    @property
    def is_local(self) -> bool:
        return self.cluster_id is None

    @property
    def is_serial(self) -> bool:
        """Whether one worker processes everything, as received."""
        return self.mode in (self.Mode.EXCLUSIVE, self.Mode.FAILOVER)

    def handler_class(self) -> type[ImportHandler]:
        cls = self.handler.handler_class()
        if not issubclass(cls, ImportHandler):
            text = gettext_noop('The handler "%(handler)s" is not an import handler. Pick another.')
            raise ExchangeError(text % {"handler": self.handler})
        return cls

    def clean(self) -> None:
        self.group_id = self.group_id or new_group_id()
        if not self.is_local and not self.topic:
            raise ValidationError({"topic": _("Name a topic, or leave the cluster empty for a local queue.")})
        if self.is_local and self.topic:
            raise ValidationError(
                {"cluster": _("Pick the topic's cluster, or leave the topic empty for a local queue.")}
            )
        self.check_serdes(self.cluster)
        if self.handler_id is not None:
            try:
                self.handler_class()
            except ExchangeError as error:
                raise ValidationError({"handler": str(error)}) from None
