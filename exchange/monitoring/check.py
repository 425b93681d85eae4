"""One line of the health checklist, and the kinds that there are."""

import datetime as dt
from dataclasses import dataclass, field, replace
from typing import Any, Self

from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from exchange.models import Bus, CheckState, Cluster, Heartbeat, Subscription

#: For each kind, in the checklist's order: the check's title, and the remedy when it fails.
KINDS: dict[str, tuple[Any, Any]] = {
    "scheduler": (
        _("The scheduler is running"),
        _("Start manage.py qcluster. If it is running, all its workers are busy: give it more."),
    ),
    "worker": (
        _("The continuous worker is running"),
        _('Start manage.py exchange_worker. To do without it, give each flow a schedule and turn "continuous" off.'),
    ),
    "copy_guard": (
        _("The database belongs to this environment"),
        _("Check the clusters' addresses, then claim the database."),
    ),
    "cluster": (
        _("The cluster can be reached"),
        _("Check the brokers, and the cluster's address and login. Nothing is lost meanwhile."),
    ),
    "registry": (
        _("The schema registry answers"),
        _("Check the registry, and its address and login in the cluster. Nothing is lost meanwhile."),
    ),
    "topic": (
        _("The topics exist"),
        _("Create the topic on the cluster's page, or correct its name. A topic that may not be read looks missing."),
    ),
    "triggers": (
        _("The triggers are current"),
        _("Press “Repair triggers” on the bus's page, then verify the bus to find changes that were missed."),
    ),
    "setup": (
        _("The flow can start"),
        _("Correct the flow or its handler, or deploy the code that they name. Nothing is lost meanwhile."),
    ),
    "export": (
        _("The last run succeeded"),
        _("Open the run for the whole error. What it did not send stays registered."),
    ),
    "receiving": (
        _("Receiving works"),
        _("Correct the cause. The messages stay in Kafka for as long as the topic keeps them."),
    ),
    "age": (
        _("Nothing waits too long"),
        _("See that the flow is not paused or failing and that a worker runs it, or raise its limit."),
    ),
    "log_size": (
        _("No change log has grown too large"),
        _(
            "Let the bus run: enable or resume it, or correct what stops it. Until then every write adds a row. "
            "If nobody needs the changes, delete the bus."
        ),
    ),
    "dead": (
        _("Nothing has failed for good"),
        _("Correct the cause and try them again, or discard them."),
    ),
}


def is_fresh(measured_at: dt.datetime) -> bool:
    """A measurement that is made every minute stays valid for as long as a worker's heartbeat does."""
    return timezone.now() - measured_at < Heartbeat.LIFETIME


@dataclass(frozen=True)
class Check:
    kind: str
    subject: Cluster | Bus | Subscription | None = None
    #: Empty if the check passes; None if that is not known.
    problem: str | None = None
    #: When a slow check was last made.
    checked_at: dt.datetime | None = field(default=None, compare=False)

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.subject_type}:{self.subject.pk}" if self.subject else self.kind

    @property
    def subject_type(self) -> str:
        return str(self.subject._meta.model_name) if self.subject else ""

    @property
    def status(self) -> str:
        return "unknown" if self.problem is None else "failing" if self.problem else "ok"

    @property
    def title(self) -> str:
        return str(KINDS[self.kind][0])

    @property
    def remedy(self) -> str:
        return str(KINDS[self.kind][1])

    def __str__(self) -> str:
        return f'{self.title} ({self.subject._meta.verbose_name} "{self.subject}")' if self.subject else self.title

    def as_stored(self, states: dict[str, CheckState]) -> Self:
        """A copy with the last stored result. A result that is too old counts as unknown."""
        if (state := states.get(self.key)) is None:
            return self
        return replace(self, problem=state.problem if is_fresh(state.checked_at) else None, checked_at=state.checked_at)

    def store(self, observed_at: dt.datetime) -> None:
        """A slow process must not put its older result over another's, which would raise the alert again."""
        result = {"problem": self.problem, "checked_at": observed_at}
        if not CheckState.objects.filter(key=self.key, checked_at__lte=observed_at).update(**result):
            CheckState.objects.bulk_create([CheckState(key=self.key, **result)], ignore_conflicts=True)
