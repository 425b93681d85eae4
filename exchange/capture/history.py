"""What a plan of migrations does to the names of models, fields and relations."""

from collections.abc import Iterable, Iterator, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from django.apps import apps
from django.db import connection, migrations
from django.db.migrations.executor import MigrationExecutor
from django.db.models import Model

from exchange.mapping.watchable import find_model

Plan = Sequence[tuple[migrations.Migration, bool]]


class StepKind(Enum):
    MODEL = auto()
    FIELD = auto()
    #: A reverse relation has one name in a dotted path, and another in a `__` lookup.
    ACCESSOR = auto()
    QUERY_NAME = auto()


class MigrationStep(NamedTuple):
    """One name that a migration changes, adds or removes."""

    kind: StepKind
    #: The current lower-case label of the model that has the name.
    owner: str
    #: Empty for a field that is added.
    old: str
    #: Empty for a field that is removed.
    new: str


class Traced(NamedTuple):
    #: The name after the steps, or the last name that it had if it was removed.
    name: str
    is_gone: bool = False


class MigrationHistory(NamedTuple):
    """Traces names through a migration plan.

    "The code" means the models as Python defines them now. They have the names that come after all migrations,
    whichever migrations the plan runs, and in whichever direction.
    """

    #: The plan's steps, as they are when it runs forwards.
    steps: Sequence[MigrationStep]
    #: The steps of the unapplied migrations that come after the plan, which lead to the names in the code.
    later: Sequence[MigrationStep]
    is_backwards: bool

    @classmethod
    def of(cls, plan: Plan) -> "MigrationHistory":
        is_backwards = any(backwards for _, backwards in plan)  # Django runs a plan in one direction only.
        planned = [migration for migration, _ in plan][:: -1 if is_backwards else 1]
        executor = MigrationExecutor(connection)
        pending = executor.migration_plan(executor.loader.graph.leaf_nodes())
        rewinder = _Rewinder(executor.loader)
        later = rewinder.rewind([migration for migration, _ in pending if migration not in planned])
        return cls(rewinder.rewind(planned), later, is_backwards)

    def reversed(self) -> "MigrationHistory":
        return self._replace(is_backwards=not self.is_backwards)

    def label(self, label: str) -> tuple[str, type[Model] | None]:
        """A model's label after the plan, and the model in the code."""
        after, in_code = self._trace(label, {StepKind.MODEL}, {""})
        return after.name, find_model(in_code)

    def name(self, model: type[Model], name: str, reverse: StepKind) -> tuple[Traced, str]:
        """What a field or relation of this model is called after the plan, and what it is called in the code."""
        return self._trace(name, {StepKind.FIELD, reverse}, _owners(model))

    def adds(self, model: type[Model], name: str) -> bool:
        """Whether the code's field of this name is new since the start of a forward plan."""
        own = [s for s in (*self.steps, *self.later) if s.kind == StepKind.FIELD and s.owner in _owners(model)]
        return not self.is_backwards and _through(_undone(own), name).is_gone

    def removed(self, model: type[Model]) -> list[str]:
        """The fields that a forward plan takes from the model for good, by their names before it."""
        own = [step for step in self.steps if step.kind == StepKind.FIELD and step.owner in _owners(model)]
        present = {field.name for field in model._meta.get_fields()}
        gone = (_through(_undone(own[:index]), step.old) for index, step in enumerate(own) if not step.new)
        found = [one.name for one in gone if not one.is_gone]
        return [name for name in found if present.isdisjoint({name, _through(own, name).name})]

    def _trace(self, name: str, kinds: set[StepKind], owners: set[str]) -> tuple[Traced, str]:
        steps, later = ([s for s in some if s.kind in kinds and s.owner in owners] for some in (self.steps, self.later))
        after = _through(_undone(steps) if self.is_backwards else steps, name)
        return after, _through(later, name if self.is_backwards else after.name).name


def _through(steps: Iterable[MigrationStep], name: str) -> Traced:
    for step in steps:
        if step.old == name or (step.kind == StepKind.MODEL and step.old.lower() == name.lower()):
            if not step.new:
                return Traced(name, is_gone=True)
            name = step.new
    return Traced(name)


def _undone(steps: Sequence[MigrationStep]) -> list[MigrationStep]:
    return [step._replace(old=step.new, new=step.old) for step in reversed(steps)]


