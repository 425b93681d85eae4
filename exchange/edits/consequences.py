"""What an edit does to the topics: it is stored in a transaction, judged here, and rolled back unless it may stay.

A rule looks at one stream before and after. A new setting of a source needs a field in `Stream`, and at most a rule.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

from django.utils.translation import gettext as _

from exchange.edits.clashes import Clash, clash_of
from exchange.edits.streams import Stream, Streams, streams
from exchange.formats import kinds
from exchange.formats.schemas.format import child as child_path
from exchange.formats.schemas.types import Type
from exchange.mapping import topics
from exchange.mapping.parents import ancestors
from exchange.models import Bus, BusState, LoggedChange, Registration, Source
from exchange.models.entries import count_entries

# So many stored rows are counted, so that a long queue does not hold up the edit.
_COUNTED_ROWS = 10_000


class Remedy(StrEnum):
    SEND_FIRST = "send_first"
    BACKFILL = "backfill"
    REMOVE_OLD_KEYS = "remove_old_keys"


class Weight(StrEnum):
    #: Told once the edit is saved.
    NOTE = "note"
    #: A form asks before it saves.
    WARNING = "warning"
    #: No form saves it. A file does, with a warning, because the first release could export it.
    REFUSAL = "refusal"


@dataclass(frozen=True)
class Consequence:
    source: Source
    text: str
    remedies: tuple[Remedy, ...] = ()
    weight: Weight = Weight.WARNING
    #: How many changes wait, where the edit bears on them. Not in `text`, which has to stay the same until confirmed.
    waiting: int = 0
    #: Whether it would overwrite the messages of a source that was on the topic before the edit.
    intrudes: bool = False

    def __str__(self) -> str:
        waiting = _("Changes that wait now: %(count)d.") % {"count": self.waiting}
        return f"{self.text} {waiting}" if self.waiting else self.text

    def recounted(self) -> "Consequence":
        """After a run, which may have left nothing to send first."""
        waiting = self.waiting and _count_waiting(self.source)
        remedies = tuple(one for one in self.remedies if waiting or one != Remedy.SEND_FIRST)
        return replace(self, waiting=waiting, remedies=remedies)


def consequences(before: Streams) -> list[Consequence]:
    """Call it in the edit's transaction, with what `streams()` gave at its start."""
    after = streams()
    found = [one for pk, old in before.items() if pk not in after for one in _Change(old, old).removal(after)]
    for pk, new in after.items():
        if (old := before.get(pk)) is None:
            found += _addition(new)
        elif old != new:
            found += _Change(old, new).all()
        found += _long_topic(old, new)
        found += _sharing(new, before, after)
    return found + list(_children_first(before, after))


