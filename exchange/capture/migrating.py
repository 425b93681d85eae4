"""Carries triggers and sources through the host's migrations and flushes."""

from exchange import db
from exchange.capture import triggers
from exchange.capture.renames import Plan, follow
from exchange.models import Installation, Source
from exchange.operations.purge import purge_orphans

_QUEUE = "0002_queue"


def before_migrations(plan: Plan, *, tables_are_current: bool) -> None:
    # Without the queue's table, a trigger would fail every write.
    leaving = any(backwards and step.app_label == "exchange" and step.name <= _QUEUE for step, backwards in plan)
    # Ours remake no table that a trigger names, so writers stay watched during an upgrade.
    only_ours = all(step.app_label == "exchange" for step, _ in plan)
    if leaving or not (only_ours or db.triggers().survive_migrations):
        triggers.remove_all()
    elif plan and tables_are_current and not Installation.get().uninstalled:
        # A trigger follows a renamed column by its position, which a restore from a dump may have moved.
        triggers.mend()


def uninstalls(plan: Plan) -> bool:
    return any(backwards and (step.app_label, step.name) == ("exchange", "0001_initial") for step, backwards in plan)


def after_migrations(plan: Plan) -> None:
    for source in Source.objects.all() if plan else ():
        follow(source, plan)
        values = {setting: getattr(source, setting) for setting in ("model", *Source.NAME_LISTS)}
        Source.objects.filter(pk=source.pk).update(**values)
    if not Installation.get().uninstalled:
        triggers.synchronise_all()
    if not plan:
        # A flush empties tables in any order, and their triggers register for sources that are gone.
        purge_orphans(Source)
