"""Which fields this process's migrations have removed, and which they have renamed.

A removed one's name stays in a source's `exclude`: an older process may still have the field, and a migration can
be undone.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from django.db import migrations
from django.db.migrations.loader import MigrationLoader
from django.db.models import Model


@dataclass
class _Past:
    removed: set[str] = field(default_factory=set)
    #: Old and new names, in order.
    renamed: list[tuple[str, str]] = field(default_factory=list)


def was_removed(model: type[Model], name: str) -> bool:
    return any({name, name.removesuffix("_id")} & past.removed for past in _pasts(model))


def later_names(model: type[Model], name: str) -> set[str]:
    """What a field of this name was called afterwards. Several fields may have had the name in turn."""
    given, found = {name, name.removesuffix("_id")}, set[str]()
    for past in _pasts(model):
        for old, new in past.renamed:
            if old in given or old in found:
                found.add(new)
    return found


def _pasts(model: type[Model]) -> list[_Past]:
    concrete = model._meta.concrete_model or model
    return [_migrated()[owner._meta.label_lower] for owner in (concrete, *concrete._meta.get_parent_list())]


@cache
def _migrated() -> defaultdict[str, _Past]:
    graph = MigrationLoader(None, ignore_no_migrations=True).graph
    pasts: defaultdict[str, _Past] = defaultdict(_Past)
    for node in dict.fromkeys(node for leaf in graph.leaf_nodes() for node in graph.forwards_plan(leaf)):
        _follow(pasts, node[0], graph.nodes[node].operations)
    return pasts


def _follow(pasts: defaultdict[str, _Past], app: str, operations: Iterable[Any]) -> None:
    for operation in operations:
        match operation:
            case migrations.RemoveField():
                pasts[f"{app}.{operation.model_name_lower}"].removed.add(operation.name)
            case migrations.AddField():
                pasts[f"{app}.{operation.model_name_lower}"].removed.discard(operation.name)
            case migrations.RenameField():
                pasts[f"{app}.{operation.model_name_lower}"].removed.discard(operation.new_name)
                pasts[f"{app}.{operation.model_name_lower}"].renamed.append((operation.old_name, operation.new_name))
            case migrations.RenameModel():
                pasts[f"{app}.{operation.new_name_lower}"] = pasts.pop(f"{app}.{operation.old_name_lower}", _Past())
            case migrations.DeleteModel():
                pasts.pop(f"{app}.{operation.name_lower}", None)
            case migrations.SeparateDatabaseAndState(state_operations=steps):
                # A field that goes as another comes, while the columns stay, is a rename written by hand.
                gaining = {step.model_name_lower for step in steps if isinstance(step, migrations.AddField)}
                renames = [s for s in steps if isinstance(s, migrations.RemoveField) and s.model_name_lower in gaining]
                _follow(pasts, app, [step for step in steps if step not in renames])
