"""Handlers, and the settings that buses and subscriptions share."""

import datetime as dt
import hashlib
import uuid
from typing import TYPE_CHECKING, Self

from croniter import CroniterError, croniter
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils.translation import gettext_lazy as _

from exchange import handlers
from exchange.errors import ExchangeError
from exchange.formats import kinds, serdes
from exchange.mapping.tolerance import TOLERATED
from exchange.models.client_options import validate_client_options

if TYPE_CHECKING:
    from exchange.models.cluster import Cluster

_LONGEST_BACKOFF = dt.timedelta(days=1)
# The index of the year among a cron expression's fields. It comes after the seconds.
_CRON_YEAR = 6


def between(low: int, high: int) -> list[MinValueValidator | MaxValueValidator]:
    return [MinValueValidator(low), MaxValueValidator(high)]


def validate_serde(name: str) -> None:
    if name not in serdes.registry.classes:
        raise ValidationError(
            _('There is no serde "%(name)s". Pick one of: %(known)s.'),
            params={"name": name, "known": ", ".join(serdes.registry.classes)},
        )


def validate_cron(expression: str) -> None:
    try:
        croniter.expand(expression)
        croniter(without_year(expression)).get_next()
    except (CroniterError, ValueError) as error:
        raise ValidationError(_("This is not a usable cron expression: %(error)s"), params={"error": error}) from None
    if without_year(expression) != expression and expression.split()[-1] != "*":
        text = _("A cron expression cannot name a year: a schedule must always have a next run.")
        raise ValidationError(text, code=TOLERATED)


def without_year(cron: str) -> str:
    """Drops the year, because django-q2 stops all schedules, the host's too, when one has no next date."""
    parts = cron.split()
    return " ".join(parts[:_CRON_YEAR]) if len(parts) > _CRON_YEAR else cron


class Named(models.Model):
    name = models.CharField(_("name"), max_length=100, unique=True)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.name

    @classmethod
    def named(cls, name: str) -> Self:
        """Raises ExchangeError, which lists the names that exist."""
        if found := cls._default_manager.filter(name=name).first():
            return found
        names = ", ".join(cls._default_manager.values_list("name", flat=True)[:50]) or "none yet"
        raise ExchangeError(f'There is no {cls._meta.model_name} named "{name}". The admin has: {names}.')


class Handler(Named):
    implementation = models.CharField(
        _("implementation"), max_length=100, help_text=_("The name given to @handler in code.")
    )
    parameters = models.JSONField(
        _("parameters"),
        default=dict,
        blank=True,
        help_text=_("A JSON object; the class reads self.parameters."),
    )

    class Meta:
        ordering = ("name",)
        verbose_name = _("handler")
        verbose_name_plural = _("handlers")

    def clean(self) -> None:
        if self.parameters is None:  # An emptied form field.
            self.parameters = {}
        if not isinstance(self.parameters, dict):
            raise ValidationError({"parameters": _('Write a JSON object, such as {"currency": "EUR"}.')})
        if self.implementation:
            try:
                cls = self.handler_class()
            except ExchangeError as error:
                raise ValidationError({"implementation": str(error)}) from None
            self._check_direction(cls)
            if issubclass(cls, handlers.ImportHandler):
                try:
                    cls.check_parameters(self.parameters)
                except ValidationError as error:
                    raise ValidationError({"parameters": error.messages}) from None

    def _check_direction(self, cls: type) -> None:
        if self.pk is None:
            return
        for flows, needed, text in (
            (self.buses, handlers.ExportHandler, _("These buses need an export handler: %(names)s.")),
            (self.subscriptions, handlers.ImportHandler, _("These subscriptions need an import handler: %(names)s.")),
        ):
            if not issubclass(cls, needed) and (names := ", ".join(map(str, flows.all()[:20]))):
                remedy = _("Give them another handler first, or add a new one.")
                raise ValidationError({"implementation": [text % {"names": names}, remedy]})

    def handler_class(self) -> type:
        return handlers.registry.get(self.implementation)


