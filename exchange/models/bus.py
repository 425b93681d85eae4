"""An outgoing flow and the models that it watches."""

from collections.abc import Collection, Iterable
from typing import Any

from django.core.exceptions import ValidationError
from django.db import models, transaction
from django.dispatch import Signal
from django.utils.translation import gettext_lazy as _
from django.utils.translation import gettext_noop

from exchange.errors import ExchangeError
from exchange.formats import kinds, serdes
from exchange.handlers import ExportHandler, overrides
from exchange.mapping.document import Document
from exchange.mapping.tolerance import TOLERATED, tolerating
from exchange.mapping.topics import validate_topic
from exchange.models.cluster import Cluster
from exchange.models.configuration import Flow, Handler, between

#: Sent with `source` during its validation. Capture's receiver raises ValidationError for faults that only the database
#: shows.
source_cleaned = Signal()


class Bus(Flow):
    class OnError(models.TextChoices):
        STOP = "stop", _("Stop the run")
        SET_ASIDE = "set_aside", _("Set the object aside and go on")

    class Sends(models.TextChoices):
        STATE = "state", _("The latest state of each object")
        CHANGES = "changes", _("Every change, with the row before and after")

    class Subjects(models.TextChoices):
        TOPIC = "topic", _("By topic: shop.order-value")
        RECORD = "record", _("By record: kafkabus.shop.Order.Value")
        TOPIC_RECORD = "topic_record", _("By topic and record")

    cluster = models.ForeignKey(Cluster, models.PROTECT, related_name="buses", verbose_name=_("cluster"))
    topic = models.CharField(
        _("topic"),
        max_length=250,
        validators=[validate_topic],
        help_text=_('End it in * for a topic per model: "shop.*" gives shop.product, shop.order and so on.'),
    )
    sends = models.CharField(
        _("sends"),
        max_length=10,
        choices=Sends,
        default=Sends.STATE,
        db_default=Sends.STATE,
        help_text=_(
            '"Every change" sends each insert, update and delete in Debezium\'s envelope. Such a bus cannot embed '
            "other models or cancel repeats."
        ),
    )
    handler = models.ForeignKey(
        Handler,
        models.PROTECT,
        null=True,
        blank=True,
        related_name="buses",
        verbose_name=_("handler"),
        help_text=_("Without one, each object is sent as JSON under its key."),
    )
    subject_strategy = models.CharField(
        _("schema subjects"),
        max_length=20,
        choices=Subjects,
        default=Subjects.TOPIC,
        db_default=Subjects.TOPIC,
        help_text=_(
            "How schemas are named in the registry. If one topic has several kinds of message, name them by record."
        ),
    )
    threads = models.PositiveSmallIntegerField(_("threads"), default=1, validators=between(1, 32))
    helpers = models.PositiveSmallIntegerField(
        _("django-q2 workers"),
        default=0,
        validators=between(0, 256),
        help_text=_(
            "Up to this many django-q2 workers, on any machine, help to send a large run. Useful with a slow handler."
        ),
    )
    on_error = models.CharField(
        _("when an object fails"),
        max_length=10,
        choices=OnError,
        default=OnError.STOP,
        help_text=_("Setting aside keeps the rest flowing, but lets a child pass its failed parent."),
    )
    failure_streak = models.PositiveIntegerField(
        _("failures in a row"),
        default=50,
        validators=between(1, 1_000_000),
        help_text=_(
            "The run stops when this many more objects fail in a row, so that a bad deploy does not set everything "
            "aside."
        ),
    )
    paused = models.BooleanField(_("paused"), default=False, editable=False)
    batch_interval = models.PositiveIntegerField(
        _("batch interval (ms)"),
        default=0,
        validators=between(0, 600_000),
        help_text=_("How long the worker waits after a change, for more to fill the batch."),
    )
    idle_timeout = models.PositiveIntegerField(
        _("disconnect when idle (seconds)"),
        default=300,
        validators=between(0, 86400),
        help_text=_("The worker closes its connection to Kafka after this long without a change. 0: never."),
    )
    cloud_events = models.BooleanField(
        _("CloudEvents headers"),
        default=True,
        help_text=_(
            "Consumers use these headers to recognise a message that is delivered twice, or is older than one they "
            "have seen."
        ),
    )

    class Meta:
        ordering = ("name",)
        verbose_name = _("bus")
        verbose_name_plural = _("buses")
        permissions = (("export_bus", _("Can start and cancel runs")),)

    def save(self, *args: Any, **kwargs: Any) -> None:
        """A change of `sends` replaces the triggers.

        It raises ValidationError for an unsuitable source, or TableUnavailable.
        """
        # The signal that replaces the triggers runs inside, so both happen or neither.
        with transaction.atomic():
            super().save(*args, **kwargs)

    @property
    def sends_changes(self) -> bool:
        return self.sends == self.Sends.CHANGES

    @property
    def cancels_repeats(self) -> bool:
        return self.idempotent and not self.sends_changes

    @property
    def has_suffix(self) -> bool:
        return self.topic.endswith("*")

    @property
    def sets_aside(self) -> bool:
        return self.on_error == self.OnError.SET_ASIDE

    def handler_class(self) -> type[ExportHandler]:
        if self.handler is None:
            return ExportHandler
        cls = self.handler.handler_class()
        if not issubclass(cls, ExportHandler):
            text = gettext_noop('The handler "%(handler)s" is not an export handler. Pick another.')
            raise ExchangeError(text % {"handler": self.handler})
        return cls

    def has_own_keys(self) -> bool:
        """Whether the handler decides on keys or topics, which then have to be remembered."""
        return overrides(self.handler_class(), "message_key", *(["topic_suffix"] if self.has_suffix else []))

    def clean(self) -> None:
        try:
            self.handler_class()
        except ExchangeError as error:
            raise ValidationError({"handler": str(error)}) from None
        for setting in ("key_serde", "value_serde"):
            if kinds.is_ignored(getattr(self, setting)):
                raise ValidationError({setting: _('"ignore" is for incoming messages only.')})
        self.check_serdes(getattr(self, "cluster", None))

    def check_sources(self, sources: Iterable["Source"]) -> None:
        """Raise ValidationError unless the built-in keys and values of these sources suit the bus."""
        cls = self.handler_class()
        owners: dict[str, str] = {}
        for source in sources:
            self._check_declared(cls)
            document = source.document(self)
            if not overrides(cls, "message_value"):
                self._check_serde("value_serde", list if document.is_set else dict)
            if overrides(cls, "message_key") or kinds.is_null(self.key_serde):
                continue
            kind = kinds.key_field(self.key_serde)
            if not (kind and document.key.is_single and isinstance(document.key.types[0], kind)):
                self._check_serde("key_serde", str)
            suffix = document.model.__name__.lower() if self.has_suffix else ""
            if not self.has_own_keys() and owners.setdefault(suffix, source.model) != source.model:
                raise ValidationError(
                    _(
                        "%(first)s and %(second)s would share a topic, where equal keys overwrite each other. "
                        "End the topic in *, use two buses, or give the bus a handler with its own "
                        "message_key or topic_suffix."
                    )
                    % {"first": owners[suffix], "second": source.model}
                )

    def _check_declared(self, cls: type[ExportHandler]) -> None:
        for part in ("key", "value"):
            name = getattr(self, f"{part}_serde")
            if kinds.has_schema(name) and overrides(cls, f"message_{part}") and not overrides(cls, f"{part}_schema"):
                text = _(
                    'The serde "%(name)s" needs a schema. A handler with its own %(hook)s has to define %(schema)s.'
                )
                raise ValidationError(text % {"name": name, "hook": f"message_{part}", "schema": f"{part}_schema"})

    def _check_serde(self, setting: str, built_in: type) -> None:
        name = getattr(self, setting)
        if not issubclass(built_in, serdes.registry.get(name).types):
            raise ValidationError(
                _(
                    'The %(setting)s "%(name)s" cannot write the built-in handler\'s %(type)s. '
                    'Pick "%(fitting)s", or a handler that builds its own.'
                )
                % {
                    "setting": Bus._meta.get_field(setting).verbose_name,  # type: ignore[union-attr]
                    "name": name,
                    "type": built_in.__name__,
                    "fitting": kinds.fitting(built_in),
                }
            )


