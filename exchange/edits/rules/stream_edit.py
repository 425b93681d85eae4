"""One source's stream before and after an edit, with the helpers that the rules share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from exchange.edits.consequences import Consequence, Remedy, count_waiting
from exchange.edits.streams import Stream
from exchange.models import BusState


@dataclass
class StreamEdit:
    old: Stream
    new: Stream

    @cached_property
    def waiting(self) -> int:
        """How many of the source's changes wait for export."""
        return count_waiting(self.old.source)

    @property
    def keeps_key_format(self) -> bool:
        return (self.old.key_serde, self.old.key_type) == (self.new.key_serde, self.new.key_type)

    def changed_paths(self, old: dict[str, str], new: dict[str, str]) -> set[str]:
        """The paths whose setting differs, except those that the edit adds to the messages or removes from them."""
        return {path for path in old | new if old.get(path) != new.get(path) and self._keeps(path)}

    def renamings(self, old: dict[str, str], new: dict[str, str]) -> set[str]:
        return {_renaming(old[path], new[path]) for path in self.changed_paths(old, new)}

    def warning(self, text: str, *remedies: Remedy, affects_waiting: bool = False, **values: object) -> Consequence:
        """Fills in the model and the topic. If waiting changes are affected, it also offers to send them first."""
        waiting = self.waiting if affects_waiting else 0
        text %= {"model": self.old.source.model, "topic": self.old.topic, **values}
        first = [Remedy.SEND_FIRST] if waiting else []
        return Consequence(self.new.source, text, (*first, *remedies), waiting=waiting)

    def warning_about(
        self, text: str, names: Iterable[str], remedies: tuple[Remedy, ...] = (Remedy.BACKFILL,)
    ) -> Iterator[Consequence]:
        """Yields one warning that lists the names, or nothing if there are no names."""
        if listed := ", ".join(sorted(names)):
            yield self.warning(text, *remedies, names=listed)

    def _keeps(self, path: str) -> bool:
        """Whether messages have this field or list both before and after, as far as that is known."""
        sides = (self.old.fields, self.new.fields)
        return all(paths is None or any(f"{one}.".startswith(f"{path}.") for one in paths) for paths in sides)


def has_sent(stream: Stream) -> bool:
    """Whether the bus has ever sent anything. Its sequence shows that even after runs and the journal have expired."""
    return BusState.objects.filter(bus_id=stream.source.bus_id, sequence__gt=0).exists()


def _renaming(old: str, new: str) -> str:
    """Words a renaming as "old → new".

    The ending that both paths share is cut, so that a renamed relation is listed once and not for each of its fields.
    """
    first, last = old.split("."), new.split(".")
    while min(len(first), len(last)) > 1 and first[-1] == last[-1]:
        del first[-1], last[-1]
    return f"{'.'.join(first)} → {'.'.join(last)}"