class Flow(Named):
    """What a bus and a subscription have in common."""

    # Kafka knows a flow by this, so that its name can change.
    uid = models.UUIDField(default=uuid.uuid4, editable=False, unique=True)
    key_serde = models.CharField(_("key serde"), max_length=100, default="string", validators=[validate_serde])
    value_serde = models.CharField(_("value serde"), max_length=100, default="json", validators=[validate_serde])
    idempotent = models.BooleanField(
        _("cancel repeats"),
        default=False,
        help_text=_("Cancel a message that equals the last one of its object."),
    )
    enabled = models.BooleanField(_("enabled"), default=True)
    continuous = models.BooleanField(
        _("continuous"),
        default=True,
        help_text=_(
            "If exchange_worker is running, it handles changes and messages as they arrive. Off: the flow runs only "
            "on its schedule, or when you start it."
        ),
    )
    timeout = models.PositiveIntegerField(
        _("time-out (seconds)"),
        default=30,
        validators=between(1, 900),
        help_text=_("How long to wait for Kafka before giving up."),
    )
    time_limit = models.PositiveIntegerField(
        _("handler's time limit (seconds)"),
        default=50,
        db_default=50,
        validators=between(1, 86400),
        help_text=_("A call of the handler that takes longer counts as hung. Its batch is given up and tried again."),
    )
    max_age = models.PositiveIntegerField(
        _("unhealthy after (minutes)"),
        default=10,
        validators=between(1, 525_600),
        help_text=_("The health check fails once the oldest item has waited this long."),
    )
    kafka_options = models.JSONField(
        _("librdkafka options"),
        default=dict,
        blank=True,
        validators=[validate_client_options],
        help_text=_('A JSON object, such as {"compression.type": "zstd"}. It overrides the cluster\'s.'),
    )
    schedule_minutes = models.PositiveIntegerField(
        _("run every (minutes)"),
        default=1,
        null=True,
        blank=True,
        validators=between(1, 10080),
        help_text=_("Leave this and the cron expression empty for no schedule."),
    )
    schedule_cron = models.CharField(
        _("cron expression"),
        max_length=100,
        blank=True,
        default="",
        validators=[validate_cron],
        help_text=_('Such as "*/15 8-18 * * 1-5", in the site\'s time zone. Used instead of the minutes.'),
    )
    max_attempts = models.PositiveSmallIntegerField(_("attempts"), default=5, validators=between(1, 1000))
    retry_delay = models.PositiveIntegerField(
        _("first retry after (seconds)"), default=10, validators=between(0, 86400)
    )
    retry_factor = models.PositiveSmallIntegerField(
        _("retry factor"),
        default=4,
        validators=between(1, 100),
        help_text=_("Each wait is this many times longer than the one before, up to a day."),
    )

    class Meta:
        abstract = True

    @property
    def needs_registry(self) -> bool:
        return kinds.needs_registry(self.key_serde, self.value_serde)

    def check_serdes(self, cluster: "Cluster | None") -> None:
        """Raises ValidationError if a serde with a schema lacks its libraries, or the schema registry that it needs."""
        for setting in ("key_serde", "value_serde"):
            if not (cls := kinds.schema_serde(getattr(self, setting))):
                continue
            try:
                cls.require_libraries()
            except ExchangeError as error:
                raise ValidationError({setting: str(error)}) from None
            if cls.needs_registry and not (cluster and cluster.registry_url):
                text = _('"%(name)s" needs a cluster with a schema registry. "connect-json" does without one.')
                raise ValidationError({setting: text % {"name": cls.name}})

    def fingerprint(self) -> str:
        """A hash that changes with any setting of the flow, its cluster or its handler."""
        rows = filter(None, [self, *(getattr(self, name) for name in ("cluster", "handler"))])
        values = [
            [field.get_prep_value(field.value_from_object(row)) for field in row._meta.concrete_fields] for row in rows
        ]
        return hashlib.sha256(repr(values).encode()).hexdigest()

    def backoff(self, attempts: int) -> dt.timedelta:
        """How long to wait after this many failed attempts."""
        seconds = self.retry_delay * self.retry_factor ** (attempts - 1)
        return dt.timedelta(seconds=min(seconds, _LONGEST_BACKOFF.total_seconds()))
