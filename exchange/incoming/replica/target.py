"""One topic's model, with its children and many-to-many links."""

from collections.abc import Collection
from functools import cached_property
from typing import Any

from django.core.exceptions import ValidationError
from django.db.models import Model
from django.utils.translation import gettext as _
from django.utils.translation import gettext_noop

from exchange.formats import jsontext
from exchange.formats.schemas.keys import text_of
from exchange.formats.schemas.serdes import Decoded
from exchange.handlers import Message, PermanentError
from exchange.incoming.replica.change import Fields, RowChange
from exchange.incoming.replica.connect_rows import ConnectRows, parsed_key
from exchange.incoming.replica.envelopes import Envelope, read_event
from exchange.incoming.replica.table import Table
from exchange.mapping.document import Document
from exchange.mapping.embeds import Children, Links
from exchange.mapping.fields import is_custom
from exchange.mapping.keys import Values
from exchange.mapping.tables.models import is_keyless
from exchange.plugins.changes import NULL

_LISTS = ("match", "children", "exclude")


class Target:
    """Raises ValidationError where the settings do not fit the model."""

    def __init__(self, settings: Any) -> None:
        _check(settings)
        match, children, exclude = (settings.get(name, []) for name in _LISTS)
        # A target mirrors a source, so a Document gives its settings the same meaning.
        document = Document(
            settings["model"], key_fields=match, fields=[], exclude=exclude, children=children, related=[]
        )
        reverse = {r.get_accessor_name() for r in document.model._meta.related_objects if not r.many_to_many}
        document.check_exclude([name for name in exclude if name not in reverse])
        self.document = document
        self.key = document.key
        self.table = Table(document.model, exclude)
        self.by_id = self.key.lookups == self.table.primary.lookups
        #: Whether a matching row must be replaced if its id differs from the one sent. ReplicaSchema sets this.
        self.needs_sent_id = False
        self.links = [(embed, Table(embed.through)) for embed in document.embeds if isinstance(embed, Links)]
        self.children = [
            (embed, Table(embed.row.model, [name.removeprefix(f"{embed.name}.") for name in exclude if "." in name]))
            for embed in document.embeds
            if isinstance(embed, Children)
        ]
        for _embed, table in self.children:
            if is_keyless(table.model):
                text = _("%(model)s has no primary key, so it cannot be written as children.")
                raise ValidationError(text % {"model": table.model._meta.label})
        self._has_other_names = any(table.attributes for table in self.tables)
        self._unlisted = reverse - {*children, *exclude}
        self._embedded = [*children, *(field.name for field in document.model._meta.many_to_many)]

    @property
    def tables(self) -> list[Table]:
        return [self.table, *(table for _embed, table in (*self.children, *self.links))]

    def leave(self, with_topics: Collection[type[Model]], as_children: Collection[type[Model]]) -> None:
        """Stop writing the tables that have a better writer.

        A table's own topic wins over an embedded list of children, which wins over a many-to-many list of keys.
        """
        self.children = [(embed, table) for embed, table in self.children if table.parts[-1] not in with_topics]
        whole = {*with_topics, *as_children}
        self.links = [(embed, table) for embed, table in self.links if table.parts[-1] not in whole]
        if self.by_id and len(self.table.parts) > 1 and self.table.parts[-2] in with_topics:
            self.table.leave_parents()

    def read(self, message: Message) -> RowChange:
        """Raises PermanentError, and Decline for a message that is about no row."""
        event = read_event(message, self._connect.names)
        value = self._connect.read(event.after, event.schema) if event.is_connect else event.after
        is_set = isinstance(value, list)
        sent = [] if value is NULL else value if is_set else [value]
        if self._has_other_names:
            sent = list(map(self._by_attribute, sent))
        if len(sent) > 1 and is_keyless(self.table.model):
            raise PermanentError(
                gettext_noop("%(model)s has no primary key, so a key can have only one row.")
                % {"model": self.table.model._meta.label}
            )
        names = self.key.lookups
        rows = [self.table.convert(one, keep_id=self.by_id or is_set) for one in sent]
        for one in sent:
            self.table.check_names(one, embedded=self._embedded, given=names)
            for name in self._unlisted.intersection(one):
                raise PermanentError(
                    gettext_noop('The message holds "%(name)s". List it under "children" or "exclude".')
                    % {"name": name}
                )
        if rows and all(name in rows[0] for name in names):
            key = tuple(rows[0][name] for name in names)
            # A row that is sent with its id is found by that, whatever else changes.
            if event.is_connect and event.before and (self.by_id or not rows[0].keys() >= self.table.ids):
                self._require_same_key(event, key)
        else:
            key = self._key_of(self._sent_key(message), event)
            for row in rows:
                row.update(self._key_fields(key))
        if self.key.is_single and key[0] is None:
            raise PermanentError(gettext_noop('The message has no "%(name)s" to match on.') % {"name": names[0]})
        unavailable = self._connect.unavailable(event.after) if event.is_connect else frozenset()
        return RowChange(self, key, sent, rows, is_set, unavailable, event.source)

    @cached_property
    def _connect(self) -> ConnectRows:
        return ConnectRows(self.table, self.key.lookups, {embed.name: table for embed, table in self.children})

    def _sent_key(self, message: Message) -> Any:
        """The message's key. A bus's record key whose names the model lacks is read by the order of its fields."""
        key, is_ours = message.key, (message.headers.get("ce_source") or "").startswith("/kafkabus/")
        if not (is_ours and isinstance(key, Decoded) and len(key) == len(self.key.lookups)):
            return key
        return text_of(key) if self._connect.names.every.isdisjoint(key) else key

    def _key_of(self, key: Any, event: Envelope) -> Values:
        """The key's values for a deletion, or for a row that lacks its key fields."""
        if record := self._connect.record_key(key):
            return self._key_in(record)
        if event.is_connect and (record := self._connect.old_key(event)):
            return self._key_in(record)
        is_text = self.key.is_single and isinstance(key, str) and self.key.parse(key) is not None
        if isinstance(parsed_key(key), dict) and (event.is_connect or not is_text):
            text = gettext_noop(
                "The key %(key)s lacks %(fields)s, which rows are matched on. "
                "List that in Debezium's message.key.columns."
            )
            raise PermanentError(text % {"key": repr(str(key)[-100:]), "fields": ", ".join(self.key.lookups)})
        return self._parse_key(key)

    def _key_in(self, record: dict[str, Any]) -> Values:
        fields = self.table.convert(self.table.by_attribute(record), keep_id=True)
        return tuple(map(fields.get, self.key.lookups))

    def _require_same_key(self, event: Envelope, key: Values) -> None:
        """Refuse an update that changes the fields that rows are matched on, since the old row would stay behind.

        Debezium sends a change as a deletion and an insert only for the columns of its own key.
        """
        if (old := self._connect.old_key(event)) and self.key.text(self._key_in(old)) != self.key.text(key):
            text = gettext_noop(
                "The update changes %(fields)s, which rows are matched on. List that in Debezium's message.key.columns."
            )
            raise PermanentError(text % {"fields": ", ".join(self.key.lookups)})

    def _by_attribute(self, sent: Any) -> Any:
        named = self.table.by_attribute(sent)
        for embed, table in self.children:
            if isinstance(named, dict) and isinstance(rows := named.get(embed.name), list):
                named = named | {embed.name: list(map(table.by_attribute, rows))}
        return named

    def _key_fields(self, key: Values) -> Fields:
        """The key as field values, checked against their columns like any other value."""
        parts = list(zip(self.key.lookups, self.key.types, key, strict=True))
        sent = {name: jsontext.plain(value) for name, kind, value in parts if not is_custom(kind)}
        return {name: value for name, _kind, value in parts} | self.table.convert(sent, keep_id=True)

    def _parse_key(self, key: Any) -> Values:
        text = jsontext.dumps(key).decode() if isinstance(key, list) else str(key)
        if key is NULL or key is None or (values := self.key.parse(text)) is None:
            raise PermanentError(
                gettext_noop("Neither the key %(key)s nor the value gives %(fields)s.")
                % {"key": repr(text[:100]), "fields": ", ".join(self.key.lookups)}
            )
        return values


def _check(settings: Any) -> None:
    if not isinstance(settings, dict) or not isinstance(settings.get("model"), str):
        raise ValidationError(_('Give each topic an object such as {"model": "shop.Product"}.'))
    for name, names in settings.items():
        if name not in ("model", *_LISTS):
            message = _('There is no setting "%(name)s". There are: model, match, children, exclude.')
            raise ValidationError(message % {"name": name})
        if name != "model" and not (isinstance(names, list) and all(isinstance(one, str) for one in names)):
            raise ValidationError(_('"%(name)s" must be a list of names.') % {"name": name})
