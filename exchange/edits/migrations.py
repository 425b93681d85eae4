"""Notices of what the host's migrations do to the messages, which `migrate` and `check --database` print."""

import json
from collections.abc import Iterator
from copy import copy

from django.core.exceptions import ValidationError
from django.db import DatabaseError, connection, transaction
from django.db.migrations.executor import MigrationExecutor

from exchange.capture.history import MigrationHistory, Plan
from exchange.capture.migrating import stored_sources
from exchange.capture.renames import carried_path, follow
from exchange.mapping.document import Document
from exchange.mapping.names import split
from exchange.mapping.rows import Row
from exchange.mapping.topics import default_suffix
from exchange.models import Bus, Source

_REMEDY = "the consumers, and backfill to change the messages that are in the topic."


def pending_notices() -> list[str]:
    """The notices for unapplied migrations, and for sources that are already broken."""
    try:
        with transaction.atomic():
            executor = MigrationExecutor(connection)
            return notices(executor.migration_plan(executor.loader.graph.leaf_nodes()))
    except DatabaseError:  # Our own tables do not exist yet.
        return []


def notices(plan: Plan) -> list[str]:
    """Call it while the sources still have the names from before the plan."""
    # A backward plan cannot be checked: the code has only the names from before it.
    if any(backwards for _, backwards in plan) or not (sources := stored_sources()):
        return []
    history = MigrationHistory.of(plan)
    buses = {pk: (name, topic) for pk, name, topic in Bus.objects.values_list("pk", "name", "topic")}
    return [
        f'The bus "{buses[source.bus_id][0]}": {text}'
        for source in sources
        for text in _notices(source, buses[source.bus_id][1], history)
    ]


def _notices(before: Source, topic: str, history: MigrationHistory) -> Iterator[str]:
    source = copy(before)
    follow(source, history)
    try:
        document = source.document()
    except ValidationError as error:
        yield f"it stops at the next change of {source}, until that source is corrected. {' '.join(error.messages)}"
        return
    if topic.endswith("*") and before.model.lower() != source.model.lower():
        old, new = (topic.replace("*", default_suffix(one.model)) for one in (before, source))
        yield (
            f'a migration renames {before} to {source}, which moves it from the topic "{old}" to "{new}", unless the '
            "handler picks the topic. Tell the consumers, and backfill to fill the new topic."
        )
    for prefix, row in document.rows():
        for new in _sent_as_named(source, prefix, row):
            old = carried_path(history.reversed(), document.model, new)
            if (name := split(old)[1]) != split(new)[1]:
                yield (
                    f'a migration renames "{old}" to "{new}" in the messages of {source}. To keep the old name, add '
                    f'{_entry(old, name)} to the source\'s "rename" before the migration, or {_entry(new, name)} '
                    f"after it. Otherwise tell {_REMEDY}"
                )
    for path in _removed(before, document, history):
        yield f'a migration removes "{path}" from the source {source} and its messages. Tell {_REMEDY}'


def _sent_as_named(source: Source, prefix: str, row: Row) -> Iterator[str]:
    """The paths of the row's fields and relations that have no entry in `rename`, and so follow a migration."""
    embedded = [embed.name for embed in row.embeds]
    # An embedded foreign key's name stands for the object, and no longer for its column.
    columns = [[field.attname, *({field.name} - {*embedded})] for field in row.fields]
    for names in (*columns, *([name] for name in embedded)):
        if not any(prefix + name in source.rename for name in names):
            yield prefix + names[0]


def _entry(path: str, name: str) -> str:
    return json.dumps({path: name}, ensure_ascii=False)


def _removed(before: Source, document: Document, history: MigrationHistory) -> Iterator[str]:
    for prefix, row in document.rows():
        start = prefix and carried_path(history.reversed(), document.model, prefix[:-1]) + "."
        for name in history.removed(row.model):
            if _was_sent(before, start, name):
                yield start + name


def _was_sent(source: Source, prefix: str, name: str) -> bool:
    if any(f"{path}.".startswith(f"{prefix}{name}.") for path in (*source.related, *source.fields)):
        return prefix + name in source.related or prefix + name not in source.exclude
    names, listed = {prefix + name, f"{prefix}{name}_id"}, {path for path in source.fields if split(path)[0] == prefix}
    return names.isdisjoint(source.exclude) and (bool(names & listed) if listed else name != "password")
