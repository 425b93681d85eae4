"""What the host's migrations do to the messages. `migrate` and `check --database` both say it."""

from collections.abc import Iterator

from django.core.exceptions import ValidationError
from django.db import DatabaseError, connection, migrations, transaction
from django.db.migrations.executor import MigrationExecutor

from exchange.capture.renames import Plan, follow, operations
from exchange.mapping.document import Document
from exchange.models import Source
from exchange.topics import default_suffix


def pending_notices() -> list[str]:
    """For the migrations that have not run, and for sources that are broken already."""
    try:
        with transaction.atomic():
            executor = MigrationExecutor(connection)
            return notices(executor.migration_plan(executor.loader.graph.leaf_nodes()))
    except DatabaseError:  # Our own tables are still to be migrated.
        return []


def notices(plan: Plan) -> list[str]:
    """Call it while the sources still have the names from before the plan."""
    if any(backwards for _, backwards in plan):
        return []  # The code knows only the names from before it.
    return [f'The bus "{bus}": {text}' for bus, topic, source in _sources() for text in _notices(source, topic, plan)]


def _sources() -> Iterator[tuple[str, str, Source]]:
    for bus, topic, *values in Source.objects.values_list("bus__name", "bus__topic", "model", *Source.NAME_LISTS):
        yield bus, topic, Source(**dict(zip(("model", *Source.NAME_LISTS), values, strict=True)))


def _notices(source: Source, topic: str, plan: Plan) -> Iterator[str]:
    listed = {*source.fields, *source.related}
    label, children = source.model, source.children
    follow(source, plan)
    try:
        document = source.document()
    except ValidationError as error:
        yield f"it stops at the next change of {source}, until that source is corrected. {' '.join(error.messages)}"
        return
    remedy = "Tell the consumers, and backfill to change the messages that are in the topic."
    if topic.endswith("*") and label.lower() != source.model.lower():
        old, new = (topic.replace("*", default_suffix(name)) for name in (label, source.model))
        yield (
            f'a migration renames {label} to {source}, which moves it from the topic "{old}" to "{new}", unless the '
            "handler picks the topic. Tell the consumers, and backfill to fill the new topic."
        )
    for old, new in zip(children, source.children, strict=True):
        # Such children are called after their model. A renamed field is told below.
        if old != new and old.endswith("_set"):
            yield f'a migration renames "{old}" to "{new}" in the messages of {source}. {remedy}'
    for prefix, old, new in _changed_fields(document, plan):
        path = prefix + old
        if new and {prefix + new, f"{prefix}{new}_id"} & {*document.paths(), *source.related}:
            yield f'a migration renames "{path}" to "{prefix}{new}" in the messages of {source}. {remedy}'
        elif not new and _was_sent(source, {path, f"{path}_id"}, listed):
            yield f'a migration removes "{path}" from the source {source} and its messages. {remedy}'


def _was_sent(source: Source, names: set[str], listed: set[str]) -> bool:
    if names & set(source.exclude) or "password" in {name.rpartition(".")[2] for name in names}:
        return False
    return bool(names & listed) or not source.fields or any("." in name for name in names)


def _changed_fields(document: Document, plan: Plan) -> Iterator[tuple[str, str, str]]:
    """The prefix in a message, the first name and the last. That is empty for a removed field."""
    names: dict[str, dict[str, str]] = {}
    for app, operation in operations(plan):
        match operation:
            case migrations.RenameModel():
                names[f"{app}.{operation.new_name_lower}"] = names.pop(f"{app}.{operation.old_name_lower}", {})
            case migrations.RenameField():
                _note(
                    names.setdefault(f"{app}.{operation.model_name_lower}", {}), operation.old_name, operation.new_name
                )
            case migrations.RemoveField():
                _note(names.setdefault(f"{app}.{operation.model_name_lower}", {}), operation.name, "")
    for prefix, row in document.rows():
        meta = (row.model._meta.concrete_model or row.model)._meta
        present = {field.name for field in meta.get_fields()}
        for label in (meta.label_lower, *(parent._meta.label_lower for parent in meta.get_parent_list())):
            for old, new in names.get(label, {}).items():
                if old != new and (new or old not in present):
                    yield prefix, old, new


def _note(names: dict[str, str], old: str, new: str) -> None:
    first = next((first for first, last in names.items() if last == old), old)
    names[first] = new
