"""Applies the renames and removals of migrations to every path in a source's settings."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from django.core.exceptions import FieldDoesNotExist
from django.db.models import Model

from exchange.capture.history import MigrationHistory, StepKind
from exchange.mapping.filters import ANY, NOT
from exchange.mapping.names import split
from exchange.mapping.relations import relations
from exchange.models import Source


class Segment(NamedTuple):
    """One name in a dotted path or a lookup, traced through a migration plan."""

    #: The name after the plan.
    name: str
    #: The field or relation of the current model. None if the model has none.
    field: Any = None
    is_gone: bool = False
    #: The name before the plan, if a new field has taken it.
    taken: str = ""


def walk(
    history: MigrationHistory, model: type[Model] | None, names: Iterable[str], reverse: StepKind
) -> list[Segment]:
    """Trace each name of a path. Whatever follows a column or an unknown name, such as a lookup, stays as it is."""
    found = []
    for name in names:
        found.append(_segment(history, model, name, reverse) if model else Segment(name))
        model = getattr(found[-1].field, "related_model", None)
    return found


def carried_path(history: MigrationHistory, model: type[Model] | None, path: str) -> str:
    return _joined(walk(history, model, path.split("."), StepKind.ACCESSOR))


def carried_filter(history: MigrationHistory, model: type[Model] | None, given: Mapping[str, Any]) -> dict[str, Any]:
    found = {}
    for key, value in given.items():
        *above, last = key.split(".")
        lists = walk(history, model, above, StepKind.ACCESSOR)
        inner = getattr(lists[-1].field, "related_model", None) if lists else model
        if last == ANY:
            term: Any = [carried_filter(history, inner, one) for one in value]
        elif last == NOT:
            term = carried_filter(history, inner, value)
        else:
            last, term = _joined(walk(history, inner, last.split("__"), StepKind.QUERY_NAME), "__"), value
        found[_joined([*lists, Segment(last)])] = term
    return found


def follow(source: Source, history: MigrationHistory) -> None:
    """Change the instance's names to those after the plan. Nothing is stored."""
    source.model, model = history.label(source.model)
    paths = {
        path: walk(history, model, path.split("."), StepKind.ACCESSOR)
        for setting in (*Source.NAME_LISTS, "mask", "rename")
        for path in getattr(source, setting)
    }
    if not history.is_backwards:
        _drop(source, paths)
    # A new field that takes a hidden field's old name most likely holds the same secret, so hide it too.
    heirs = {path: _joined([*way, Segment(last.taken)]) for path, (*way, last) in paths.items() if last.taken}
    excluded = [heirs[path] for path in source.exclude if path in heirs]
    masked = {heirs[path]: mask for path, mask in source.mask.items() if path in heirs}
    for setting in Source.NAME_LISTS:
        setattr(source, setting, [_joined(paths[path]) for path in getattr(source, setting)])
    for setting in ("mask", "rename"):
        # If a field is renamed to the name of a removed one, the renamed field's entry wins.
        entries = sorted(getattr(source, setting).items(), key=lambda entry: _joined(paths[entry[0]]) != entry[0])
        setattr(source, setting, {_joined(paths[path]): value for path, value in entries})
    source.exclude, source.mask = list(dict.fromkeys(source.exclude + excluded)), masked | source.mask
    source.filter = carried_filter(history, model, source.filter)


def _segment(history: MigrationHistory, model: type[Model], name: str, reverse: StepKind) -> Segment:
    after, in_code = history.name(model, name, reverse)
    field = _field(model, in_code, reverse)
    if name.endswith("_id") and after == (name, False) and getattr(field, "name", None) != in_code:
        key = _segment(history, model, name.removesuffix("_id"), reverse)
        if key.is_gone or getattr(key.field, "is_relation", False):
            return key._replace(name=f"{key.name}_id")
    if after.name != name and (heir := _field(model, name, reverse)) and history.adds(model, heir.name):
        # To change a field's type, migrations often rename it, copy it to a new field of the old name, and remove it.
        return Segment(name, heir) if after.is_gone else Segment(after.name, field, taken=name)
    return Segment(after.name, field, after.is_gone and not field)


def _field(model: type[Model], name: str, reverse: StepKind) -> Any:
    if reverse == StepKind.ACCESSOR and (relation := relations(model).get(name)):
        return relation.field
    try:
        return model._meta.pk if name == "pk" else model._meta.get_field(name)
    except FieldDoesNotExist:
        return None


def _drop(source: Source, paths: dict[str, list[Segment]]) -> None:
    """Drop removed fields and relations from the source, so that the bus goes on without them.

    Keys, child lists, filters, masks and exclusions keep such names.
    """
    gone = {
        path: depth
        for path, segments in paths.items()
        for depth, segment in enumerate(segments)
        if segment.is_gone and not any(masked.startswith(_start(path, depth + 1) + ".") for masked in source.mask)
    }
    # A level without any listed field would send all of its fields, so its last paths must stay.
    filled = {split(path)[0] for path in source.fields if path not in gone}
    needed = {path for path in source.fields if gone.get(path) == path.count(".") and split(path)[0] not in filled}
    dropped = [path for path in (*source.fields, *source.related) if path in gone and path not in needed]
    source.fields = [path for path in source.fields if path not in dropped]
    source.related = [path for path in source.related if path not in gone]
    source.rename = {path: name for path, name in source.rename.items() if path not in gone}
    for path in filter(gone.get, dropped):
        # The dropped path may have been the only reason to embed the relations that lead to it. Keep embedding them.
        owner, segments = _start(path, gone[path]), paths[path][: gone[path]]
        left = (*(f"{one}." for one in (*source.children, *source.related)), *source.fields)
        if not any(one == owner or one.startswith(f"{owner}.") for one in left):
            paths[owner], field = segments, segments[-1].field
            setting = "children" if field.one_to_many or field.many_to_many else "related"
            setattr(source, setting, [*getattr(source, setting), owner])


def _start(path: str, length: int) -> str:
    return ".".join(path.split(".")[:length])


def _joined(segments: Iterable[Segment], separator: str = ".") -> str:
    return separator.join(segment.name for segment in segments)
