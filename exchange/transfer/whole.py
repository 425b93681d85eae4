"""The whole configuration as one JSON file, for deployment."""

from pathlib import Path
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model

from exchange.errors import ExchangeError
from exchange.mapping.filters import by_level
from exchange.mapping.names import split
from exchange.mapping.relations import relations_along
from exchange.mapping.topics import TABLE_PREFIX
from exchange.mapping.watchable import watchable_model
from exchange.models import Bus, Cluster, Handler, Source, Subscription
from exchange.transfer.cells import whole_number
from exchange.transfer.importing import Action, PlannedRow, failed, import_rows
from exchange.transfer.reading import BadFile, FileRow, json_rows, read_json
from exchange.transfer.resources import RESOURCES
from exchange.transfer.writing import json_text

VERSION = 1
_SECTIONS: dict[type[Model], str] = {
    Cluster: "clusters",
    Handler: "handlers",
    Bus: "buses",
    Source: "sources",
    Subscription: "subscriptions",
}


def configuration_text() -> str:
    """The same configuration gives the same text, so that the file suits version control."""
    sections = {section: RESOURCES[model]().export().dict for model, section in _SECTIONS.items()}
    return json_text({"version": VERSION, **sections})


def apply_file(path: Path, *, preview: bool = False, prune: bool = False) -> list[str]:
    """All or nothing. Returns a line for each change and each note. Raises ExchangeError with every fault."""
    try:
        plan = import_rows(_tables(read_json(path.read_bytes())), preview=preview, prune=prune)
    except OSError as error:
        raise ExchangeError(f"Cannot read the configuration file {path}: {error.strerror}.") from None
    except BadFile as error:
        raise ExchangeError(f"Nothing of {path} was applied. {error}") from None
    if faults := [f"{_title(planned)}: {error}" for planned in failed(plan) for error in planned.errors]:
        raise ExchangeError("\n  ".join([f"Nothing of {path} was applied.", *faults]))
    return [line for planned in plan for line in _lines(planned)]


def unknown_names(path: Path) -> list[str]:
    """Finds faults in the file's structure, and names in its sources that the models lack. It needs no database."""
    try:
        rows = _tables(read_json(path.read_bytes())).get(Source, [])
    except OSError as error:
        return [f"Cannot read the configuration file {path}: {error.strerror}."]
    except BadFile as error:
        return [str(error)]
    faults, fields = [], RESOURCES[Source]().fields
    for row in rows:
        try:
            names = row.cells.keys() & {"model", *Source.DOCUMENT_SETTINGS}
            cells = {name: fields[name].clean(row.cells) for name in sorted(names)}
            source = Source(**{name: value for name, value in cells.items() if value})
            source.clean_shapes()
            if source.model.startswith(TABLE_PREFIX):
                continue  # Only the database knows this table, and a migration may still create it.
            if not {"children", "related", "fields"} <= names:
                _leave_embedding_open(source)
            source.document().check_exclude(source.exclude, allow_removed=True)
        except ValidationError as error:
            faults.append(f"{row.place}: {' '.join(error.messages)}")
        except ValueError as error:
            faults.append(f"{row.place}: {error}")
    return faults


def _leave_embedding_open(source: Source) -> None:
    """Embeds every relation that the row mentions, since the stored source may embed more than the file says."""
    model, narrowed = watchable_model(source.model, source.key_fields), by_level(source.filter)
    for prefix in {split(path)[0] for path in (*source.exclude, *source.mask, *source.rename, *narrowed)} - {""}:
        crossed = relations_along(model, prefix[:-1])
        is_list = prefix in narrowed or (crossed and crossed[-1].is_many)
        (source.children if is_list else source.related).append(prefix[:-1])
    # A renamed path that ends at a relation is not checked, since the stored source may embed that relation.
    source.rename = {
        path: name for path, name in source.rename.items() if len(relations_along(model, path)) <= path.count(".")
    }


def _tables(given: Any) -> dict[type[Model], list[FileRow]]:
    if not isinstance(given, dict) or "version" not in given:
        raise BadFile('It has no "version". "exchange_config write" shows the form of the file.')
    if whole_number(str(given["version"])) != VERSION:
        raise BadFile(f"Its version is {given['version']!r}, and this release reads version {VERSION}.")
    if unknown := given.keys() - {"version", *_SECTIONS.values()}:
        raise BadFile(f"It has the unknown section {min(unknown)!r}. There are: {', '.join(_SECTIONS.values())}.")
    return {model: _rows(model, given[section]) for model, section in _SECTIONS.items() if section in given}


def _rows(model: type[Model], items: Any) -> list[FileRow]:
    try:
        rows = json_rows(items, RESOURCES[model]().get_import_id_fields())
    except BadFile as error:
        raise BadFile(f'In "{_SECTIONS[model]}": {error}') from None
    return [FileRow(f'{row.place} of "{_SECTIONS[model]}"', row.cells) for row in rows]


def _title(planned: PlannedRow) -> str:
    return f'{planned.model._meta.model_name} "{planned.name}"'


def _lines(planned: PlannedRow) -> list[str]:
    columns = f": {', '.join(planned.changes)}" if planned.action == Action.CHANGE else ""
    change = [] if planned.action == Action.KEEP else [f"{planned.action} {_title(planned)}{columns}"]
    return [*change, *(f"note: {note}" for note in planned.notes)]
