"""Tags and filters for the admin's templates."""

import copy
from typing import Any

from django import template
from django.db.models import Model
from django.utils.translation import gettext as _

from exchange.admin.shared import bodies, display
from exchange.admin.shared.base import PAUSE
from exchange.admin.shared.counts import counted
from exchange.admin.shared.viewer import Viewer
from exchange.flows import copy_guard
from exchange.flows.pauses import SWITCHES
from exchange.formats import kinds, serdes
from exchange.models import Bus
from exchange.monitoring.backlog import Backlog

register = template.Library()

for _shown in (
    "ago",
    "breakable",
    "capped",
    "code",
    "flow_badge",
    "has_details",
    "headline",
    "log_block",
    "number",
    "run_log",
    "span",
    "starter",
    "status_badge",
    "timestamp",
):
    register.filter(_shown, getattr(display, _shown))
for _shown in ("body", "headers", "inline", "key_of", "value_of"):
    register.filter(_shown, getattr(bodies, _shown))


@register.filter
def backlog(bus: Bus) -> Backlog:
    return Backlog.of(bus)


@register.filter
def counted_name(changelist: Any) -> str:
    return counted(changelist.opts.model_name, changelist.result_count)


@register.filter
def with_counted_name(changelist: Any) -> Any:
    shown, name = copy.copy(changelist), counted_name(changelist)
    shown.opts = {"verbose_name": name, "verbose_name_plural": name}
    return shown


@register.simple_tag(takes_context=True)
def cause(context: template.RequestContext, row: Any, text: str) -> str:
    return Viewer.of(context.request).cause(row, text)


@register.simple_tag(takes_context=True)
def sees_bodies(context: template.RequestContext, row: Any) -> bool:
    return Viewer.of(context.request).sees_bodies(row)


@register.inclusion_tag("admin/exchange/includes/copy_guard.html", takes_context=True)
def copy_guard_banner(context: template.Context) -> dict[str, Any]:
    return {"mismatch": copy_guard.mismatch(), "perms": context.get("perms")}


@register.inclusion_tag("admin/exchange/includes/switch.html", takes_context=True)
def switch(context: template.RequestContext, name: str, target: Model, *, small: bool = True) -> dict[str, Any]:
    """The Pause or Resume button of one of `SWITCHES`, for those who may press it."""
    paused = getattr(target, SWITCHES[name].field)
    labels = {
        "receiving": (_("Pause receiving"), _("Resume receiving")),
        "processing": (_("Pause processing"), _("Resume processing")),
        "everything": (_("Pause everything"), _("Resume everything")),
    }
    questions = {
        "cluster": _('Pause export to "%(name)s", and receiving from it?') % {"name": target},
        "everything": _("Pause every bus and subscription?"),
    }
    return {
        "allowed": context.request.user.has_perm(PAUSE),
        "view": "admin:exchange_overview_resume" if paused else "admin:exchange_overview_pause",
        "name": name,
        "pk": target.pk,
        "paused": paused,
        "small": small,
        "label": labels.get(name, (_("Pause"), _("Resume")))[paused],
        "question": "" if paused else questions.get(name),
    }


@register.simple_tag
def schema_serdes() -> str:
    return " ".join(filter(kinds.has_schema, serdes.registry.classes))
