"""Which fields this process's migrations have removed, as opposed to renamed.

Their names stay in a source's `exclude`: an older process may still have the field, and a migration can be undone.
"""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import Any

from django.db import migrations
from django.db.migrations.loader import MigrationLoader
from django.db.models import Model


def was_removed(model: type[Model], name: str) -> bool:
    concrete = model._meta.concrete_model or model
    owners = (concrete, *concrete._meta.get_parent_list())
    return any({name, name.removesuffix("_id")} & _removed()[owner._meta.label_lower] for owner in owners)


@cache
def _removed() -> defaultdict[str, set[str]]:
    graph = MigrationLoader(None, ignore_no_migrations=True).graph
    removed: defaultdict[str, set[str]] = defaultdict(set)
    for node in dict.fromkeys(node for leaf in graph.leaf_nodes() for node in graph.forwards_plan(leaf)):
        _follow(removed, node[0], graph.nodes[node].operations)
    return removed


def _follow(removed: defaultdict[str, set[str]], app: str, operations: Iterable[Any]) -> None:
    for operation in operations:
        match operation:
            case migrations.RemoveField():
                removed[f"{app}.{operation.model_name_lower}"].add(operation.name)
            case migrations.AddField():
                removed[f"{app}.{operation.model_name_lower}"].discard(operation.name)
            case migrations.RenameField():
                removed[f"{app}.{operation.model_name_lower}"].discard(operation.new_name)
            case migrations.RenameModel():
                removed[f"{app}.{operation.new_name_lower}"] = removed.pop(f"{app}.{operation.old_name_lower}", set())
            case migrations.DeleteModel():
                removed.pop(f"{app}.{operation.name_lower}", None)
            case migrations.SeparateDatabaseAndState(state_operations=steps):
                # A field that goes as another comes, while the columns stay, is a rename written by hand.
                gaining = {step.model_name_lower for step in steps if isinstance(step, migrations.AddField)}
                renames = [s for s in steps if isinstance(s, migrations.RemoveField) and s.model_name_lower in gaining]
                _follow(removed, app, [step for step in steps if step not in renames])
