"""Connects Django's and django-q2's signals to the app."""

import logging
import sys
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connection, transaction
from django.db.migrations.executor import MigrationExecutor
from django.db.models.signals import post_delete, post_migrate, post_save, pre_delete, pre_migrate
from django.dispatch import receiver
from django_q.models import Schedule
from django_q.signals import post_spawn

from exchange import db
from exchange.capture import migrating, sources  # noqa: F401
from exchange.capture.history import Plan
from exchange.db import views
from exchange.edits.migrations import notices
from exchange.errors import TableUnavailable
from exchange.flows import copy_guard, purge, schedules
from exchange.incoming.starting import start_from_now
from exchange.leases.holder import end_leases
from exchange.models import Bus, RetryRow, Subscription
from exchange.monitoring import presence
from exchange.transfer.startup import require_usable_file

logger = logging.getLogger("exchange")


@receiver(post_save, sender=Bus)
def schedule_bus(instance: Bus, **_: Any) -> None:
    schedules.schedule_flow(instance, "exchange.tasks.export_bus")


@receiver(post_save, sender=Subscription)
def schedule_subscription(instance: Subscription, **_: Any) -> None:
    schedules.schedule_flow(instance, "exchange.tasks.import_subscription")


@receiver(post_save, sender=Subscription)
def start_subscription(instance: Subscription, **_: Any) -> None:
    if instance.start == Subscription.Start.LATEST:
        pk = instance.pk
        transaction.on_commit(lambda: start_from_now(pk), robust=True)


@receiver(pre_delete, sender=Bus)
@receiver(pre_delete, sender=Subscription)
def retire_flow(sender: Any, instance: Bus | Subscription, **_: Any) -> None:
    """Take the row locks now, so that nothing waits for a row later, while the sources' tables are locked."""
    db.triggers().read_committed()
    sender.objects.select_for_update().filter(pk=instance.pk).exists()
    schedules.unschedule_flow(instance)
    end_leases(instance)  # Work that is under way can then store nothing more.


@receiver(post_delete, sender=Bus)
@receiver(post_delete, sender=Subscription)
def purge_flow(sender: Any, **_: Any) -> None:
    purge.purge_on_commit(sender)


@receiver(post_spawn)
def announce_worker(**_: Any) -> None:
    presence.announce()


@receiver(pre_migrate)
def before_migrations(sender: Any, using: str, plan: Plan = (), **_: Any) -> None:
    if sender.label == "exchange" and using == DEFAULT_DB_ALIAS:
        require_usable_file(plan)  # First, so that a refusal leaves everything as it was.
    if _concerns_us(sender, using):
        migrating.before_migrations(plan, tables_are_current=_tables_are_current())


@receiver(post_migrate)
def after_migrations(
    sender: Any, using: str, plan: Plan = (), verbosity: int = 1, stdout: Any = None, **_: Any
) -> None:
    if sender.label == "exchange" and using == DEFAULT_DB_ALIAS and migrating.uninstalls(plan):
        _remove_schedules()
    if not _concerns_us(sender, using):
        return
    for notice in notices(plan) if verbosity and plan else ():
        (stdout or sys.stdout).write(f"  kafkabus: {notice}\n")
    if not _tables_are_current():
        migrating.carry_names(plan)  # No later plan holds these migrations.
        return
    views.create_missing()
    copy_guard.mismatch()  # The first call stores the environment's name in the database.
    schedules.schedule_upkeep()
    schedules.drop_years()
    try:
        migrating.after_migrations(plan)
    except TableUnavailable as error:
        logger.warning("%s Each bus's next run tries as well.", error)


def _remove_schedules() -> None:
    if Schedule._meta.db_table in connection.introspection.table_names():
        schedules.remove_all()


def _concerns_us(app: Any, using: str) -> bool:
    return (
        app.label == "exchange"
        and using == DEFAULT_DB_ALIAS
        and connection.vendor in db.VENDORS
        and RetryRow._meta.db_table in connection.introspection.table_names()
    )


def _tables_are_current() -> bool:
    executor = MigrationExecutor(connection)
    graph = executor.loader.graph
    return not executor.migration_plan([*graph.leaf_nodes("exchange"), *graph.leaf_nodes("django_q")])
