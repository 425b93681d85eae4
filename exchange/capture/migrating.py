"""Carries triggers and sources through the host's migrations and flushes."""

from typing import Any

from django.db import connection
from django.db.models import Model

from exchange import db
from exchange.capture import triggers
from exchange.capture.history import MigrationHistory, Plan
from exchange.capture.renames import carried_filter, follow
from exchange.flows.purge import purge_orphans
from exchange.models import Backfill, Bus, Installation, Source

_QUEUE, _LOG = "0002_queue", "0010_change_log"


def before_migrations(plan: Plan, *, tables_are_current: bool) -> None:
    # Without the queue's table, a trigger would fail every write.
    undone = {step.name for step, backwards in plan if backwards and step.app_label == "exchange"}
    leaving = any(name <= _QUEUE for name in undone)
    # Our own migrations remake no table that a trigger names, so capture can stay on during an upgrade.
    only_ours = all(step.app_label == "exchange" for step, _ in plan)
    if leaving or not (only_ours or db.triggers().survive_migrations):
        triggers.remove_all()
    elif _LOG in undone:
        triggers.remove_all(only_logs=True)
    elif plan and tables_are_current and not Installation.get().uninstalled:
        # A trigger follows a renamed column by its position, which a restore from a dump may have moved.
        triggers.repair()


def uninstalls(plan: Plan) -> bool:
    return any(backwards and (step.app_label, step.name) == ("exchange", "0001_initial") for step, backwards in plan)


def stored_sources() -> list[Source]:
    """Unsaved copies of the sources, with only the settings whose columns our migrations have created so far."""
    buses = {values["id"]: Bus(**values) for values in Bus.objects.values("id", *{"sends"}.intersection(_columns(Bus)))}
    stored = Source.objects.values("id", "bus_id", *_settings())
    return [Source(bus=buses[values.pop("bus_id")], **values) for values in stored]


def carry_names(plan: Plan) -> None:
    """Apply the plan's renames to stored sources and backfills.

    It bypasses the save signals, which would mistake a filter with a renamed field for a new filter.
    """
    if not (plan and (sources := stored_sources())):
        return
    history, settings = MigrationHistory.of(plan), _settings()
    partial: Any = Backfill.objects.filter(finished_at=None).exclude(filter={})
    has_filters = "filter" in _columns(Backfill)
    for source in sources:
        model = history.label(source.model)[1]
        for pk, given in list(partial.filter(source=source.pk).values_list("pk", "filter")) if has_filters else ():
            Backfill.objects.filter(pk=pk).update(filter=carried_filter(history, model, given))
        follow(source, history)
        Source.objects.filter(pk=source.pk).update(**{setting: getattr(source, setting) for setting in settings})


def after_migrations(plan: Plan) -> None:
    carry_names(plan)
    if not Installation.get().uninstalled:
        triggers.synchronise_all()
    if not plan:
        # A flush empties tables in any order, and their triggers register for sources that are gone.
        purge_orphans(Source)


def _settings() -> set[str]:
    return {"model", *Source.DOCUMENT_SETTINGS} & _columns(Source)


def _columns(model: type[Model]) -> set[str]:
    with connection.cursor() as cursor:
        return {one.name for one in connection.introspection.get_table_description(cursor, model._meta.db_table)}