@dataclass
class _Change:
    old: Stream
    new: Stream

    def all(self) -> Iterator[Consequence]:
        if not (_has_sent(self.old) or self._waiting):
            return
        if self.old.sends_changes != self.new.sends_changes:
            yield self._kind()
        if (self.old.cluster_id, self.old.topic) != (self.new.cluster_id, self.new.topic):
            yield self._destination()
        elif self.old.key != self.new.key or not self._writes_keys_alike:
            yield self._keys()
        elif self.old.sends_changes and self.new.sends_changes:
            yield from (*self._logged_changes(), *self._logged_rows())
        elif _has_sent(self.old):
            yield from (*self._filter(), *self._fields(), *self._masks(), *self._values())
        if (self.old.cluster_id, self.old.topic) == (self.new.cluster_id, self.new.topic):
            yield from self._schemas()
        if self.old.cluster_id == self.new.cluster_id and self.old.servers.isdisjoint(self.new.servers):
            yield self._address()

    def removal(self, after: Streams) -> Iterator[Consequence]:
        if _has_sent(self.old) or self._waiting:
            text = _(
                '%(model)s is no longer sent, and its waiting changes are dropped. Its messages stay in "%(topic)s", '
                "where nothing updates or deletes them."
            )
            # Verify reads only the topics that the bus still uses.
            is_used = any((new.bus, new.topic) == (self.old.bus, self.old.topic) for new in after.values())
            yield self._of(text, *([Remedy.REMOVE_OLD_KEYS] if is_used else []), bears_on_waiting=True)

    def _kind(self) -> Consequence:
        if self.new.sends_changes:
            text = _(
                '%(model)s goes to "%(topic)s" in Debezium\'s envelope from now on, so its consumers have to read '
                "another format. Objects that wait now are sent as they are, with the op r, or as tombstones."
            )
        else:
            text = _(
                '%(model)s goes to "%(topic)s" as plain objects from now on, so its consumers have to read another '
                "format. Changes that wait now still go in envelopes, and then their objects go as state."
            )
        return self._of(text, Remedy.BACKFILL, bears_on_waiting=True)

    def _logged_changes(self) -> Iterator[Consequence]:
        if self.old.filter != self.new.filter:
            text = _(
                "The filter of %(model)s changes, but only for later changes: those that wait are sent all the same. "
                'A backfill sends the objects that now match to "%(topic)s", and withdraws those that no longer do.'
            )
            yield self._of(text, Remedy.BACKFILL, bears_on_waiting=True)
        if self.old.watched != self.new.watched and self.new.watched:
            text = _(
                "An update of %(model)s is logged only if it changes one of: %(names)s. Other updates never reach "
                '"%(topic)s". Changes that wait are sent all the same.'
            )
            yield self._of(text, names=", ".join(sorted(self.new.watched)))

    def _logged_rows(self) -> Iterator[Consequence]:
        """A backfill replaces no message of a change log, so it is no remedy for what earlier ones hold."""
        old, new = self.old.fields, self.new.fields
        if old is not None and new is not None:
            text = _('%(model)s gains %(names)s. The changes in "%(topic)s", and those that wait, lack that.')
            yield from self._about(text, (new[path] for path in new.keys() - old.keys()))
            text = _('%(model)s loses %(names)s, also in the changes that wait. Those in "%(topic)s" keep that.')
            yield from self._about(text, (old[path] for path in old.keys() - new.keys()), remedies=())
            text = _(
                '%(model)s renames %(names)s, also in the changes that wait. Those in "%(topic)s" keep the old names.'
            )
            renamed = {_renaming(old[path], new[path]) for path in _changed(old, new, self._kept)}
            yield from self._about(text, renamed, remedies=())
        changed = _changed(self.old.masks, self.new.masks, self._kept)
        text = _(
            '%(model)s masks %(names)s anew, also in the changes that wait. Those in "%(topic)s" keep the values '
            "that they were sent with, until Kafka deletes them."
        )
        yield from self._about(text, changed & self.new.masks.keys(), remedies=())
        text = _(
            '%(model)s no longer masks %(names)s. Whoever reads "%(topic)s" gets the clear values from now on, also '
            "those of the changes that wait."
        )
        yield from self._about(text, changed - self.new.masks.keys(), remedies=())
        if self.old.form != self.new.form:
            text = _(
                "The handler or the value serde of %(model)s changes, also for the changes that wait. Those in "
                '"%(topic)s" keep their old form.'
            )
            yield self._of(text, bears_on_waiting=True)

    def _destination(self) -> Consequence:
        text = _(
            '%(model)s moves to "%(new)s" on the cluster "%(cluster)s", which gets the existing objects only by a '
            'backfill. Its messages stay in "%(topic)s", which gets no more changes, not even the waiting ones.'
        )
        return self._of(text, Remedy.BACKFILL, new=self.new.topic, cluster=self.new.bus.cluster, bears_on_waiting=True)

    def _address(self) -> Consequence:
        """Only a note: most often it is the same Kafka under another name."""
        text = _('If the new address leads to another Kafka, "%(topic)s" gets the existing objects only by a backfill.')
        return Consequence(self.new.source, text % {"topic": self.new.topic}, (Remedy.BACKFILL,), Weight.NOTE)

    def _keys(self) -> Consequence:
        text = _(
            '%(model)s gets other keys. Its old keys stay in "%(topic)s" with their last values until they are '
            "removed, and an object appears under its new key only when it changes, or by a backfill."
        )
        if self.old.sends_changes and self._writes_keys_alike and self.old.key and self.new.key:
            waiting = _("Changes that wait are still sent under their old keys.")
        elif self._writes_keys_alike and self.old.key and self.new.key:
            waiting = _("A waiting deletion is still sent under its old key.")
        else:
            waiting = _("A waiting deletion does not reach its old key.")
        return self._of(f"{text} {waiting}", Remedy.BACKFILL, Remedy.REMOVE_OLD_KEYS, bears_on_waiting=True)

    @property
    def _writes_keys_alike(self) -> bool:
        return (self.old.key_serde, self.old.key_type) == (self.new.key_serde, self.new.key_type)

    def _schemas(self) -> Iterator[Consequence]:
        """The registry is not asked, since this runs in the edit's transaction."""
        old, new, broken = self.old, self.new, set()
        by_topic = old.bus.subject_strategy == new.bus.subject_strategy == Bus.Subjects.TOPIC
        if kinds.needs_registry(old.key_serde) and kinds.needs_registry(new.key_serde) and not self._writes_keys_alike:
            broken.add(_("the key"))
        if old.value_type and new.value_type:
            is_another = by_topic and (old.value_type.name, old.form[0]) != (new.value_type.name, new.form[0])
            broken |= {_("the value")} if is_another else set(_retyped(old.value_type, new.value_type, ""))
        text = _(
            'The schema of %(model)s changes incompatibly in: %(names)s. Consumers of "%(topic)s" may fail. If the '
            "registry refuses it, every run fails and the changes wait. A new topic avoids both."
        )
        yield from self._about(text, broken, remedies=())

    def _filter(self) -> Iterator[Consequence]:
        if self.old.filter == self.new.filter:
            return
        if self.new.filter:
            text = _(
                'The filter of %(model)s changes. Until each object changes, "%(topic)s" lacks those that now match, '
                "and keeps those that no longer do. A backfill sends the former and withdraws the latter."
            )
        else:
            text = _('%(model)s loses its filter. "%(topic)s" lacks the other objects until they change or are sent.')
        yield self._of(text, Remedy.BACKFILL)

    def _fields(self) -> Iterator[Consequence]:
        old, new = self.old.fields, self.new.fields
        if old is None or new is None:
            return
        text = _('%(model)s loses %(names)s. The messages in "%(topic)s" keep that until they are sent again.')
        yield from self._about(text, (old[path] for path in old.keys() - new.keys()))
        text = _('%(model)s gains %(names)s. The messages in "%(topic)s" lack that until they are sent again.')
        yield from self._about(text, (new[path] for path in new.keys() - old.keys()))
        text = _(
            '%(model)s renames %(names)s. The messages in "%(topic)s" keep the old names until they are sent again, '
            "so consumers meet both."
        )
        yield from self._about(text, {_renaming(old[path], new[path]) for path in _changed(old, new, self._kept)})

    def _masks(self) -> Iterator[Consequence]:
        changed = _changed(self.old.masks, self.new.masks, self._kept)
        text = _(
            '%(model)s masks %(names)s. "%(topic)s" keeps the clear values until the objects are sent again, and Kafka '
            "has compacted or deleted their older messages."
        )
        yield from self._about(text, changed - self.old.masks.keys())
        text = _(
            '%(model)s masks %(names)s in another way. "%(topic)s" keeps the old form until the objects are sent '
            "again, and Kafka has compacted or deleted their older messages."
        )
        yield from self._about(text, changed & self.old.masks.keys() & self.new.masks.keys())
        text = _('%(model)s no longer masks %(names)s. Whoever reads "%(topic)s" gets the clear values from now on.')
        yield from self._about(text, changed - self.new.masks.keys())

    def _values(self) -> Iterator[Consequence]:
        text = _(
            '%(model)s gets other rows in %(names)s. The messages in "%(topic)s" keep their old lists until they are '
            "sent again."
        )
        yield from self._about(text, _changed(self.old.narrowings, self.new.narrowings, self._kept))
        if self.old.form != self.new.form:
            text = _(
                'The handler or the value serde of %(model)s changes. The messages in "%(topic)s" keep their old '
                "form until they are sent again."
            )
            yield self._of(text, Remedy.BACKFILL)

    def _kept(self, path: str) -> bool:
        """Whether messages have this field or list both before and after, as far as that is known."""
        sides = (self.old.fields, self.new.fields)
        return all(paths is None or any(f"{one}.".startswith(f"{path}.") for one in paths) for paths in sides)

    def _about(
        self, text: str, names: Iterable[str], remedies: tuple[Remedy, ...] = (Remedy.BACKFILL,)
    ) -> Iterator[Consequence]:
        if listed := ", ".join(sorted(names)):
            yield self._of(text, *remedies, names=listed)

    def _of(self, text: str, *remedies: Remedy, bears_on_waiting: bool = False, **values: object) -> Consequence:
        waiting = self._waiting if bears_on_waiting else 0
        text %= {"model": self.old.source.model, "topic": self.old.topic, **values}
        first = [Remedy.SEND_FIRST] if waiting else []
        return Consequence(self.new.source, text, (*first, *remedies), waiting=waiting)

    @cached_property
    def _waiting(self) -> int:
        return _count_waiting(self.old.source)


