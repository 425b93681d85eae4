"""The verify card on a flow's page."""

from typing import Any

from django import template

from exchange.admin.overview.verification import card
from exchange.models import Bus, Subscription
from exchange.verify.verifying import is_replica

register = template.Library()
register.filter(is_replica)


@register.inclusion_tag("admin/exchange/verification/card.html", takes_context=True)
def verification_card(context: template.Context, flow: Bus | Subscription) -> dict[str, Any]:
    return card(flow) | {"perms": context.get("perms")}
