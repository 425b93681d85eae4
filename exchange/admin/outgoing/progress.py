"""How far a run has come, and why it may not be moving."""

import datetime as dt
from dataclasses import dataclass

from django.utils import timezone
from django.utils.translation import gettext as _

from exchange.models import ExportRun, Heartbeat

_SLOW_AFTER = dt.timedelta(seconds=10)


@dataclass(frozen=True)
class RunProgress:
    run: ExportRun

    @property
    def active(self) -> bool:
        return self.run.status in ExportRun.ACTIVE

    @property
    def obstacle(self) -> str:
        """What keeps a queued run from starting."""
        if self.run.status != ExportRun.Status.QUEUED:
            return ""
        if ExportRun.objects.filter(bus_id=self.run.bus_id, status=ExportRun.Status.RUNNING).exists():
            return _("Another run holds the bus. This one starts when it ends.")
        if not Heartbeat.alive(Heartbeat.QCLUSTER):
            if Heartbeat.alive(Heartbeat.WORKER):
                return _(
                    "exchange_worker is running, but a run that you ask for here needs a django-q2 worker. Start "
                    "one with: manage.py qcluster"
                )
            return _("No worker is running, so this run has to wait. Start one with: manage.py qcluster")
        if timezone.now() - self.run.created_at > _SLOW_AFTER:
            return _(
                "No worker has picked this run up. Either all are busy, or they have just stopped: "
                "check that manage.py qcluster is running."
            )
        return ""
