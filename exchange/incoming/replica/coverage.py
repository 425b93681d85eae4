"""Checks that a `models` handler maps the topics that its subscriptions read.

Only edits are checked, so that a fault which is already stored does not prevent other changes.
"""

from contextlib import suppress

from django.core.exceptions import ValidationError
from django.utils.translation import gettext as _

from exchange.handlers import registry
from exchange.incoming.replica.handler import ModelsHandler
from exchange.incoming.replica.mapping import Mapping
from exchange.models import Handler, Subscription


def check_mapped(handler: Handler, topic: str) -> None:
    # A subclass may route its messages in a way of its own.
    if registry.classes.get(handler.implementation) is not ModelsHandler or Mapping(handler.parameters).read_by(topic):
        return
    text = _('This handler maps no model to "%(topic)s". Add the topic to its parameters, which name: %(names)s.')
    raise ValidationError(text % {"topic": topic or "*", "names": ", ".join(handler.parameters["topics"])})


def check_still_mapped(edited: Handler) -> None:
    """Refuse an edit that would leave a subscription's topic without a model. Call it before saving."""
    for subscription in Subscription.objects.filter(handler=edited.pk).select_related("handler"):
        if _is_mapped(subscription.handler, subscription.topic):
            try:
                check_mapped(edited, subscription.topic)
            except ValidationError as error:
                raise ValidationError(
                    f'{subscription._meta.verbose_name} "{subscription}": {error.messages[0]}'
                ) from None


def mapped() -> set[int]:
    """The ids of the subscriptions that pass `check_mapped`."""
    subscriptions = Subscription.objects.select_related("handler")
    return {one.pk for one in subscriptions if _is_mapped(one.handler, one.topic)}


def _is_mapped(handler: Handler, topic: str) -> bool:
    with suppress(ValidationError):
        check_mapped(handler, topic)
        return True
    return False