def _changed(old: dict[str, str], new: dict[str, str], counts: Callable[[str], bool]) -> set[str]:
    return {path for path in old | new if old.get(path) != new.get(path) and counts(path)}


def _retyped(old: Type, new: Type, path: str) -> Iterator[str]:
    if (old.kind, old.precision, old.scale) != (new.kind, new.precision, new.scale):
        yield path or _("the value")
    elif old.item and new.item:
        yield from _retyped(old.item, new.item, path)
    elif old.name == new.name:
        earlier = dict(old.fields)
        for name, kind in new.fields:
            yield from _retyped(earlier.get(name, kind), kind, child_path(path, name))


def _renaming(old: str, new: str) -> str:
    """Without the end that both share, so that a renamed relation is told once and not for each of its fields."""
    first, last = old.split("."), new.split(".")
    while min(len(first), len(last)) > 1 and first[-1] == last[-1]:
        del first[-1], last[-1]
    return f"{'.'.join(first)} → {'.'.join(last)}"


def _count_waiting(source: Source) -> int:
    queues = (model._default_manager.filter(source=source.pk) for model in (*Registration.STORED_IN, LoggedChange))
    return sum(count_entries(rows.filter(pk__in=rows.values("pk")[:_COUNTED_ROWS])) for rows in queues)


