"""Compares changes with the tables, to learn which rows each change writes and deletes. Nothing is written here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from django.utils.translation import gettext_noop

from exchange.handlers import PermanentError
from exchange.incoming.replica.change import Edit, ReplicaRow
from exchange.incoming.replica.table import Table, matching, parsed, text_in, texts
from exchange.incoming.replica.target import Target
from exchange.mapping.embeds import Children, Embed, Links
from exchange.mapping.keys import Key


class _Group(NamedTuple):
    """Rows that replace all those which share a key: an object, a record set or an embedded list."""

    edit: Edit
    #: None for the list of an owner that has no id yet.
    key: str | None
    rows: list[ReplicaRow]


def match(edits: Sequence[Edit]) -> None:
    """Fill in each edit's `rows` and `deletes`. The edits must have different keys. Raises PermanentError."""
    by_target = defaultdict(list)
    for edit in edits:
        edit.rows, edit.deletes = [], []
        by_target[edit.change.target].append(edit)
    for target, some in by_target.items():
        _match_objects(target, some)
        owners = [(edit, edit.rows[:], [pk for _table, pk in edit.deletes]) for edit in some if target.tables[1:]]
        for children, table in target.children:
            _match_children(children, table, owners)
        for links, table in target.links:
            _match_links(links, table, owners)


def _match_objects(target: Target, edits: list[Edit]) -> None:
    table, whole = target.table, len(target.table.writable)
    is_plain = target.by_id and not any(_is_optional(links) for links, _table in target.links)
    objects, sets = [], []
    for edit in edits:
        change, key = edit.change, edit.key.key
        if not change.is_object:
            sets.append(_Group(edit, key, [ReplicaRow(table, fields.copy()) for fields in change.rows]))
        elif is_plain and len(change.rows[0]) == whole:
            edit.rows.append(ReplicaRow(table, change.rows[0], key))  # A whole row can be upserted without a look-up.
        else:
            objects.append(_Group(edit, key, [ReplicaRow(table, change.rows[0].copy())]))
    stored = _stored(table, target.key, objects)
    ids = {row: text_in(row.fields, table.primary) for _edit, _key, [row] in objects}
    others = {pk for _edit, key, [row] in objects if (pk := ids[row]) is not None and pk not in stored[key]}
    renamed = {} if target.by_id else table.stored(others, target.key)
    for group in objects:
        edit, found, [row] = group
        if len(old := stored[found]) > 1:
            raise PermanentError(
                gettext_noop("%(count)s rows of %(model)s match. Match on unique fields.")
                % {"count": len(old), "model": table.model._meta.label}
            )
        row.id, row.exists = ids[row], False
        if row.id in renamed or (target.needs_sent_id and row.id is not None and row.id not in old):
            sets.append(group)  # The key passes from one row to another.
            continue
        if old:
            _take_over(row, old[0])
        edit.rows.append(row)
    _replace(table, target.key, sets)


_Owners = list[tuple[Edit, list[ReplicaRow], list[str]]]


def _match_children(children: Children, table: Table, owners: _Owners) -> None:
    groups = []
    for edit, key, owner, sent in _lists(children, owners):
        keep_id = edit.change.target.by_id or edit.change.is_set
        rows = [ReplicaRow(table, table.convert(one, keep_id=keep_id)) for one in sent]
        for row, one in zip(rows, sent, strict=True):
            table.check_names(one, given=[children.pointer])
            _point(row, children, owner)
        groups.append(_Group(edit, key, rows))
    _replace(table, _owner_key(children), groups)


