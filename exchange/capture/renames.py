"""Carries renamed models and fields into the sources."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from django.apps import apps
from django.db import migrations

from exchange.models import Source


class Rename(NamedTuple):
    follow: Callable[[Source, str, str, str], None]
    #: The model as the code knows it, which is after all the migrations, whichever way they run.
    label: str
    old: str
    new: str


def follow_renames(steps: Sequence[migrations.Migration], *, backwards: bool) -> None:
    """`steps` are in the order in which they ran."""
    direction = -1 if backwards else 1
    renames = _renames(steps[::direction])[::direction]
    for source in Source.objects.all() if renames else ():
        for follow, label, *names in renames:
            follow(source, label, *names[::direction])
        values = {setting: getattr(source, setting) for setting in ("model", *Source.NAME_LISTS)}
        Source.objects.filter(pk=source.pk).update(**values)


def _renames(steps: Iterable[migrations.Migration]) -> list[Rename]:
    found: list[Rename] = []
    for step in steps:
        for operation in _flat(step.operations):
            if isinstance(operation, migrations.RenameField):
                field = (f"{step.app_label}.{operation.model_name}".lower(), operation.old_name, operation.new_name)
                found += [Rename(_own_field, *field), Rename(_embedded_field, *field)]
            elif isinstance(operation, migrations.RenameModel):
                old, new = (f"{step.app_label}.{name}" for name in (operation.old_name, operation.new_name))
                found = [one._replace(label=new.lower()) if one.label == old.lower() else one for one in found]
                found += [Rename(_model, new.lower(), old, new), Rename(_accessor, new.lower(), old, new)]
    # Each kind looks up in the code the names that the kinds before it have brought up to date.
    return sorted(found, key=lambda one: (_model, _accessor, _own_field, _embedded_field).index(one.follow))


def _flat(operations: Iterable[Any]) -> Iterator[Any]:
    for operation in operations:
        if isinstance(operation, migrations.SeparateDatabaseAndState):
            yield from _flat(operation.state_operations)
        else:
            yield operation


def _model(source: Source, _label: str, old: str, new: str) -> None:
    if source.model.lower() == old.lower():
        source.model = new


def _accessor(source: Source, label: str, old: str, new: str) -> None:
    """Without a related_name, children are called after their model."""
    for relation in _relations(source, label):
        if relation.auto_created and not relation.concrete and not relation.related_name:
            ending = "_set" if relation.multiple else ""
            _replace(source, *(name.rpartition(".")[2].lower() + ending for name in (old, new)))


def _own_field(source: Source, label: str, old: str, new: str) -> None:
    if source.model.lower() == label or _is_a(_model_of(source), label):
        _replace(source, old, new)


def _embedded_field(source: Source, label: str, old: str, new: str) -> None:
    for relation in _relations(source, label):
        prefix = getattr(relation, "accessor_name", relation.name)
        _replace(source, f"{prefix}.{old}", f"{prefix}.{new}")


def _replace(source: Source, old: str, new: str) -> None:
    def renamed(name: str) -> str:
        is_meant = name in (old, f"{old}_id") or name.startswith(f"{old}.")
        return new + name.removeprefix(old) if is_meant else name

    for setting in Source.NAME_LISTS:
        setattr(source, setting, list(map(renamed, getattr(source, setting))))


def _relations(source: Source, label: str) -> list[Any]:
    model = _model_of(source)
    return [field for field in model._meta.get_fields() if _is_a(field.related_model, label)] if model else []


def _model_of(source: Source) -> Any:
    try:
        return apps.get_model(source.model)
    except LookupError:
        return None


def _is_a(model: Any, label: str) -> bool:
    return bool(model) and any(kind._meta.label_lower == label for kind in (model, *model._meta.get_parent_list()))
