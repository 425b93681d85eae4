"""The admin screens. They register on Django's default site; `register_on` puts them on another."""

from django.contrib import admin

from exchange import models
from exchange.admin.incoming.incoming_message import IncomingMessageAdmin
from exchange.admin.incoming.subscription import SubscriptionAdmin
from exchange.admin.outgoing.actions import register_for_export
from exchange.admin.outgoing.bus import BusAdmin
from exchange.admin.outgoing.event import EventAdmin
from exchange.admin.outgoing.export_run import ExportRunAdmin
from exchange.admin.outgoing.logged_change import LoggedChangeAdmin
from exchange.admin.outgoing.message_hash import MessageHashAdmin
from exchange.admin.outgoing.outgoing_message import OutgoingMessageAdmin
from exchange.admin.outgoing.registration import RegistrationAdmin
from exchange.admin.outgoing.source_list import SourceAdmin
from exchange.admin.overview.overview import OverviewAdmin
from exchange.admin.overview.trace import TraceAdmin
from exchange.admin.overview.verification import VerificationAdmin
from exchange.admin.sections import group_entries
from exchange.admin.setup.cluster import ClusterAdmin
from exchange.admin.setup.handler import HandlerAdmin
from exchange.admin.setup.installation import InstallationAdmin
from exchange.admin.setup.retention import RetentionAdmin

__all__ = ["register_for_export", "register_on"]

_SCREENS = {
    models.Bus: BusAdmin,
    models.Cluster: ClusterAdmin,
    models.Event: EventAdmin,
    models.ExportRun: ExportRunAdmin,
    models.Handler: HandlerAdmin,
    models.Installation: InstallationAdmin,
    models.LoggedChange: LoggedChangeAdmin,
    models.MessageHash: MessageHashAdmin,
    models.OutgoingMessage: OutgoingMessageAdmin,
    models.Overview: OverviewAdmin,
    models.Registration: RegistrationAdmin,
    models.Retention: RetentionAdmin,
    models.Trace: TraceAdmin,
    models.Verification: VerificationAdmin,
    models.Source: SourceAdmin,
    models.Subscription: SubscriptionAdmin,
    models.IncomingMessage: IncomingMessageAdmin,
}


def register_on(site: admin.AdminSite) -> None:
    """Add the screens that the site does not have yet. They link to each other, so it needs all of them."""
    for model, screen in _SCREENS.items():
        if not site.is_registered(model):
            site.register(model, screen)
    group_entries(site)


register_on(admin.site)