def _addition(new: Stream) -> Iterator[Consequence]:
    if _has_sent(new):
        text = _('%(model)s is sent from now on. "%(topic)s" gets the existing objects only by a backfill.')
        text %= {"model": new.source.model, "topic": new.topic}
        yield Consequence(new.source, text, (Remedy.BACKFILL,), Weight.NOTE)


def _long_topic(old: Stream | None, new: Stream) -> Iterator[Consequence]:
    if len(new.topic) > topics.LONGEST and not (old and old.topic == new.topic):
        text = _("The topic of %(model)s would have %(length)d characters, and Kafka allows %(most)d. Shorten it.")
        text %= {"model": new.source.model, "length": len(new.topic), "most": topics.LONGEST}
        yield Consequence(new.source, text, weight=Weight.REFUSAL)


def _sharing(new: Stream, before: Streams, after: Streams) -> Iterator[Consequence]:
    """What was already so is left alone, or no other setting of such a bus could be edited."""
    old = before.get(new.source.pk)
    if old == new:
        return
    for pk, other in after.items():
        clash = clash_of(new, other)
        if clash and not (old and pk in before and clash_of(old, before[pk]) == clash):
            weight = Weight.REFUSAL if clash == Clash.MODELS else Weight.WARNING
            if clash == Clash.MODELS:
                text = _(
                    'The bus "%(bus)s" sends %(other)s to "%(topic)s", where equal keys of %(model)s would overwrite '
                    "it. Pick another topic, or a handler with its own message_key."
                )
            elif clash == Clash.FILTERS:
                text = _(
                    'The bus "%(bus)s" sends %(other)s to "%(topic)s" too, with another filter. When an object leaves '
                    "one filter, its tombstone can overwrite the other bus's message. Pick another topic."
                )
            else:
                text = _(
                    'The bus "%(bus)s" sends %(other)s to "%(topic)s" too, with other keys or fields. Where keys are '
                    "equal, each bus overwrites the other's messages."
                )
            names = {"bus": other.bus, "other": other.source.model, "topic": new.topic, "model": new.source.model}
            was_there = pk in before and (before[pk].topic, before[pk].servers) == (other.topic, other.servers)
            yield Consequence(new.source, text % names, weight=weight, intrudes=was_there)


def _children_first(before: Streams, after: Streams) -> Iterator[Consequence]:
    for bus in dict.fromkeys(new.bus for pk, new in after.items() if before.get(pk) != new):
        own = {new.source.model: new for new in after.values() if new.bus == bus}
        for label, above in ancestors(own).items():
            child = own[label]
            later = [own[name] for name in sorted(above) if own[name].order > child.order]
            if any(not _was_later(parent, child, before) for parent in later):
                text = _(
                    "%(model)s is sent before %(parents)s, which it refers to, so a consumer may get a child without "
                    "its parent. Give it the order %(order)d."
                )
                parents = ", ".join(parent.source.model for parent in later)
                order = max(parent.order for parent in later) + 1
                yield Consequence(child.source, text % {"model": label, "parents": parents, "order": order})


def _was_later(parent: Stream, child: Stream, before: Streams) -> bool:
    old_parent, old_child = before.get(parent.source.pk), before.get(child.source.pk)
    return old_parent is not None and old_child is not None and old_parent.order > old_child.order


def _has_sent(stream: Stream) -> bool:
    """Runs and the journal expire, but a bus keeps its sequence."""
    return BusState.objects.filter(bus_id=stream.source.bus_id, sequence__gt=0).exists()
