"""Finds which edits can be written together without breaking a constraint, and what the others wait for."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from django.utils.translation import gettext_noop

from exchange.incoming.replica.change import Edit, ReplicaRow, Resource
from exchange.incoming.replica.schema import EnforcedKey, ReplicaSchema
from exchange.incoming.replica.table import Table, matching, parsed, text_in, texts
from exchange.incoming.replica.value_limits import check_integers
from exchange.mapping.keys import Key

# Millions of rows may point at one row. Reading this many is enough to know that its deletion has to wait.
_REFERRERS = 2000


class Need(NamedTuple):
    """A condition for writing an edit. It is met if one of `providers` is written too."""

    #: The sentence that a blocked message shows.
    reason: str
    #: A write of any of these may meet it.
    awaited: tuple[Resource, ...]
    providers: Sequence[Edit] = ()
    #: Set if only this optional row has the need, so that the rest of the edit can be written.
    row: ReplicaRow | None = None


class Plan:
    def __init__(
        self, schema: ReplicaSchema, edits: Sequence[Edit], known: Mapping[Edit, Need], *, with_unique_keys: bool
    ) -> None:
        """`known` has needs that failed writes have revealed. Unique keys are checked only after a failure too."""
        self._schema = schema
        self._edits = edits
        self.rows: dict[Table, list[tuple[Edit, ReplicaRow]]] = defaultdict(list)
        self.deletes: dict[Table, dict[str, Edit]] = defaultdict(dict)
        for edit in edits:
            for row in edit.rows:
                self.rows[row.table].append((edit, row))
            for table, pk in edit.deletes:
                self.deletes[table][pk] = edit
        self._needs: dict[Edit, list[Need]] = defaultdict(list, {edit: [need] for edit, need in known.items()})
        #: Rows whose unique key another row takes.
        self.displaced: list[tuple[Table, str, Key, Edit]] = []

        self._writers: dict[Resource, tuple[Edit, ReplicaRow]] = {}
        self._deleters = {
            Resource(part, pk): edit
            for table, deletes in self.deletes.items()
            for part in table.parts
            for pk, edit in deletes.items()
        }
        self._claim_rows()
        for table in {*self.rows, *self.deletes}:
            for part in table.parts:
                for reference in schema.references_from(part):
                    self._require_parents(table, reference)
                for reference in schema.references_to(part):
                    self._require_no_referrers(table, reference)
            for key in schema.unique_keys(table) if with_unique_keys else ():
                self._require_unique(table, key)
        self.blocked = self._blocked()

    def unmet(self) -> dict[Edit, list[Need]]:
        """The unmet needs of the blocked edits, and of the edits that are written without an optional row."""
        unmet = {}
        for edit, needs in self._needs.items():
            if some := [need for need in needs if not self._is_met(need, self.blocked)]:
                # Needs without any provider come first, since they explain the wait best.
                unmet[edit] = sorted(some, key=lambda need: bool(need.providers))
        return unmet

    def is_written(self, resource: Resource) -> bool:
        return resource in self._writers and self._writers[resource][0] not in self.blocked

    def rewritten(self, table: Table, pk: str, key: Key) -> set[str]:
        """The fields of the key whose present values this row will not keep."""
        resource = Resource(table.parts[-1], pk)
        return self._writers[resource][1].fields.keys() & key.lookups if self.is_written(resource) else {*key.lookups}

    def _claim_rows(self) -> None:
        """Find each row's writer. An embedded row has one owner at a time, and an old message must not take it over."""
        for edit in self._edits:
            for row in edit.rows:
                for resource in resources_of(self._schema, row):
                    first, _row = self._writers.setdefault(resource, (edit, row))
                    if first is not edit and not resource.field:
                        reason = gettext_noop("Waits for another message that holds %(row)s.") % {"row": resource}
                        self._needs[edit].append(Need(reason, (first.key,)))
                if row.is_taken and row.id is not None:
                    resource = Resource(row.table.parts[-1], row.id)
                    giver = [self._deleters[resource]] if resource in self._deleters else []
                    reason = gettext_noop("Waits for %(row)s to leave its present owner.") % {"row": resource}
                    self._needs[edit].append(Need(reason, (resource,), giver))

    def _require_parents(self, table: Table, reference: EnforcedKey) -> None:
        pointing = list(self._pointing(table, reference))
        wanted = parsed(reference.parent_key, {text for text, _edit, _row in pointing})
        found = matching(reference.parent, reference.parent_key, wanted)
        present = {text for rows in found for (text,) in texts(rows, reference.parent_key)}
        check_integers(reference.key.fields[0], [value for (value,) in wanted])
        for text, edit, row in pointing:
            if text not in present:
                parent = reference.resource(text)
                reason = gettext_noop("Waits for %(row)s to arrive.") % {"row": parent}
                need = Need(reason, (parent,), self._writer(parent), row if row.is_optional else None)
                if need.providers != [edit]:
                    self._needs[edit].append(need)

    def _require_no_referrers(self, table: Table, reference: EnforcedKey) -> None:
        """A referenced key may be removed only once nothing points at it, or if another edit writes it again."""
        if not (leaving := self._leaving(table, reference)):
            return

        def require(text: str, referrer: Resource, movers: list[Edit]) -> bool:
            parent = reference.resource(text)
            providers = [*movers, *self._writer(parent)]
            if leaving[text] not in providers:
                sentence = gettext_noop("Waits for %(model)s to stop pointing at %(row)s.")
                reason = sentence % {"model": reference.model._meta.label, "row": parent}
                self._needs[leaving[text]].append(Need(reason, (referrer, parent), providers))
            return bool(providers)

        for other in [other for other in self.rows if reference.model in other.parts]:
            for text, edit, _row in self._pointing(other, reference):
                if text in leaving:
                    require(text, edit.key, [])
        primary, limit = Key.primary(reference.model), _REFERRERS + len(self._writers) + len(self._deleters)
        unchecked = set(leaving)
        while unchecked:
            refused, is_complete = set(), True
            for rows in matching(reference.model, reference.key, parsed(reference.key, unchecked)):
                referrers = list(texts(rows[:limit], primary, reference.key))
                is_complete &= len(referrers) < limit
                for pk, text in referrers:
                    referrer = Resource(reference.model, pk)
                    if text in leaving and not require(text, referrer, self._movers(referrer, reference.key, text)):
                        refused.add(text)
            unchecked = set() if is_complete or not refused else unchecked - refused

    def _require_unique(self, table: Table, key: Key) -> None:
        wanted = [(text, edit, row) for edit, row in self.rows[table] if (text := text_in(row.fields, key)) is not None]
        found = matching(table.model, key, parsed(key, {text for text, _edit, _row in wanted}))
        holders = {text: pk for rows in found for text, pk in texts(rows, key, table.primary)}
        names = ", ".join(key.lookups)
        first: dict[str, Edit] = {}
        for text, edit, row in wanted:
            if (pk := holders.get(text)) is not None:
                if pk == row.id:
                    continue
                holder = Resource(table.parts[-1], pk)
                movers = self._movers(holder, key, text)
                sentence = gettext_noop("Waits for %(row)s to give up its %(fields)s.")
                reason = sentence % {"row": holder, "fields": names}
                self._needs[edit].append(Need(reason, (holder,), movers))
                self.displaced.append((table, pk, key, edit))
            if (rival := first.setdefault(text, edit)) is not edit:
                reason = gettext_noop("Waits for another message with the same %(fields)s.") % {"fields": names}
                self._needs[edit].append(Need(reason, (rival.key,)))

    def _pointing(self, table: Table, reference: EnforcedKey) -> Iterator[tuple[str, Edit, ReplicaRow]]:
        for edit, row in self.rows.get(table, ()):
            if (text := text_in(row.fields, reference.key)) is not None:
                yield text, edit, row

    def _leaving(self, table: Table, reference: EnforcedKey) -> dict[str, Edit]:
        """The values of the referenced key that edits delete or change."""
        key, deletes = reference.parent_key, self.deletes.get(table, {})
        if key.fields[0].primary_key:
            return deletes
        written = {
            row.id: (edit, text_in(row.fields, key))
            for edit, row in self.rows.get(table, ())
            if row.id is not None and key.lookups[0] in row.fields
        }
        after = written | {pk: (edit, None) for pk, edit in deletes.items()}
        stored = table.stored(after, key)
        return {text: after[pk][0] for pk, text in stored.items() if text is not None and text != after[pk][1]}

    def _movers(self, resource: Resource, key: Key, text: str) -> list[Edit]:
        """The edits after which this row no longer has this value of the key."""
        movers = [self._deleters[resource]] if resource in self._deleters else []
        if resource in self._writers:
            edit, row = self._writers[resource]
            if not row.fields.keys().isdisjoint(key.lookups) and text_in(row.fields, key) != text:
                movers.append(edit)
        return movers

    def _writer(self, resource: Resource) -> list[Edit]:
        return [self._writers[resource][0]] if resource in self._writers else []

    def _blocked(self) -> set[Edit]:
        dependents: dict[Edit, list[tuple[Edit, Need]]] = defaultdict(list)
        pending = [(edit, need) for edit, needs in self._needs.items() for need in needs if need.row is None]
        for edit, need in pending:
            for provider in need.providers:
                dependents[provider].append((edit, need))
        blocked: set[Edit] = set()
        while pending:
            edit, need = pending.pop()
            if edit not in blocked and not self._is_met(need, blocked):
                blocked.add(edit)
                pending += dependents[edit]
        return blocked

    @staticmethod
    def _is_met(need: Need, blocked: set[Edit]) -> bool:
        return not blocked.issuperset(need.providers)


def resources_of(schema: ReplicaSchema, row: ReplicaRow) -> Iterator[Resource]:
    """The row, under its primary key and under each other key that something refers to."""
    for part in row.table.parts:
        if row.id is not None:
            yield Resource(part, row.id)
        for reference in schema.references_to(part):
            key = reference.parent_key
            if not key.fields[0].primary_key and (text := text_in(row.fields, key)) is not None:
                yield reference.resource(text)
