"""django-q2's schedules and tasks, kept in step with the flows."""

from typing import Any

from croniter import croniter
from django.utils import timezone
from django_q.models import Schedule
from django_q.tasks import async_task

from exchange.models.configuration import Flow, without_year

# django-q2 neither stores nor retries our tasks: a run has its own record, and the next run does what a failed one
# left.
_TASK_OPTIONS = {"save": False, "ack_failure": True}


def queue_task(function: str, *arguments: Any) -> None:
    async_task(function, *arguments, q_options=dict(_TASK_OPTIONS))


def schedule_flow(flow: Flow, function: str) -> None:
    if flow.enabled and (flow.schedule_cron or flow.schedule_minutes):
        _schedule(
            _name(flow), function, (flow.pk,), minutes=flow.schedule_minutes, cron=without_year(flow.schedule_cron)
        )
    else:
        unschedule_flow(flow)


def unschedule_flow(flow: Flow) -> None:
    Schedule.objects.filter(name=_name(flow)).delete()


def is_due_this_year(flow: Flow) -> bool:
    """Applies the year of a stored cron expression. The form refuses years, and the django-q2 schedule omits them."""
    if without_year(flow.schedule_cron) == flow.schedule_cron:
        return True
    years = croniter.expand(flow.schedule_cron)[0][-1]
    return "*" in years or timezone.now().astimezone(timezone.get_current_timezone()).year in years


def drop_years() -> None:
    """Removes the year from the cron schedules that the first release made."""
    for schedule in _ours().exclude(cron=None):
        _ours().filter(pk=schedule.pk).update(cron=without_year(schedule.cron))


def remove_all() -> None:
    _ours().delete()


def schedule_upkeep() -> None:
    _schedule("exchange: heartbeat", "exchange.tasks.heartbeat", (), minutes=1)
    _schedule("exchange: watch", "exchange.monitoring.tasks.watch", (), minutes=1)
    _schedule("exchange: clean-up", "exchange.tasks.clean_up", (), minutes=60)


def _ours() -> Any:
    return Schedule.objects.filter(name__startswith="exchange: ", func__startswith="exchange.")


def _name(flow: Flow) -> str:
    return f"exchange: {flow._meta.model_name} {flow.pk}"


def _schedule(name: str, function: str, arguments: tuple[int, ...], *, minutes: int | None, cron: str = "") -> None:
    wanted = {
        "func": function,
        "args": repr(arguments),
        "kwargs": repr({"q_options": _TASK_OPTIONS}),
        "schedule_type": Schedule.CRON if cron else Schedule.MINUTES,
        "minutes": None if cron else minutes,
        "cron": cron or None,
        "repeats": -1,
    }
    # An unchanged schedule keeps its next run, however often its flow is saved.
    if not Schedule.objects.filter(name=name, **wanted).exists():
        schedule = Schedule(name=name, next_run=timezone.now(), **wanted)
        if cron:
            schedule.next_run = schedule.calculate_next_run()
        Schedule.objects.filter(name=name).delete()
        schedule.save()
