"""A model's relations, each as the joins that lead to its rows."""

from dataclasses import dataclass, replace
from typing import Any, Self

from django.contrib.contenttypes import models as contenttypes
from django.contrib.contenttypes.fields import GenericRel, GenericRelation
from django.db import models
from django.db.models import Case, F, Model, Q, QuerySet, When

from exchange.mapping.fields import AnyField
from exchange.mapping.rows import all_rows


@dataclass(frozen=True)
class ContentType:
    """The rows of a generic relation name their owner's model in `field`."""

    field: Any
    #: Such as "shop.product".
    label: str

    def condition(self) -> Q:
        return Q((f"{self.field.attname}__in", content_type_ids(self.label)))


@dataclass(frozen=True)
class Join:
    """From a row of `owner` to the rows of `model` whose `pointer` equals its `link`, as the database compares them."""

    owner: type[Model]
    link: AnyField
    model: type[Model]
    pointer: AnyField
    #: For a generic relation, one of these is set: the one for the side that stores the content type.
    link_type: ContentType | None = None
    pointer_type: ContentType | None = None

    @property
    def is_generic(self) -> bool:
        return bool(self.link_type or self.pointer_type)

    def owners(self) -> QuerySet[Any]:
        return _typed(self.owner, self.link_type)

    def rows(self) -> QuerySet[Any]:
        return _typed(self.model, self.pointer_type)

    def link_value(self) -> F | Case:
        """NULL where a generic foreign key leads to another model."""
        link = F(self.link.attname)
        return Case(When(self.link_type.condition(), then=link)) if self.link_type else link

    def reversed(self) -> "Join":
        return Join(self.model, self.pointer, self.owner, self.link, self.pointer_type, self.link_type)


@dataclass(frozen=True)
class Relation:
    #: The name of the instance's attribute, which dotted paths use too.
    name: str
    #: Django's field or reverse relation. Its `name` is the one in a `__` lookup.
    field: Any
    #: Two for many-to-many: to the through model, and on from there.
    joins: tuple[Join, ...]

    @property
    def model(self) -> type[Model]:
        return self.joins[-1].model

    @property
    def is_many(self) -> bool:
        return bool(self.field.one_to_many or self.field.many_to_many) and not self.joins[0].link_type

    def to_through(self) -> Self:
        """A many-to-many relation cut short at its through model, which is enough for a list of ids."""
        return replace(self, joins=self.joins[:1])


def content_type_ids(label: str) -> QuerySet[Any]:
    """A subquery for a content type's id. Django's manager may have a stale cache, and would create a missing type."""
    app_label, _, model = label.partition(".")
    return all_rows(contenttypes.ContentType).filter(app_label=app_label, model=model).values_list("pk", flat=True)


def relations(model: type[Model]) -> dict[str, Relation]:
    """The model's relations by name. Generic foreign keys are left out, since they lead to no single table."""
    found = (relation(model, field) for field in model._meta.get_fields() if field.is_relation)
    return {one.name: one for one in found if one}


def relations_along(model: type[Model], path: str) -> list[Relation]:
    """The relations that a dotted path crosses, up to its first name that is no relation."""
    name, _, rest = path.partition(".")
    first = relations(model).get(name)
    return [first, *relations_along(first.model, rest)] if first else []


def relation(model: type[Model], field: Any) -> Relation | None:
    """None for a kind that cannot be followed."""
    if not isinstance(field, models.ForeignObjectRel):
        is_known = isinstance(field, models.ForeignKey | models.ManyToManyField | GenericRelation)
        return Relation(field.name, field, joins(model, field)) if is_known else None
    if field.hidden or not (forward := relation(field.field.model, field.field)):
        return None
    first, *rest = (join.reversed() for join in reversed(forward.joins))
    name = field.name if isinstance(field, GenericRel) else str(field.get_accessor_name())
    return Relation(name, field, (replace(first, owner=model), *rest))


def joins(model: type[Model], field: Any) -> tuple[Join, ...]:
    target = field.related_model
    if field.many_to_many:
        through = field.remote_field.through
        near, far = map(through._meta.get_field, (field.m2m_field_name(), field.m2m_reverse_field_name()))
        return Join(model, near.target_field, through, near), Join(through, far, target, far.target_field)
    if isinstance(field, GenericRelation):
        named: Any = model._meta.concrete_model if field.for_concrete_model else model
        kind = ContentType(target._meta.get_field(field.content_type_field_name), named._meta.label_lower)
        return (Join(model, model._meta.pk, target, target._meta.get_field(field.object_id_field_name), None, kind),)
    return (Join(model, field, target, field.target_field),)


def _typed(model: type[Model], kind: ContentType | None) -> QuerySet[Any]:
    return all_rows(model).filter(kind.condition()) if kind else all_rows(model)
