"""Rows that describe the installation as a whole."""

import datetime as dt
import uuid
from typing import Self

from django.db import models
from django.db.models.functions import Now
from django.utils.translation import gettext_lazy as _

from exchange.models.configuration import between


class Singleton(models.Model):
    id = models.PositiveSmallIntegerField(primary_key=True, default=1, editable=False)

    class Meta:
        abstract = True

    @classmethod
    def get(cls) -> Self:
        return cls._default_manager.get_or_create(pk=1)[0]


class Installation(Singleton):
    #: Part of every `ce_source` and consumer group. A copy gets a new one.
    uid = models.UUIDField(_("identity"), default=uuid.uuid4, editable=False)
    environment = models.CharField(_("environment"), max_length=100, blank=True, editable=False)
    #: Pauses every flow.
    paused = models.BooleanField(_("paused"), default=False, editable=False)
    #: Set while the triggers are removed on purpose, so that nothing installs them again.
    uninstalled = models.BooleanField(default=False, editable=False)

    class Meta:
        verbose_name = _("installation")
        verbose_name_plural = _("installation")
        default_permissions = ("view", "change")

    def __str__(self) -> str:
        return self.environment or str(self.uid)


class Retention(Singleton):
    hash_days = models.PositiveSmallIntegerField(
        _("hashes (days)"),
        default=3,
        validators=between(1, 3650),
        help_text=_(
            "Counted from when the message was sent. Once its hash is removed, an object's next save is sent even "
            "if nothing changed."
        ),
    )
    outgoing_days = models.PositiveSmallIntegerField(
        _("outgoing messages (days)"), default=7, validators=between(0, 3650)
    )
    run_days = models.PositiveSmallIntegerField(
        _("runs (days)"),
        default=7,
        validators=between(0, 3650),
        help_text=_("A run stays at least as long as its messages."),
    )
    processed_days = models.PositiveSmallIntegerField(
        _("processed messages (days)"),
        default=7,
        validators=between(0, 3650),
        help_text=_("Redelivery of a message is recognised for as long as the message is kept."),
    )
    cancelled_days = models.PositiveSmallIntegerField(
        _("messages with processing cancelled (days)"), default=7, validators=between(0, 3650)
    )
    discarded_days = models.PositiveSmallIntegerField(
        _("discarded messages (days)"), default=7, validators=between(0, 3650)
    )
    dead_days = models.PositiveSmallIntegerField(
        _("dead letters (days)"),
        null=True,
        blank=True,
        validators=between(0, 3650),
        help_text=_("Empty: they stay until someone requeues or discards them."),
    )

    class Meta:
        verbose_name = _("retention")
        verbose_name_plural = _("retention")
        default_permissions = ("view", "change")

    def __str__(self) -> str:
        return str(_("Retention"))


class Heartbeat(models.Model):
    """Shows that a qcluster or a worker is alive. django-q2's own status needs a cache that a host may lack."""

    QCLUSTER = "qcluster"
    WORKER = "worker"
    # The scheduler wakes every 30 s, and the beat is due every minute.
    LIFETIME = dt.timedelta(seconds=150)

    name = models.CharField(max_length=200, primary_key=True)
    seen_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.name

    @classmethod
    def beat(cls, name: str, process: str = "") -> None:
        """Records a beat. Each `process` has its own row, so that one stopping does not mark the others as stopped."""
        cls._store(name, process, Now())
        if process:
            cls.of(name).filter(seen_at__lte=Now() - cls.LIFETIME).delete()

    @classmethod
    def stop(cls, name: str, process: str) -> None:
        """Marks the process as stopped. Its row stays, to show that such a process has run here."""
        cls._store(name, process, Now() - cls.LIFETIME)

    @classmethod
    def alive(cls, name: str) -> bool:
        return cls.of(name).filter(seen_at__gt=Now() - cls.LIFETIME).exists()

    @classmethod
    def of(cls, name: str) -> "models.QuerySet[Heartbeat]":
        return cls.objects.filter(name__startswith=name)

    @classmethod
    def _store(cls, name: str, process: str, seen_at: models.Expression) -> None:
        Heartbeat.objects.bulk_create(
            [Heartbeat(name=f"{name} {process}".strip(), seen_at=seen_at)],
            update_conflicts=True,
            unique_fields=["name"],
            update_fields=["seen_at"],
        )
