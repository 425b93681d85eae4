"""Tells a renamed column from a dropped one in a table without a model, by the positions that a source remembers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from exchange.mapping.rows import Row
from exchange.mapping.tables.models import is_table
from exchange.mapping.tables.names import FieldNames

#: By a table's label, the position of each column.
Positions: TypeAlias = Mapping[str, Mapping[str, int]]


def positions(rows: Iterable[Row]) -> dict[str, dict[str, int]]:
    return {
        model._meta.label: {column.name: column.position for column in model._table.columns}
        for model in (row.model for row in rows)
        if is_table(model)
    }


def exposed(row: Row, before: Positions) -> Iterator[tuple[str, str]]:
    """The old and the new name of each column that was hidden, and would now be sent."""
    label = row.model._meta.label
    if not (then := before.get(label)):
        return
    now = positions([row])[label]
    hidden = {field.column for field in row.hidden}
    sent = {position: name for name, position in now.items() if name not in hidden}
    for old, position in then.items():
        was_hidden = old in hidden or (old not in now and old.lower() == "password")
        if was_hidden and (new := sent.get(position)):
            # A restore from a dump, or a dropped column on SQLite, moves all the later ones down.
            has_moved_down = then[new] > position if new in then else now.get(old, position) < position
            if not has_moved_down:
                yield old, new


def was_dropped(model: Any, name: str, before: Positions) -> bool:
    """Whether the column was certainly dropped: its position is vacant, and every earlier column is unchanged."""
    if not (then := before.get(model._meta.label)):
        return False
    now = {column.name: column.position for column in model._table.columns}
    second = FieldNames(model._table.name, list(then)).columns
    old = next((column for column in then if name in (column, second[column])), None)
    if old is None or old in now:
        return False
    return all(then.get(column) == position for column, position in now.items() if position <= then[old])
