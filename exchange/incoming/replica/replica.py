"""A subscription of the `models` handler, among the others that write related tables."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError

from exchange import db
from exchange.handlers import Message, registry
from exchange.incoming.replica.change import Edit, Resource
from exchange.incoming.replica.mapping import Mapping
from exchange.incoming.replica.schema import ReplicaSchema
from exchange.mapping.tables.finding import TableVersions
from exchange.mapping.tables.models import is_table
from exchange.models import Subscription


class Replica:
    """Raises ValidationError where its own parameters do not fit the models."""

    def __init__(self, subscription: Subscription, parameters: dict[str, Any], handler: type) -> None:
        self._pk = subscription.pk
        self._implementations = [name for name, cls in registry.classes.items() if issubclass(cls, handler)]
        self._others = self._read_others()
        self.mapping = Mapping(parameters)
        self._mappings = {self._pk: self.mapping}
        targets = {self._pk: self.mapping.read_by(subscription.topic)}
        for pk, topic, its_parameters in self._others:
            with suppress(ValidationError):  # That subscription's own messages report the error.
                self._mappings[pk] = Mapping(its_parameters)
                targets[pk] = self._mappings[pk].read_by(topic)
        self.schema = ReplicaSchema(targets)
        #: The ids of the subscriptions whose messages may wait for one another.
        self.neighbours = self.schema.neighbours(self._pk)
        models = [table.model for some in targets.values() for target in some for table in target.tables]
        self._versions = TableVersions(models)
        # True if a table changed while the mappings were read. Their models then come from different registries.
        self._is_mixed = len({model._meta.apps for model in models if is_table(model)}) > 1

    def is_outdated(self) -> bool:
        return self._read_others() != self._others or self._is_mixed or not self._versions.are_current()

    def edit(self, subscription_id: int, message: Message) -> Edit:
        """Raises PermanentError, and Decline for a message that is about no row."""
        change = self._mappings[subscription_id].read(message)
        target = change.target
        key = target.key.text(change.key)
        return Edit(Resource(target.table.parts[-1], key, f"subscription {subscription_id}"), change)

    def advance_sequences(self, edits: Iterable[Edit]) -> None:
        if not self.mapping.advances_sequences:
            return
        sent = defaultdict(list)
        for row in (row for edit in edits for row in edit.rows):
            for part in row.table.parts:
                if (field := part._meta.auto_field) and row.fields.get(field.attname) is not None:
                    sent[field].append(row.fields[field.attname])
        for field, ids in sent.items():
            db.database().advance_sequence(field, max(ids))

    def _read_others(self) -> list[tuple[int, str, Any]]:
        others = Subscription.objects.filter(handler__implementation__in=self._implementations).exclude(pk=self._pk)
        return list(others.order_by("pk").values_list("pk", "topic", "handler__parameters"))
