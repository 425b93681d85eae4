"""The tables of a replica, and their rows as they are now."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from exchange import db
from exchange.db.reading import reader_class
from exchange.db.scratch import ObjectName
from exchange.incoming.replica.change import RowChange
from exchange.incoming.replica.replica import Replica
from exchange.incoming.replica.target import Target
from exchange.mapping.rows import all_rows
from exchange.outgoing.reading import load
from exchange.verify.replica.columns import UNFIT
from exchange.verify.replica.rows import RowComparer

_KEYS_AT_ONCE = 20_000


class StoredRow(NamedTuple):
    """How the rows that are stored under one key compare with its message."""

    exists: bool = False
    #: The names of the fields and relations that differ.
    differing: tuple[str, ...] = ()
    is_comparable: bool = True


class Tables:
    """Numbers a subscription's targets.

    Those with the same table and key share a number, as they name the same rows.
    """

    def __init__(self, replica: Replica, pattern: str) -> None:
        self.replica = replica
        numbers: dict[object, int] = {}
        self.numbers = {
            target: numbers.setdefault((target.table.parts[-1], target.key.lookups), len(numbers) + 1)
            for target in replica.mapping.read_by(pattern)
        }
        self.by_number = {number: target for target, number in self.numbers.items()}
        self.labels = {number: target.table.model._meta.label for number, target in self.by_number.items()}
        self._rows = {target: RowComparer(target) for target in self.numbers}

    def name(self, change: RowChange) -> ObjectName:
        return ObjectName(self.numbers[change.target], change.target.key.text(change.key))

    def is_shared(self, number: int) -> bool:
        """Whether another entry of a handler's "topics", in any subscription, writes the table too."""
        return len(self.replica.schema.writers(self.by_number[number].table.parts[-1])) > 1

    def keys(self, number: int) -> Iterator[list[str]]:
        """The table's keys in pages, each from its own snapshot. A record set's key comes once for each row."""
        target, reader = self.by_number[number], reader_class()
        primary = target.table.primary
        rest = rows = all_rows(target.table.model).order_by(*primary.lookups)
        while True:
            snapshot = db.database().join_snapshot()
            with snapshot.reading():
                found = list(reader.key_texts(rest[:_KEYS_AT_ONCE], primary, target.key))
                snapshot.check()
                if len(found) == _KEYS_AT_ONCE:
                    rest = reader.after(rows, primary, found[-1][0] or "")
            yield [key for _pk, key in found if key is not None]
            if len(found) < _KEYS_AT_ONCE:
                return

    def states(self, wanted: list[tuple[ObjectName, RowChange | None]]) -> list[StoredRow]:
        """Compare each change with its stored rows, keeping the order. Without a change, only existence is checked."""
        states = [StoredRow()] * len(wanted)
        by_target: dict[Target, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, (name, change) in enumerate(wanted):
            by_target[change.target if change else self.by_number[name.source]][name.key].append(index)
        for target, indexes in by_target.items():
            keys = list(indexes)
            while keys:
                snapshot = db.database().join_snapshot()
                with snapshot.reading():
                    read = load(self._rows[target].document, keys)
                    for key in read.failed.keys() | read.found.keys():
                        for index in indexes[key]:
                            states[index] = self._state(wanted[index][1], read.found.get(key))
                    snapshot.check()
                keys = read.deferred
        return states

    def _state(self, change: RowChange | None, rows: list[object] | None) -> StoredRow:
        if rows is None:
            return StoredRow(exists=True, is_comparable=False)
        try:
            return StoredRow(True, self._rows[change.target].differing(change, rows) if change and change.rows else ())
        except UNFIT:
            return StoredRow(exists=True, is_comparable=False)
