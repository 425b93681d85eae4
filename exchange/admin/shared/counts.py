"""A model's name in the form that follows a number. Django knows two such forms, and Russian needs three."""

from collections.abc import Callable

from django.utils.translation import npgettext

_NAMES: dict[str | None, Callable[[int], str]] = {
    "bus": lambda count: npgettext("after a number", "bus", "buses", count),
    "cluster": lambda count: npgettext("after a number", "cluster", "clusters", count),
    "event": lambda count: npgettext("after a number", "event", "events", count),
    "exportrun": lambda count: npgettext("after a number", "export run", "export runs", count),
    "handler": lambda count: npgettext("after a number", "handler", "handlers", count),
    "incomingmessage": lambda count: npgettext("after a number", "incoming message", "incoming messages", count),
    "loggedchange": lambda count: npgettext("after a number", "logged change", "logged changes", count),
    "messagehash": lambda count: npgettext("after a number", "message hash", "message hashes", count),
    "outgoingmessage": lambda count: npgettext("after a number", "outgoing message", "outgoing messages", count),
    "registration": lambda count: npgettext("after a number", "registration", "registrations", count),
    "source": lambda count: npgettext("after a number", "source", "sources", count),
    "subscription": lambda count: npgettext("after a number", "subscription", "subscriptions", count),
    "verification": lambda count: npgettext("after a number", "verification", "verifications", count),
}


def counted(model_name: str | None, count: int) -> str:
    return _NAMES[model_name](count)
