"""Compares stored rows with a message, in the fields and relations that the `models` handler writes."""

from collections.abc import Callable, Sequence
from typing import Any

from exchange.incoming.replica.change import RowChange
from exchange.incoming.replica.target import Target
from exchange.mapping.document import Document
from exchange.mapping.embeds import Children, Links
from exchange.mapping.rows import EMBEDDED
from exchange.mapping.tables.models import is_table
from exchange.verify.replica.columns import WrittenColumns

#: Stands for the names that differ, where a record set has other rows.
WHOLE_SET = ("*",)


class RowComparer:
    """Compares one target's rows. Tables that the target leaves to another topic are compared with that topic."""

    def __init__(self, target: Target) -> None:
        #: For reading the rows. The target's own document may exclude relations, which a source's cannot.
        self.document = Document(
            target.table.model._meta.label,
            key_fields=[] if target.by_id and not is_table(target.table.model) else target.key.lookups,
            fields=[],
            exclude=[],
            children=[embed.name for embed, _table in target.children],
            related=[],
        )
        embeds: dict[str, Any] = {embed.name: embed for embed in self.document.embeds}
        self._by_id = target.by_id
        self._own = WrittenColumns(target.table)
        self._children = [(embeds[one.name], WrittenColumns(table)) for one, table in target.children]
        self._links = [(embeds[one.name], WrittenColumns(table).all[one.far.attname]) for one, table in target.links]

    def differing(self, change: RowChange, rows: Sequence[Any]) -> tuple[str, ...]:
        """The names that differ. Call it in the snapshot where `rows` were loaded."""
        if len(change.sent) == len(rows) == 1:
            return tuple(self._differing(change.sent[0], rows[0], keeps_ids=self._by_id or change.is_set))
        rows = self._own.in_order_of(change.sent, rows)
        return () if _pair_up(change.sent, rows, lambda *pair: self._differing(*pair, keeps_ids=True)) else WHOLE_SET

    def _differing(self, sent: dict[str, Any], row: Any, *, keeps_ids: bool) -> list[str]:
        names = self._own.differing(sent, row, () if keeps_ids else self._own.ids)
        for embed, columns in self._children:
            ignored = {embed.pointer, *(() if keeps_ids else columns.automatic)}
            if embed.name in sent and not _same_children(columns, sent[embed.name], _of(row, embed), ignored):
                names.append(embed.name)
        for links, column in self._links:
            if links.name in sent:
                wanted, held = _listed(sent[links.name]), links.value(_of(row, links))
                if wanted != held and set(map(column.text, wanted)) != set(map(column.text, held)):
                    names.append(links.name)
        return names


def _same_children(columns: WrittenColumns, sent: Any, rows: list[Any], ignored: set[str]) -> bool:
    if not all(isinstance(one, dict) for one in _listed(sent)):
        raise TypeError("A child is a JSON object.")
    rows = rows if ignored & columns.automatic else columns.in_order_of(sent, rows)
    return _pair_up(sent, rows, lambda one, row: columns.differing(one, row, ignored))


def _pair_up(sent: Sequence[Any], rows: Sequence[Any], differing: Callable[[Any, Any], list[str]]) -> bool:
    """Whether both have the same rows, in any order."""
    if len(sent) != len(rows):
        return False
    left = list(rows)
    for one in sent:
        partner = next((index for index, row in enumerate(left) if not differing(one, row)), None)
        if partner is None:
            return False
        del left[partner]
    return True


def _of(row: Any, embed: Children | Links) -> list[Any]:
    return getattr(row, EMBEDDED)(embed)


def _listed(value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise TypeError("A relation is a list.")
    return value