def _names(label: Any, help_text: Any, **options: Any) -> "models.JSONField[Any, Any]":
    return models.JSONField(label, default=list, blank=True, help_text=help_text, **options)


def _object(label: Any, help_text: Any) -> "models.JSONField[Any, Any]":
    empty = models.Value({}, models.JSONField())
    return models.JSONField(label, default=dict, db_default=empty, blank=True, help_text=help_text)


class Source(models.Model):
    NAME_LISTS = ("key_fields", "fields", "exclude", "children", "related", "watched_fields")
    #: The settings that, together with the model, decide what a source's messages hold.
    DOCUMENT_SETTINGS = (*NAME_LISTS, "filter", "mask", "rename")

    bus = models.ForeignKey(Bus, models.CASCADE, related_name="sources", verbose_name=_("bus"))
    model = models.CharField(_("model"), max_length=200)
    order = models.PositiveSmallIntegerField(
        _("order"), default=1, help_text=_("Lower orders are sent and acknowledged first.")
    )
    batch_size = models.PositiveIntegerField(_("batch size"), default=250, validators=between(1, 20_000))
    key_fields = _names(_("key fields"), _("Rows that share these values are one message. Empty: the primary key."))
    fields = _names(_("fields"), _("Empty: all fields but a password."))
    exclude = _names(_("exclude"), _("Fields to leave out. For embedded rows write relation.field."))
    children = _names(_("children"), _("Relations to embed as lists, such as an order's lines."))
    related = _names(_("related"), _("Relations to embed as objects, such as a product's category."))
    watched_fields = _names(
        _("watched fields"),
        _("For a bus that sends changes: an update is sent only if it changes one of these. Empty: every update."),
        db_default=models.Value([], models.JSONField()),
    )
    filter = _object(_("filter"), _("Only objects that match these lookups are sent."))
    mask = _object(_("mask"), _("Fields to send as a hash, as their last four characters, or redacted."))
    rename = _object(_("rename"), _("Other names for fields and relations in the message."))
    #: For tables without a model: each column's position when the source was saved, by which a renamed column is
    #: recognised.
    columns = models.JSONField(default=dict, db_default=models.Value({}, models.JSONField()), editable=False)

    class Meta:
        ordering = ("order", "pk")
        verbose_name = _("source")
        verbose_name_plural = _("sources")
        constraints = (models.UniqueConstraint(fields=("bus", "model"), name="exchange_source_model"),)

    def __str__(self) -> str:
        return self.model

    def save(self, *args: Any, **kwargs: Any) -> None:
        """Raises ValidationError for a source that cannot be captured, and TableUnavailable."""
        with tolerating():
            self.clean()
        # update_or_create() passes `update_fields`.
        if set(kwargs.get("update_fields") or ()) & set(self.DOCUMENT_SETTINGS):
            kwargs["update_fields"] = {*kwargs["update_fields"], "columns"}
        # The signal that installs the triggers runs inside, so both happen or neither.
        with transaction.atomic():
            super().save(*args, **kwargs)

    def clean_fields(self, exclude: Collection[str] | None = None) -> None:
        super().clean_fields(exclude)
        # An inline form excludes the bus: its formset checks the sources together.
        if "bus" not in (exclude or ()):
            self.clean()
            self.bus.check_sources([*self.bus.sources.exclude(pk=self.pk), self])

    def clean_shapes(self) -> None:
        """Checks the JSON types of the settings. It needs neither the watched model nor the database."""
        for setting in self.NAME_LISTS:
            names = getattr(self, setting) or []
            if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
                raise ValidationError({setting: _("This must be a list of names.")})
            setattr(self, setting, list(names))
        for setting in ("mask", "rename"):
            given = getattr(self, setting) or {}
            if not isinstance(given, dict) or not all(isinstance(one, str) for one in (*given, *given.values())):
                raise ValidationError({setting: _("This must be an object with a text for each path.")})
            setattr(self, setting, given)
        self.filter = self.filter or {}

    def clean(self) -> None:
        self.clean_shapes()
        document = self.document()
        document.check_exclude(self.exclude)
        document.check_mask_key()
        self.model = document.model._meta.label
        if Source.objects.filter(pk=self.pk).exclude(model=self.model).exists():
            raise ValidationError({"model": _("A source keeps its model. Delete this one and add another.")})
        source_cleaned.send(Source, source=self)
        self.columns = document.column_positions()
        document.check_not_empty()
        if self.watched_fields and not document.is_log:
            text = _("Only a bus that sends changes can watch fields. Leave this empty.")
            raise ValidationError({"watched_fields": ValidationError(text, code=TOLERATED)})

    def usable_document(self) -> Document:
        """Like `document`, but raises ExchangeError if a deploy has broken the stored source."""
        try:
            return self.document()
        except ValidationError as error:
            text = gettext_noop("Correct the source %(source)s: %(cause)s")
            raise ExchangeError(text % {"source": self, "cause": " ".join(error.messages)}) from None

    def document(self, bus: Bus | None = None) -> Document:
        """What the source's messages hold on its own bus, or on the given one. Raises ValidationError."""
        bus = bus or getattr(self, "bus", None)
        settings = {setting: getattr(self, setting) for setting in self.DOCUMENT_SETTINGS}
        return Document(self.model, columns=self.columns, is_log=bus is not None and bus.sends_changes, **settings)
