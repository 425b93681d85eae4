"""Which models are replicas, through any subscription, and the constraints that tie their rows together."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from django.db.models import CASCADE, PROTECT, Model

from exchange import db
from exchange.db.constraints import Constraints
from exchange.incoming.replica.change import Resource
from exchange.incoming.replica.table import Table
from exchange.incoming.replica.target import Target
from exchange.mapping.keys import Key


class EnforcedKey(NamedTuple):
    """A foreign key of a replica that the database enforces."""

    model: type[Model]
    key: Key
    parent: type[Model]
    parent_key: Key

    def resource(self, text: str) -> Resource:
        field = self.parent_key.fields[0]
        return Resource(self.parent, text, "" if field.primary_key else field.attname)


class ReplicaSchema:
    def __init__(self, targets: dict[int, list[Target]]) -> None:
        """`targets` is keyed by subscription id."""
        self._targets = targets
        every = [target for some in targets.values() for target in some]
        with_topics = {target.table.parts[-1] for target in every}
        as_children = {table.parts[-1] for target in every for _embed, table in target.children}
        for target in every:
            target.leave(with_topics, as_children)
        self._written: dict[type[Model], set[str]] = defaultdict(set)
        for table in (table for target in every for table in target.tables):
            for part in table.parts:
                self._written[part] |= table.converters.keys()
        for target in every:
            target.needs_sent_id = not target.by_id and self._is_pointed_at(target)
        self.constraints = cache(self._constraints)
        self.references_from = cache(self._references_from)
        self.references_to = cache(self._references_to)
        self._depths: dict[tuple[type[Model], bool], int] = {}

    def is_replica(self, model: type[Model]) -> bool:
        return model._meta.concrete_model in self._written

    def writers(self, model: type[Model]) -> list[Target]:
        every = (target for some in self._targets.values() for target in some)
        return [target for target in every if any(model in table.parts for table in target.tables)]

    def is_left_to_source(self, foreign_key: Any) -> bool:
        """Whether deleting a parent must leave these rows alone. The source sends what became of them."""
        written = self._written.get(foreign_key.model)
        return written is not None and (foreign_key.attname in written or foreign_key.remote_field.on_delete is CASCADE)

    def unique_keys(self, table: Table) -> Iterator[Key]:
        """The table's unique constraints that are plain lists of columns, other than the primary key."""
        for part in table.parts:
            names = {field.column: field.attname for field in part._meta.local_concrete_fields}
            own = {field.column for field in part._meta.pk_fields}
            for columns in self.constraints(part).unique:
                if names.keys() >= set(columns) and not own.issubset(columns):
                    yield Key(table.model, [names[column] for column in columns])

    def rank(self, model: type[Model]) -> tuple[int, int]:
        """A sort key that puts a model after its parents. A cycle is cut at a deferred foreign key."""
        return self._depth(model, only_immediate=True), self._depth(model, only_immediate=False)

    def neighbours(self, subscription_id: int) -> set[int]:
        """The subscriptions whose messages may wait for one another, this one included."""
        models = {pk: self._touched(targets) for pk, targets in self._targets.items()}
        found, reached = {subscription_id}, models.pop(subscription_id)
        while touching := [pk for pk, own in models.items() if not own.isdisjoint(reached)]:
            found.update(touching)
            reached = reached.union(*map(models.pop, touching))
        return found

    def _depth(self, model: type[Model], *, only_immediate: bool) -> int:
        if (cache_key := (model, only_immediate)) not in self._depths:
            self._depths[cache_key] = 0
            parents = [
                self._depth(reference.parent, only_immediate=only_immediate)
                for reference in self.references_from(model)
                if not only_immediate or reference.key.fields[0].column in self.constraints(model).immediate
            ]
            self._depths[cache_key] = max(parents, default=0) + 1
        return self._depths[cache_key]

    def _is_pointed_at(self, target: Target) -> bool:
        """Whether other replicated rows refer to the target's rows by id. Its own embedded lists do not count."""
        own = {(table.parts[-1], embed.pointer) for embed, table in (*target.children, *target.links)}
        return any(
            field.target_field.primary_key and field.target_field.model in target.table.parts
            for model, written in self._written.items()
            for field in _foreign_keys(model)
            if field.attname in written and not field.remote_field.parent_link and (model, field.attname) not in own
        )

    def _touched(self, targets: list[Target]) -> set[type[Model]]:
        """The replicated models that these targets write or point at."""
        own = {part for target in targets for table in target.tables for part in table.parts}
        return own | {key.target_field.model for model in own for key in _foreign_keys(model)} & self._written.keys()

    def _constraints(self, model: type[Model]) -> Constraints:
        return db.database().constraints(model)

    def _references_from(self, model: type[Model]) -> list[EnforcedKey]:
        return [
            EnforcedKey(model, Key(model, [field.attname]), target.model, Key(target.model, [target.attname]))
            for field in _foreign_keys(model)
            if field.column in self.constraints(model).foreign_keys
            for target in [field.target_field]
        ]

    def _references_to(self, parent: type[Model]) -> list[EnforcedKey]:
        """The foreign keys that a deletion from `parent` has to wait for: replicated ones, and local PROTECT ones."""
        awaited = [
            field
            # A table without a primary key is written through a model that is in no registry.
            for model in dict.fromkeys([*parent._meta.apps.get_models(include_auto_created=True), *self._written])
            for field in _foreign_keys(model)
            if field.target_field.model is parent and (self.is_left_to_source(field) or self._protects(field))
        ]
        return [one for field in awaited for one in self.references_from(field.model) if one.key.fields[0] is field]

    def _protects(self, foreign_key: Any) -> bool:
        """Whether a local PROTECT key makes a deletion wait.

        It does not if a replicated row's cascade could delete the local row: the message might wait for itself.
        """
        if foreign_key.remote_field.on_delete is not PROTECT:
            return False
        seen, owners = set(), {foreign_key.model}
        while owners:
            seen |= owners
            keys = (key for model in owners for key in _foreign_keys(model) if key.remote_field.on_delete is CASCADE)
            owners = {key.target_field.model for key in keys} - seen
        return seen.isdisjoint(self._written)


def _foreign_keys(model: type[Model]) -> list[Any]:
    return [field for field in model._meta.local_concrete_fields if field.is_relation]