def _match_links(links: Links, table: Table, owners: _Owners) -> None:
    lists, near, far = list(_lists(links, owners)), _owner_key(links), Key(table.model, [links.far.attname])
    stored = defaultdict(list)
    for rows in matching(table.model, near, parsed(near, [key for _edit, key, *_ in lists if key is not None])):
        for owner_id, far_id, pk in texts(rows, near, far, table.primary):
            stored[owner_id].append((far_id, pk))
    for edit, key, owner, sent in lists:
        converted = (table.convert({links.far.attname: one}, keep_id=True) for one in sent)
        wanted = {text_in(fields, far): fields for fields in converted}
        edit.deletes += [(table, pk) for far_id, pk in stored[key] if far_id not in wanted]
        present = dict(stored[key])
        for far_id, fields in wanted.items():
            # If the owner moves to another key, the old key's edit deletes its links, so write them again.
            if far_id not in present or owner.is_taken:
                edit.rows.append(row := ReplicaRow(table, fields, exists=False, is_optional=_is_optional(links)))
                _point(row, links, owner)
                if far_id in present:
                    _take_over(row, present[far_id])


def _is_optional(links: Links) -> bool:
    """Whether the owner may be written before its links, which holds for links within one table.

    Otherwise such a table could be written only once all of its rows had arrived.
    """
    return links.far.related_model is links.near.related_model


def _lists(embed: Embed, owners: _Owners) -> Iterator[tuple[Edit, str | None, Any, list[Any]]]:
    """Each owner's id, row and list. A deleted owner has no row, and its list is empty."""
    for edit, rows, deleted in owners:
        for row, sent in zip(rows, edit.change.sent, strict=True):
            if embed.name in sent:
                if not isinstance(listed := sent[embed.name], list):
                    raise PermanentError(
                        gettext_noop('"%(name)s" must be a list, not %(type)s.')
                        % {"name": embed.name, "type": type(listed).__name__}
                    )
                yield edit, row.id, row, listed
        for pk in deleted:
            yield edit, pk, None, []


def _owner_key(embed: Embed) -> Key:
    """The owner's primary key, as the embedded rows reach it."""
    pointer: Any = embed.model._meta.get_field(embed.pointer)
    return Key(embed.model, [f"{pointer.name}__{name}" for name in Key.primary(pointer.related_model).lookups])


def _point(row: ReplicaRow, embed: Embed, owner: ReplicaRow) -> None:
    if embed.link in owner.fields:
        row.fields[embed.pointer] = owner.fields[embed.link]
    else:
        row.fields.pop(embed.pointer, None)
        row.owner = owner, embed.pointer, embed.link


def _replace(table: Table, key: Key, groups: list[_Group]) -> None:
    """Match each group's rows with the stored rows of its key, and delete the stored rows that are left over.

    A row replaces the stored row with the same id. A row without an id replaces the next stored row.
    """
    stored, from_elsewhere = _stored(table, key, groups), {}
    for edit, group_key, rows in groups:
        old = dict.fromkeys(stored[group_key])
        for row in rows:
            row.id = text_in(row.fields, table.primary)
            row.exists = row.id in old
            if row.id is None:
                if old:
                    _take_over(row, next(iter(old)))
            elif not row.exists:
                from_elsewhere[row] = row.id
            old.pop(row.id or "", None)
        edit.rows += rows
        edit.deletes += [(table, pk) for pk in old]
    elsewhere = table.stored(set(from_elsewhere.values()), key)
    for row, pk in from_elsewhere.items():
        row.exists, row.is_taken = pk in elsewhere, elsewhere.get(pk) is not None


def _stored(table: Table, key: Key, groups: list[_Group]) -> dict[str | None, list[str]]:
    """The ids of the rows that have each group's key."""
    stored = defaultdict(list)
    for rows in matching(table.model, key, parsed(key, [group.key for group in groups if group.key is not None])):
        for text, pk in texts(rows.order_by("pk"), key, table.primary):
            stored[text].append(pk)
    return stored


def _take_over(row: ReplicaRow, pk: str) -> None:
    table = row.table
    values = table.primary.parse(pk) or ()
    row.id, row.exists = pk, True
    row.fields |= dict.fromkeys(table.ids, values[0]) if table.primary.is_single else {}
    row.fields |= zip(table.primary.lookups, values, strict=True)