def _owners(model: type[Model]) -> set[str]:
    concrete = model._meta.concrete_model or model
    return {one._meta.label_lower for one in (concrete, *concrete._meta.get_parent_list())}


class _Reverse(NamedTuple):
    """The parts from which Django builds a reverse relation's names."""

    in_code: Any
    label: str
    name: str
    definition: Any

    def names(self) -> dict[StepKind, str]:
        app, _, model = self.label.partition(".")
        given, parts = self.definition.deconstruct()[3], {"app_label": app, "class": model, "model_name": model}
        related = (given.get("related_name") or self.in_code.model._meta.default_related_name or "") % parts
        return {
            StepKind.ACCESSOR: related or model + ("" if self.definition.one_to_one else "_set"),
            StepKind.QUERY_NAME: (given.get("related_query_name") or "") % parts or related or model,
        }


class _Rewinder:
    """Walks backwards from the current models through migrations, since only the models say where a relation leads."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader
        #: Maps a model's label at this point of the walk to its current label, where they differ.
        self._labels: dict[str, str] = {}
        self._reverses = [
            _Reverse(field, model._meta.label_lower, field.name, field)
            for model in apps.get_models()
            for field in (*model._meta.local_fields, *model._meta.local_many_to_many)
            if isinstance(field.related_model, type)
        ]

    def rewind(self, latest: Sequence[migrations.Migration]) -> list[MigrationStep]:
        """The steps of these migrations, in the order in which they run forwards."""
        found: list[MigrationStep] = []
        for migration in reversed(latest):
            operations = list(_flat(migration.operations))
            while operations:
                found += self._undo(migration, operations.pop(), operations)
        return found[::-1]

    def _undo(self, migration: migrations.Migration, operation: Any, earlier: list[Any]) -> Iterator[MigrationStep]:
        app = migration.app_label
        if isinstance(operation, migrations.RenameModel):
            old, new = f"{app}.{operation.old_name}", f"{app}.{operation.new_name}"
            self._labels |= {new.lower(): "?", old.lower(): self._labels.get(new.lower(), new.lower())}
            yield MigrationStep(StepKind.MODEL, "", old, new)
            yield from self._change(new.lower(), None, label=old.lower())
            return
        label = f"{app}.{getattr(operation, 'model_name', '')}".lower()
        owner = self._labels.get(label, label)
        match operation:
            case migrations.AddField():
                yield MigrationStep(StepKind.FIELD, owner, "", operation.name)
            case migrations.RemoveField():
                yield MigrationStep(StepKind.FIELD, owner, operation.name, "")
            case migrations.RenameField():
                yield MigrationStep(StepKind.FIELD, owner, operation.old_name, operation.new_name)
                yield from self._change(label, operation.new_name, name=operation.old_name)
            case migrations.AlterField() if operation.field.is_relation:
                if (before := self._definition(migration, operation, earlier)) and before.is_relation:
                    yield from self._change(label, operation.name, definition=before)

    def _change(self, of_model: str, of_field: str | None, **before: Any) -> Iterator[MigrationStep]:
        for index, new in enumerate(self._reverses):
            if new.label == of_model and of_field in (None, new.name):
                old = self._reverses[index] = new._replace(**before)
                target = new.in_code.related_model._meta.concrete_model._meta.label_lower
                names = ((kind, name, new.names()[kind]) for kind, name in old.names().items())
                yield from (MigrationStep(kind, target, first, last) for kind, first, last in names if first != last)

    def _definition(self, migration: migrations.Migration, altering: Any, earlier: list[Any]) -> Any:
        """The field's definition before an AlterField, which itself holds only the new definition."""
        app = migration.app_label
        if (app, migration.name) not in self._loader.graph.nodes:  # A squashed migration has replaced it.
            return None
        state = self._loader.project_state((app, migration.name), at_end=False)
        for operation in earlier:
            operation.state_forwards(app, state)
        return state.models[app, altering.model_name_lower].fields.get(altering.name)


def _flat(operations: Iterable[Any]) -> Iterator[Any]:
    for operation in operations:
        if isinstance(operation, migrations.SeparateDatabaseAndState | migrations.RunSQL):
            yield from _flat(operation.state_operations)
        else:
            yield operation
