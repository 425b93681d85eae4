"""Carries what migrations rename and remove through every path in a source's settings."""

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
    #: After the plan.
    name: str
    #: In the code. None where that has no such thing.
    field: Any = None
    is_gone: bool = False
    #: The name before the plan, if a new field has taken it.
    taken: str = ""


def walk(
    history: MigrationHistory, model: type[Model] | None, names: Iterable[str], reverse: StepKind
) -> list[Segment]:
    """Whatever follows a column or an unknown name stays as it is, such as a lookup or a key inside JSON."""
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
    # A new field under a hidden one's name most likely holds the same secret.
    heirs = {path: _joined([*way, Segment(last.taken)]) for path, (*way, last) in paths.items() if last.taken}
    excluded = [heirs[path] for path in source.exclude if path in heirs]
    masked = {heirs[path]: mask for path, mask in source.mask.items() if path in heirs}
    for setting in Source.NAME_LISTS:
        setattr(source, setting, [_joined(paths[path]) for path in getattr(source, setting)])
    for setting in ("mask", "rename"):
        # Where a field takes the name of one that is gone, its own entry counts.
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
        # To change a field's type, migrations often set it aside, copy it to a new one, and remove it.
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
    """The bus goes on without what is gone. A key, a list, a filter, a mask and an exclusion keep their names."""
    gone = {
        path: depth
        for path, segments in paths.items()
        for depth, segment in enumerate(segments)
        if segment.is_gone and not any(masked.startswith(_start(path, depth + 1) + ".") for masked in source.mask)
    }
    # An emptied level would mean all of its fields.
    filled = {split(path)[0] for path in source.fields if path not in gone}
    needed = {path for path in source.fields if gone.get(path) == path.count(".") and split(path)[0] not in filled}
    dropped = [path for path in (*source.fields, *source.related) if path in gone and path not in needed]
    source.fields = [path for path in source.fields if path not in dropped]
    source.related = [path for path in source.related if path not in gone]
    source.rename = {path: name for path, name in source.rename.items() if path not in gone}
    for path in filter(gone.get, dropped):
        # It may have been the only one to embed the relations on its way.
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
