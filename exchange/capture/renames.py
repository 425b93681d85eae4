"""Carries renamed models, and renamed and removed fields, into the sources."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from django.apps import apps
from django.db import migrations

from exchange.models import Source

Plan = Sequence[tuple[migrations.Migration, bool]]


class Rename(NamedTuple):
    follow: Callable[[Source, str, str, str], None]
    #: The model as the code knows it, which is after all the migrations, whichever way they run.
    label: str
    old: str
    new: str


def follow(source: Source, plan: Plan) -> None:
    """Change the instance's names to those after the plan. Nothing is stored."""
    # Django runs a plan in one direction only.
    direction = -1 if any(backwards for _, backwards in plan) else 1
    for carry, label, *names in _renames([step for step, _ in plan][::direction])[::direction]:
        carry(source, label, *names[::direction])
    if direction == 1:
        _drop(source, {step.name for _, step in operations(plan) if isinstance(step, migrations.RemoveField)})


def operations(plan: Plan) -> Iterator[tuple[str, Any]]:
    """Each with its app's label."""
    return ((step.app_label, operation) for step, _ in plan for operation in _flat(step.operations))


def _drop(source: Source, removed: set[str]) -> None:
    """The bus goes on without them. A key cannot, and an emptied `fields` would mean all fields."""
    if model := _model_of(source):
        gone = {name + ending for name in removed for ending in ("", "_id")}
        gone -= {name for field in model._meta.get_fields() for name in (field.name, getattr(field, "attname", ""))}
        source.fields = [name for name in source.fields if name not in gone] or source.fields
        source.related = [name for name in source.related if name not in gone]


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
    except (LookupError, ValueError):  # No migration renames a table that has no model.
        return None


def _is_a(model: Any, label: str) -> bool:
    return bool(model) and any(kind._meta.label_lower == label for kind in (model, *model._meta.get_parent_list()))
