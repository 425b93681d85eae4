"""The switches that hold a flow, a cluster or everything. `holds` reads them."""

from dataclasses import dataclass
from typing import Any

from django.db.models import Model
from django.utils.translation import gettext_lazy as _

from exchange.models import Bus, Cluster, Installation, Subscription


@dataclass(frozen=True)
class Switch:
    model: type[Model]
    field: str
    paused_text: Any
    resumed_text: Any

    def set(self, target: Model, *, paused: bool) -> bool:
        """Returns whether the switch changed. Only its column is written, so that a concurrent edit is not undone."""
        row = self.model._default_manager.filter(pk=target.pk, **{self.field: not paused})
        return bool(row.update(**{self.field: paused}))


SWITCHES = {
    "bus": Switch(Bus, "paused", _('Paused "%(name)s". Its changes are still registered.'), _('Resumed "%(name)s".')),
    "receiving": Switch(
        Subscription, "receiving_paused", _('Paused receiving of "%(name)s".'), _('Resumed receiving of "%(name)s".')
    ),
    "processing": Switch(
        Subscription, "processing_paused", _('Paused processing of "%(name)s".'), _('Resumed processing of "%(name)s".')
    ),
    "cluster": Switch(Cluster, "paused", _('Paused the cluster "%(name)s".'), _('Resumed the cluster "%(name)s".')),
    "everything": Switch(
        Installation,
        "paused",
        _("Paused everything. Changes are still registered."),
        _("Lifted the pause of everything."),
    ),
}
