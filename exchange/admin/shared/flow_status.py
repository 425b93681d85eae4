"""What the live part of any flow's page says: its state, and who runs it."""

from functools import cached_property

from django.utils.translation import gettext as _

from exchange.admin.shared import display
from exchange.models import Bus, Heartbeat, Subscription
from exchange.monitoring.flows import FlowReport


class FlowStatus:
    def __init__(self, flow: Bus | Subscription) -> None:
        self.flow = flow
        self.report = FlowReport(flow)

    @property
    def badge(self) -> str:
        return display.flow_badge(self.report.state)

    @cached_property
    def is_continuous(self) -> bool:
        return self.report.is_continuous

    @property
    def schedule(self) -> str:
        if self.is_continuous:
            return _("Continuous")
        if self.flow.schedule_cron:
            return display.code(self.flow.schedule_cron)
        minutes = self.flow.schedule_minutes
        return _("Every %(minutes)d min") % {"minutes": minutes} if minutes else _("None")

    @property
    def schedule_is_unserved(self) -> bool:
        scheduled = bool(self.flow.schedule_cron or self.flow.schedule_minutes)
        return scheduled and not (self.is_continuous or Heartbeat.alive(Heartbeat.QCLUSTER))
