"""Everything that can keep a flow from running."""

from django.utils.translation import gettext as _

from exchange.errors import FlowHeld
from exchange.flows import copy_guard
from exchange.models import Bus, Installation, Subscription


def export_hold(bus: Bus, installation: Installation | None = None) -> str:
    """Why the bus may not run now, or "" if it may."""
    return _hold(bus, _('"%(flow)s" is paused. Resume it in the admin.') if bus.paused else "", installation)


def receiving_hold(subscription: Subscription, installation: Installation | None = None) -> str:
    paused = _('Receiving of "%(flow)s" is paused. Resume it in the admin.')
    return _hold(subscription, paused if subscription.receiving_paused else "", installation)


def processing_hold(subscription: Subscription, installation: Installation | None = None) -> str:
    paused = _('Processing of "%(flow)s" is paused. Resume it in the admin.')
    return _hold(subscription, paused if subscription.processing_paused else "", installation, uses_kafka=False)


def require_free(bus: Bus) -> None:
    if reason := export_hold(bus):
        raise FlowHeld(reason)


def _hold(
    flow: Bus | Subscription, own_pause: str, installation: Installation | None, *, uses_kafka: bool = True
) -> str:
    if not flow.enabled:
        return _('"%(flow)s" is disabled. Enable it in the admin.') % {"flow": flow}
    if own_pause:
        return own_pause % {"flow": flow}
    if uses_kafka and flow.cluster and flow.cluster.paused:
        return _('The cluster "%(cluster)s" is paused. Resume it in the admin.') % {"cluster": flow.cluster}
    installation = installation or Installation.get()
    if installation.paused:
        return _("Everything is paused. Resume it on the overview.")
    return copy_guard.mismatch(installation)
