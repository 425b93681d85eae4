"""What django-q2 calls. Stored schedules and queued tasks name these functions, so they keep their names."""

from contextlib import suppress
from typing import Any

from exchange.errors import FlowHeld
from exchange.flows.schedules import is_due_this_year
from exchange.incoming import requests as imports
from exchange.incoming.drain import consume
from exchange.models import Bus, Subscription
from exchange.monitoring import presence
from exchange.operations import cleanup
from exchange.outgoing import helpers
from exchange.outgoing import requests as runs
from exchange.outgoing.exporter import export


def export_bus(bus_id: int) -> None:
    with suppress(Bus.DoesNotExist, FlowHeld):
        if is_due_this_year(bus := Bus.objects.get(pk=bus_id)):
            export(bus)


def perform_run(run_id: int) -> None:
    runs.perform_requested(run_id)


def help_run(invitation: dict[str, Any]) -> None:
    helpers.help_run(invitation)


def import_subscription(subscription_id: int) -> None:
    with suppress(Subscription.DoesNotExist, FlowHeld):
        if is_due_this_year(subscription := Subscription.objects.get(pk=subscription_id)):
            consume(subscription, scheduled=True)


def perform_import(subscription_id: int) -> None:
    with suppress(Subscription.DoesNotExist):
        imports.perform_requested(Subscription.objects.get(pk=subscription_id))


def clean_up() -> None:
    cleanup.clean_up()


def heartbeat() -> None:
    presence.beat()
