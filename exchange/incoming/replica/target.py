"""One topic's model, with its children and many-to-many links."""

from collections.abc import Sequence
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model
from django.utils.translation import gettext as _

from exchange.changes import NULL
from exchange.chunks import chunks
from exchange.formats import jsontext
from exchange.handlers import Message, PermanentError
from exchange.incoming.replica.table import Fields, Table
from exchange.incoming.replica.values import converter, sent_value
from exchange.mapping.document import Document
from exchange.mapping.embeds import Children, Links
from exchange.mapping.keys import Key, Values
from exchange.mapping.rows import all_rows

_LISTS = ("match", "children", "exclude")


class Change:
    """One message as rows: none for a tombstone, and any number for a record set."""

    __slots__ = ("is_set", "key", "rows", "sent")

    def __init__(self, key: Values, sent: list[Any], rows: list[Fields], *, is_set: bool) -> None:
        self.key = key
        self.sent = sent
        self.rows = rows
        self.is_set = is_set


class Target:
    """Raises ValidationError where the settings do not fit the model."""

    def __init__(self, settings: Any) -> None:
        _check(settings)
        match, children, exclude = (settings.get(name, []) for name in _LISTS)
        # The mirror of a source, so the same names mean the same.
        document = Document(
            settings["model"], key_fields=match, fields=[], exclude=exclude, children=children, related=[]
        )
        reverse = {r.get_accessor_name() for r in document.model._meta.related_objects if not r.many_to_many}
        document.check_exclude([name for name in exclude if name not in reverse])
        self.document = document
        self.key = document.key
        self.table = Table(document.model, exclude)
        self._by_id = self.key.lookups == self.table.primary.lookups
        self._unlisted = reverse - {*children, *exclude}
        self._links = [embed for embed in document.embeds if isinstance(embed, Links)]
        self._children = [
            (embed, Table(embed.row.model, [name.removeprefix(f"{embed.name}.") for name in exclude if "." in name]))
            for embed in document.embeds
            if isinstance(embed, Children)
        ]

    def read(self, message: Message) -> Change:
        value = sent_value(message)
        is_set = isinstance(value, list)
        sent = [] if value is NULL else value if is_set else [value]
        rows = [self.table.convert(one, keep_id=self._by_id or is_set) for one in sent]
        for one in sent if self._unlisted else ():
            for name in self._unlisted.intersection(one):
                raise PermanentError(f'The message holds "{name}". List it under "children" or "exclude".')
        names = self.key.lookups
        if rows and all(name in rows[0] for name in names):
            key = tuple(rows[0][name] for name in names)
        else:
            key = self._parse_key(message.key)
            for row in rows:
                row.update(zip(names, key, strict=True))
        if self.key.is_single and key[0] is None:
            raise PermanentError(f'The message has no "{names[0]}" to match on.')
        return Change(key, sent, rows, is_set=is_set)

    def apply(self, changes: Sequence[Change]) -> None:
        """The changes are of one kind, and their keys differ."""
        is_flat, is_single = not (self._children or self._links), not changes[0].is_set
        are_objects = self._by_id and is_single and changes[0].rows
        if is_flat and are_objects and self.table.upsert([one.rows[0] for one in changes]):
            return
        rows = self.table.replace(self.key, [(one.key, one.rows) for one in changes], single=is_single)
        if is_flat:
            return
        owners = list(zip(rows, (sent for one in changes for sent in one.sent), strict=True))
        for embed, table in self._children:
            self._replace_children(embed, table, owners, keep_id=self._by_id or changes[0].is_set)
        for links in self._links:
            _replace_links(links, owners)

    def _parse_key(self, key: Any) -> Values:
        text = jsontext.dumps(key).decode() if isinstance(key, list) else str(key)
        if key is NULL or key is None or (values := self.key.parse(text)) is None:
            raise PermanentError(f"Neither the key {text[:100]!r} nor the value gives {', '.join(self.key.lookups)}.")
        return values

    def _replace_children(
        self, embed: Children, table: Table, owners: list[tuple[Model, Any]], *, keep_id: bool
    ) -> None:
        pointer = embed.relation.field.attname
        groups = []
        for owner, sent in owners:
            if embed.name in sent:
                link = getattr(owner, embed.link)
                rows = [table.convert(one, keep_id=keep_id) | {pointer: link} for one in _listed(sent, embed.name)]
                groups.append(((link,), rows))
        table.replace(Key(table.model, [pointer]), groups, single=False)


def _replace_links(links: Links, owners: list[tuple[Model, Any]]) -> None:
    near, far, convert = links.near.attname, links.far.attname, converter(links.far)
    named = [(getattr(owner, links.link), _listed(sent, links.name)) for owner, sent in owners if links.name in sent]
    for some in chunks(named, 500):
        try:
            wanted = {(owner, convert(key)) for owner, keys in some for key in keys}
        except (ValidationError, ValueError, TypeError) as error:
            raise PermanentError(f'"{links.name}" holds a key that does not fit: {error}') from None
        rows = all_rows(links.through)
        stored = rows.filter(**{f"{near}__in": [owner for owner, _keys in some]}).values_list(near, far, "pk")
        present = {(owner, key): pk for owner, key, pk in stored}
        for gone in chunks((pk for pair, pk in present.items() if pair not in wanted), 500):
            rows.filter(pk__in=gone).delete()
        rows.bulk_create(links.through(**{near: owner, far: key}) for owner, key in wanted - present.keys())


def _listed(sent: dict[str, Any], name: str) -> list[Any]:
    if not isinstance(sent[name], list):
        raise PermanentError(f'"{name}" must be a list, not {type(sent[name]).__name__}.')
    return sent[name]


def _check(settings: Any) -> None:
    if not isinstance(settings, dict) or not isinstance(settings.get("model"), str):
        raise ValidationError(_('Give each topic an object such as {"model": "shop.Product"}.'))
    for name, names in settings.items():
        if name not in ("model", *_LISTS):
            message = _('There is no setting "%(name)s". There are: model, match, children, exclude.')
            raise ValidationError(message % {"name": name})
        if name != "model" and not (isinstance(names, list) and all(isinstance(one, str) for one in names)):
            raise ValidationError(_('"%(name)s" must be a list of names.') % {"name": name})
