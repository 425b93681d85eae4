"""Keeps the installed triggers equal to what the sources need."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from django.core.exceptions import ValidationError
from django.db.models import QuerySet
from django.utils.translation import gettext as _

from exchange import db
from exchange.capture.watches import is_log, source_id, watches
from exchange.db.capture import Fault, Watch
from exchange.errors import TableUnavailable
from exchange.mapping.topics import TABLE_PREFIX
from exchange.models import Bus, Installation, Source


@dataclass(frozen=True)
class Problem:
    source: Source
    text: str
    #: The watch to install in order to repair it. None if installing would not help.
    remedy: Watch | None = None


def problems(bus: Bus | None = None) -> list[Problem]:
    return _problems(_sources(bus))


def repair(bus: Bus | None = None) -> list[Problem]:
    """Install triggers that are missing, disabled or outdated, and return the problems that this repaired.

    It removes no trigger of a model: during a deploy, this process may have older code than the one that installed it.
    """
    repaired: list[Problem] = []

    def change() -> None:
        # Look for problems again under the lock, since a source may have changed meanwhile.
        repaired[:] = _install(problems(bus))
        # For a table without a model, remove old triggers: one made for former column names would register every object
        # at each write.
        if on_tables := {problem.source.pk for problem in repaired if problem.source.model.startswith(TABLE_PREFIX)}:
            _synchronise(on_tables)

    if any(problem.remedy for problem in problems(bus)):
        db.triggers().alter(change)
    return repaired


def refusals(source: Source) -> list[str]:
    """The reasons why no trigger could ever watch this source."""
    found = []
    for watch in watches(source):
        if not db.triggers().can_read(watch):
            found.append(_explanation(Fault.VIRTUAL_COLUMN, watch))
        if cause := db.triggers().condition_fault(watch):
            text = _(
                "On a bus that sends changes a trigger applies the filter, and it cannot apply this one: %(cause)s"
            )
            found.append(text % {"cause": cause})
    return found


def orphaned() -> set[int]:
    """The ids of deleted sources that still have triggers."""
    return set(map(source_id, db.triggers().installed())) - set(Source.objects.values_list("pk", flat=True))


def synchronise(source_ids: Collection[int]) -> None:
    """Give these sources exactly the triggers that they need, in one transaction. A deleted source needs none."""
    db.triggers().alter(lambda: _synchronise(source_ids))


def synchronise_all() -> None:
    """Synchronise one source at a time, so that a busy table delays no other. Raises TableUnavailable at the end."""
    busy = None
    for pk in sorted({*orphaned(), *Source.objects.values_list("pk", flat=True)}):
        try:
            synchronise([pk])
        except TableUnavailable as error:
            busy = error
    if busy:
        raise busy


def remove_all(*, only_logs: bool = False) -> None:
    for name in db.triggers().installed():
        if is_log(name) or not only_logs:
            db.triggers().alter(lambda name=name: db.triggers().remove(name))  # type: ignore[misc]


def set_uninstalled(uninstalled: bool) -> None:
    """Remove every trigger and keep runs from reinstalling them, or undo that."""
    Installation.objects.filter(pk=Installation.get().pk).update(uninstalled=uninstalled)
    if uninstalled:
        remove_all()
    else:
        synchronise_all()


def _synchronise(source_ids: Collection[int]) -> None:
    sources = list(Source.objects.filter(pk__in=source_ids))
    found = _problems(sources)
    # If this code cannot make sense of a source, the source's installed triggers must stay.
    untouched = {problem.source.pk for problem in found if not problem.remedy}
    untouched |= _left_to_newer_code() & {source.pk for source in sources}
    wanted = {watch.name for source in sources if source.pk not in untouched for watch in watches(source)}
    unwanted = [name for name in db.triggers().installed() - wanted if source_id(name) in {*source_ids} - untouched]
    _install(found)
    for name in sorted(unwanted):
        db.triggers().remove(name)


def _left_to_newer_code() -> set[int]:
    return set(map(source_id, db.triggers().newer()))


def _sources(bus: Bus | None) -> QuerySet[Source]:
    sources = Source.objects.select_related("bus")
    return sources if bus is None else sources.filter(bus=bus)


def _install(found: list[Problem]) -> list[Problem]:
    for problem in found:
        if problem.remedy:
            db.triggers().install(problem.remedy)
    return [problem for problem in found if problem.remedy]


def _problems(sources: Iterable[Source]) -> list[Problem]:
    found, newer = [], _left_to_newer_code()
    for source in sources:
        if source.pk in newer:
            continue
        try:
            wanted = watches(source)
        except ValidationError as error:
            found.append(Problem(source, " ".join(error.messages)))
            continue
        for watch in wanted:
            if fault := db.triggers().fault(watch):
                remedy = watch if fault.is_repairable else None
                found.append(Problem(source, _explanation(fault, watch), remedy))
    return found


def _explanation(fault: Fault, watch: Watch) -> str:
    if watch.log and fault == Fault.VIRTUAL_COLUMN:
        text = _("A trigger cannot read the virtual generated columns of %(table)s. Exclude them, or make them STORED.")
        return text % {"table": watch.table}
    return {
        Fault.MISSING: _("Triggers on %(table)s are missing. After the repair, verify the bus to find lost changes."),
        Fault.DISABLED: _("Triggers on %(table)s are disabled. After the repair, verify the bus to find lost changes."),
        Fault.OUTDATED: _("Triggers on %(table)s are outdated."),
        Fault.NO_TABLE: _(
            "The database has no table %(table)s with %(columns)s; a view cannot be watched. "
            "Run the migrations, or correct the source."
        ),
        Fault.NO_QUEUE: _("Triggers on %(table)s wait for kafkabus's migrations. Run them."),
        Fault.VIRTUAL_COLUMN: _(
            "A trigger cannot read a virtual generated column, and this source needs %(columns)s of %(table)s. "
            "Make the column STORED, or choose another key."
        ),
    }[fault] % {"table": watch.table, "columns": ", ".join(sorted(watch.needed) if watch.log else watch.columns)}
