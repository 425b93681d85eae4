"""Applies rows of configuration: all of them, or none."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from enum import StrEnum
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError
from django.db import IntegrityError, transaction
from django.db.models import Model, ProtectedError
from django.utils.translation import gettext as _
from import_export.instance_loaders import ModelInstanceLoader

from exchange.capture.editing import edit
from exchange.capture.sources import refuse_unreadable
from exchange.edits.consequences import Consequence, Remedy, Weight
from exchange.edits.review import consequences
from exchange.edits.streams import streams
from exchange.errors import ExchangeError, storable
from exchange.incoming.export_requests import check_askable
from exchange.incoming.replica.coverage import check_mapped, mapped
from exchange.models import Bus, Cluster, Handler, Source, Subscription
from exchange.monitoring.backlog import capped_count
from exchange.operations.privileged import REASON
from exchange.transfer.reading import BadFile, FileRow, is_empty
from exchange.transfer.resources import RESOURCES, ConfigurationResource, tolerated


class Action(StrEnum):
    ADD = "add"
    CHANGE = "change"
    DELETE = "delete"
    KEEP = "keep"


@dataclass
class PlannedRow:
    """What one row does, or why it cannot."""

    model: type[Model]
    place: str
    name: str
    action: Action = Action.KEEP
    instance: Any = None
    #: Kept apart from `instance`, so that a deleted object has it too.
    pk: int | None = None
    #: The old and the new value, by column. A new object's old values are the defaults.
    changes: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def import_rows(
    tables: Mapping[type[Model], Sequence[FileRow]],
    *,
    preview: bool = False,
    prune: bool = False,
    may: Callable[[Action], bool] = lambda action: True,
    barred: Callable[[], set[Model]] = set,
) -> list[PlannedRow]:
    """Returns what each row does. Nothing is stored in a preview, or if any row has errors. Raises BadFile.

    `prune` deletes the objects, of the models in `tables`, that no row names. `may` says whether the user is allowed an
    action, and `barred` returns the objects that the user may neither change nor create.
    """
    resources = {model: resource() for model, resource in RESOURCES.items() if model in tables}
    for model, resource in resources.items():
        _check_columns(resource, tables[model])
    with edit():
        before, old_streams, working = barred(), streams(), mapped()
        plan = [
            planned
            for model, resource in resources.items()
            for planned in _import_table(resource, tables[model], preview, may)
        ]
        if prune and not failed(plan):
            plan += _prune(list(resources), plan)
        if not failed(plan):
            _check_flows(resources, plan, working)
            _refuse_privileged(before | barred(), plan)
            _add_notes(consequences(old_streams), plan, preview)
        if preview or failed(plan):
            transaction.set_rollback(True)
    return plan


def failed(plan: Sequence[PlannedRow]) -> list[PlannedRow]:
    return [planned for planned in plan if planned.errors]


def _refuse_privileged(barred: set[Model], plan: Sequence[PlannedRow]) -> None:
    for planned in plan:
        if planned.action != Action.KEEP and planned.instance in barred:
            planned.errors.append(str(REASON))


def _add_notes(found: Sequence[Consequence], plan: Sequence[PlannedRow], preview: bool) -> None:
    """Adds each consequence to the notes of the changed row that most likely caused it."""
    changed = {(one.model, one.pk): one for one in plan if one.action != Action.KEEP}
    for consequence in found:
        source, bus = consequence.source, consequence.source.bus
        causes = [(Source, source.pk), (Bus, bus.pk), (Handler, bus.handler_id), (Cluster, bus.cluster_id)]
        planned = next(changed[cause] for cause in (*causes, *changed) if cause in changed)
        if consequence.weight != Weight.REFUSAL:
            # Only a preview leaves time to send first.
            remedies = [one for one in consequence.remedies if preview or one != Remedy.SEND_FIRST]
            planned.notes.append(" ".join([str(consequence), *(_advice(one, bus) for one in remedies)]))
        elif consequence.intrudes:
            Bus.objects.filter(pk=bus.pk).update(paused=True)
            paused = _('"%(bus)s" is therefore paused, and its changes wait until you resume it.') % {"bus": bus}
            planned.notes.append(f"{tolerated(consequence.text)} {paused}")
        else:
            planned.notes.append(tolerated(consequence.text))


def _advice(remedy: Remedy, bus: Bus) -> str:
    return {
        Remedy.SEND_FIRST: _("To send them first, run exchange_export %(bus)s before the file is applied."),
        Remedy.BACKFILL: _("To backfill, run exchange_backfill %(bus)s."),
        Remedy.REMOVE_OLD_KEYS: _(
            "To remove old keys, run exchange_verify %(bus)s --repair --strays delete. That also deletes what other "
            "producers, deleted buses and other installations have written to the bus's topics."
        ),
    }[remedy] % {"bus": shlex.quote(bus.name)}


def _check_columns(resource: ConfigurationResource, rows: Sequence[FileRow]) -> None:
    known = resource.get_export_headers()
    for row in rows:
        for column, cell in row.cells.items():
            if column in Cluster.SECRETS and not is_empty(cell):
                text = _('Secrets do not travel in files. Remove "%(column)s", and type it on the cluster\'s page.')
                raise BadFile(text % {"column": column})
            # A misspelt column would leave its setting at the default, unnoticed.
            if column not in known and not is_empty(cell):
                text = _('%(place)s has the unknown column "%(column)s". Remove it, or name it one of: %(known)s.')
                offered = ", ".join(get_close_matches(column, known) or known)
                raise BadFile(text % {"place": row.place, "column": storable(column), "known": offered})


def _import_table(
    resource: ConfigurationResource, rows: Sequence[FileRow], preview: bool, may: Callable[[Action], bool]
) -> Iterator[PlannedRow]:
    places: dict[int, str] = {}
    for row in rows:
        planned = _import_row(resource, row, preview)
        if planned.instance and (first := places.setdefault(planned.instance.pk, row.place)) != row.place:
            planned.errors.append(_("%(place)s has the same name. Remove one of them.") % {"place": first})
        elif planned.action != Action.KEEP and not may(planned.action):
            adding = planned.action == Action.ADD
            planned.errors.append(_("You may not add this.") if adding else _("You may not change this."))
        yield planned


def _import_row(resource: ConfigurationResource, row: FileRow, preview: bool) -> PlannedRow:
    name = ": ".join(str(row.cells[column] or "").strip() for column in resource.get_import_id_fields())
    planned = PlannedRow(resource._meta.model, row.place, storable(name))
    with transaction.atomic():
        result = resource.import_row(
            dict(row.cells), ModelInstanceLoader(resource), row_number=0, dry_run=preview, using_transactions=True
        )
        if error := result.validation_error or next((failure.error for failure in result.errors), None):
            transaction.set_rollback(True)
            planned.errors = _messages(error)
            return planned
    planned.instance, planned.pk, planned.notes = result.instance, result.instance.pk, resource.notes
    if not result.is_skip():
        planned.action = Action.ADD if result.is_new() else Action.CHANGE
        before, after = resource.before, resource.values(result.instance)
        planned.changes = {column: (before[column], new) for column, new in after.items() if before[column] != new}
    return planned


def _messages(error: Exception) -> list[str]:
    if isinstance(error, ValidationError):
        by_column = ValidationError(error.update_error_dict({})).message_dict
        return [
            storable(text if column == NON_FIELD_ERRORS else f"{column}: {text}")
            for column, texts in by_column.items()
            for text in texts
        ]
    if isinstance(error, ProtectedError):
        users = ", ".join(sorted(map(str, error.protected_objects)))
        return [_("The file leaves this out, but these still use it: %(users)s.") % {"users": users}]
    if isinstance(error, IntegrityError):
        return [_("Someone else has just changed this. Try again. (%(error)s)") % {"error": error}]
    if isinstance(error, ExchangeError):
        return [str(error)]
    raise error


def _prune(models: Sequence[type[Model]], plan: Sequence[PlannedRow]) -> list[PlannedRow]:
    deletions = []
    for model in reversed(models):
        named = [planned.instance.pk for planned in plan if planned.model is model]
        for instance in model._default_manager.exclude(pk__in=named):
            name = f"{instance.bus}: {instance}" if isinstance(instance, Source) else str(instance)
            deletions.append(PlannedRow(model, "", name, Action.DELETE, pk=instance.pk))
            if isinstance(instance, Bus) and (events := capped_count(instance.events.all())):
                text = _("Its unsent events are dropped, and never reach Kafka: %(count)d.")
                deletions[-1].notes.append(text % {"count": events})
            try:
                instance.delete()
            except ProtectedError as error:
                deletions[-1].errors = _messages(error)
    return deletions


def _check_flows(
    resources: Mapping[type[Model], ConfigurationResource],
    plan: Sequence[PlannedRow],
    working: set[int],
) -> None:
    """Rows that are each valid can still disagree with one another, or with what is stored."""
    checked = set()
    for planned in reversed(plan):
        if planned.action not in (Action.ADD, Action.CHANGE):
            continue
        if planned.model is Handler:
            try:
                check_askable(planned.instance)
            except ValidationError as error:
                planned.errors += _messages(error)
        for flow in resources[planned.model].flows(planned.instance):
            if flow in checked:
                continue
            checked.add(flow)
            try:
                flow.clean()
                if isinstance(flow, Bus):
                    flow.check_sources(flow.sources.all())
                    _check_loggable(flow)
                else:
                    _check_mapped(flow, planned, is_strict=flow.pk in working)
            except (ValidationError, ExchangeError) as error:
                planned.errors += [f'{flow._meta.verbose_name} "{flow}": {text}' for text in _messages(error)]


def _check_loggable(bus: Bus) -> None:
    """Checks the stored sources too, since a file can make a bus send changes without naming them."""
    for source in bus.sources.all() if bus.sends_changes else ():
        refuse_unreadable(source)


def _check_mapped(subscription: Subscription, planned: PlannedRow, *, is_strict: bool) -> None:
    """A topic that the handler maps to no model is only a warning, unless the subscription worked before the import."""
    try:
        check_mapped(subscription.handler, subscription.topic)
    except ValidationError as error:
        if is_strict:
            raise
        planned.notes += map(tolerated, error.messages)
