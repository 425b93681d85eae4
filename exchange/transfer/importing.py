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
from exchange.edits.consequences import Consequence, Remedy, Weight, consequences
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
    #: Also of an object that is deleted.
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
    """Nothing is stored in a preview, or if any outcome has errors. Raises BadFile.

    `prune` deletes whatever, of the kinds in `tables`, no row names. `may` says what the user is allowed,
    and `barred` gives the objects that they may neither change nor make.
    """
    resources = {model: resource() for model, resource in RESOURCES.items() if model in tables}
    for model, resource in resources.items():
        _check_columns(resource, tables[model])
    with edit():
        before, old_streams, working = barred(), streams(), mapped()
        outcomes = [
            outcome
            for model, resource in resources.items()
            for outcome in _import_table(resource, tables[model], preview, may)
        ]
        if prune and not failed(outcomes):
            outcomes += _prune(list(resources), outcomes)
        if not failed(outcomes):
            _check_flows(resources, outcomes, working)
            _refuse(before | barred(), outcomes)
            _tell(consequences(old_streams), outcomes, preview)
        if preview or failed(outcomes):
            transaction.set_rollback(True)
    return outcomes


def failed(outcomes: Sequence[PlannedRow]) -> list[PlannedRow]:
    return [outcome for outcome in outcomes if outcome.errors]


def _refuse(barred: set[Model], outcomes: Sequence[PlannedRow]) -> None:
    for outcome in outcomes:
        if outcome.action != Action.KEEP and outcome.instance in barred:
            outcome.errors.append(str(REASON))


def _tell(found: Sequence[Consequence], outcomes: Sequence[PlannedRow], preview: bool) -> None:
    """Each goes to the row that is nearest to its cause."""
    changed = {(one.model, one.pk): one for one in outcomes if one.action != Action.KEEP}
    for consequence in found:
        source, bus = consequence.source, consequence.source.bus
        causes = [(Source, source.pk), (Bus, bus.pk), (Handler, bus.handler_id), (Cluster, bus.cluster_id)]
        outcome = next(changed[cause] for cause in (*causes, *changed) if cause in changed)
        if consequence.weight != Weight.REFUSAL:
            # Only a preview leaves time to send first.
            remedies = [one for one in consequence.remedies if preview or one != Remedy.SEND_FIRST]
            outcome.notes.append(" ".join([str(consequence), *(_advice(one, bus) for one in remedies)]))
        elif consequence.intrudes:
            Bus.objects.filter(pk=bus.pk).update(paused=True)
            paused = _('"%(bus)s" is therefore paused, and its changes wait until you resume it.') % {"bus": bus}
            outcome.notes.append(f"{tolerated(consequence.text)} {paused}")
        else:
            outcome.notes.append(tolerated(consequence.text))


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
        outcome = _import_row(resource, row, preview)
        if outcome.instance and (first := places.setdefault(outcome.instance.pk, row.place)) != row.place:
            outcome.errors.append(_("%(place)s has the same name. Remove one of them.") % {"place": first})
        elif outcome.action != Action.KEEP and not may(outcome.action):
            adding = outcome.action == Action.ADD
            outcome.errors.append(_("You may not add this.") if adding else _("You may not change this."))
        yield outcome


def _import_row(resource: ConfigurationResource, row: FileRow, preview: bool) -> PlannedRow:
    name = ": ".join(str(row.cells[column] or "").strip() for column in resource.get_import_id_fields())
    outcome = PlannedRow(resource._meta.model, row.place, storable(name))
    with transaction.atomic():
        result = resource.import_row(
            dict(row.cells), ModelInstanceLoader(resource), row_number=0, dry_run=preview, using_transactions=True
        )
        if error := result.validation_error or next((failure.error for failure in result.errors), None):
            transaction.set_rollback(True)
            outcome.errors = _messages(error)
            return outcome
    outcome.instance, outcome.pk, outcome.notes = result.instance, result.instance.pk, resource.notes
    if not result.is_skip():
        outcome.action = Action.ADD if result.is_new() else Action.CHANGE
        before, after = resource.before, resource.values(result.instance)
        outcome.changes = {column: (before[column], new) for column, new in after.items() if before[column] != new}
    return outcome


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


def _prune(models: Sequence[type[Model]], outcomes: Sequence[PlannedRow]) -> list[PlannedRow]:
    deletions = []
    for model in reversed(models):
        named = [outcome.instance.pk for outcome in outcomes if outcome.model is model]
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
    outcomes: Sequence[PlannedRow],
    working: set[int],
) -> None:
    """Rows that are each valid can still disagree with one another, or with what is stored."""
    checked = set()
    for outcome in reversed(outcomes):
        if outcome.action not in (Action.ADD, Action.CHANGE):
            continue
        if outcome.model is Handler:
            try:
                check_askable(outcome.instance)
            except ValidationError as error:
                outcome.errors += _messages(error)
        for flow in resources[outcome.model].flows(outcome.instance):
            if flow in checked:
                continue
            checked.add(flow)
            try:
                flow.clean()
                if isinstance(flow, Bus):
                    flow.check_sources(flow.sources.all())
                    _check_loggable(flow)
                else:
                    _check_mapped(flow, outcome, is_strict=flow.pk in working)
            except (ValidationError, ExchangeError) as error:
                outcome.errors += [f'{flow._meta.verbose_name} "{flow}": {text}' for text in _messages(error)]


def _check_loggable(bus: Bus) -> None:
    """A file can switch a bus without naming its sources."""
    for source in bus.sources.all() if bus.sends_changes else ():
        refuse_unreadable(source)


def _check_mapped(subscription: Subscription, outcome: PlannedRow, *, is_strict: bool) -> None:
    """A file may bring this fault along, but it may not break a subscription that works."""
    try:
        check_mapped(subscription.handler, subscription.topic)
    except ValidationError as error:
        if is_strict:
            raise
        outcome.notes += map(tolerated, error.messages)
