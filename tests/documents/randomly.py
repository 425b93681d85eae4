"""Random documents and histories, and what a document should hold, built with nothing but the ORM."""

import hmac
import uuid
from dataclasses import dataclass, field

from django.contrib.contenttypes.models import ContentType
from django.core.exceptions import ObjectDoesNotExist
from django.db import IntegrityError, transaction
from django.db.models import Q

from tests.documents.models import Attribute, Item, Maker, Note, Offer, Partner, Passport, Person, Section, Value

MASK_KEY = "a key for tests"
_OF_PERSON = {"passport": Passport, "friends*": Person, "written*": Item, "notes*": Note}
#: Each model's relations. A star marks a relation to many rows.
RELATIONS = {
    Item: {
        "maker": Maker,
        "author": Person,
        "editor": Person,
        "sections*": Section,
        "partners*": Partner,
        "offer_set*": Offer,
        "values*": Value,
        "remarks*": Note,
    },
    Person: {**_OF_PERSON, "partner": Partner},
    Partner: {**_OF_PERSON, "offers*": Offer, "stocked*": Item},
    Passport: {"holder": Person},
    Section: {"parent": Section, "subsections*": Section, "items*": Item},
    Maker: {"items*": Item, "remarks*": Note},
    Note: {"author": Person, "item": Item},
    Offer: {"item": Item, "partner": Partner},
    Value: {"attribute": Attribute, "item": Item},
    Attribute: {"values*": Value},
}
_MASKS = {
    None: lambda text: text,
    "hash": lambda text: hmac.new(MASK_KEY.encode(), text.encode(), "sha256").hexdigest(),
    "last4": lambda text: "*" * len(text) if len(text) <= 4 else "*" * (len(text) - 4) + text[-4:],
    "redact": lambda text: "***",
}


@dataclass
class Level:
    model: type
    is_list: bool
    columns: list
    mask: str | None
    names: dict
    filter: dict
    inner: dict = field(default_factory=dict)


def document(random, model, depth=3, is_list=True):
    level = Level(
        model,
        is_list,
        columns=random.choice([["text"], ["rank"], ["text", "rank"]]),
        mask=random.choice([None, None, None, *_MASKS]),
        names={"text": "Текст"} if random.random() < 0.3 else {},
        filter=_filter(random, model) if is_list and random.random() < 0.45 else {},
    )
    offered = list(RELATIONS[model].items())
    for name, target in random.sample(offered, min(len(offered), random.randint(depth // 3, depth))):
        level.inner[name.rstrip("*")] = document(random, target, depth - 1, name.endswith("*"))
        if random.random() < 0.2:
            level.names[name.rstrip("*")] = f"the {name}"
    return level


def _filter(random, model, depth=0):
    if depth < 2 and (kind := random.choice(["any", "not", None, None])):
        parts = [_filter(random, model, depth + 1) for _ in range(2)]
        return {kind: parts if kind == "any" else parts[0]}
    path = ""
    for _ in range(random.choice([0, 0, 1, 2])):
        name, target = random.choice(list(RELATIONS[model].items()))
        # Django's own join fails on PostgreSQL where ids of several types share a generic key's column.
        if target is not Note and (model, name) != (Note, "item"):
            path, model = path + name.rstrip("*").removesuffix("_set") + "__", target
    return random.choice([{f"{path}rank__gte": 1}, {f"{path}rank__in": [0, 2]}, {f"{path}text__contains": "a"}])


def settings_of(level, prefix="", settings=None):
    settings = settings or {"fields": [], "children": [], "related": [], "filter": {}, "mask": {}, "rename": {}}
    settings["fields"] += [prefix + name for name in level.columns]
    settings["filter"] |= {prefix + key: value for key, value in level.filter.items()}
    settings["mask"] |= {f"{prefix}text": level.mask} if level.mask else {}
    settings["rename"] |= {prefix + old: new for old, new in level.names.items()}
    for name, inner in level.inner.items():
        settings["children" if inner.is_list else "related"].append(prefix + name)
        settings_of(inner, f"{prefix}{name}.", settings)
    return settings


def expected(level):
    return {str(row.pk): _value(level, row) for row in _matching(level, level.model._base_manager.all())}


def _q(given):
    [(key, value)] = given.items()
    if key == "any":
        return _q(value[0]) | _q(value[1])
    return ~_q(value) if key == "not" else Q(**given)


def _matching(level, rows):
    rows = rows.order_by(*level.model._meta.ordering, "pk")
    return rows.filter(pk__in=level.model._base_manager.filter(_q(level.filter))) if level.filter else rows


def _value(level, row):
    value = {name: _MASKS[level.mask](row.text) if name == "text" else row.rank for name in level.columns}
    for name, inner in level.inner.items():
        if inner.is_list:
            value[name] = [_value(inner, one) for one in _matching(inner, getattr(row, name).all())]
        else:
            other = _related(row, name)
            value[name] = other and _value(inner, other)
    return {level.names.get(name, name): part for name, part in value.items()}


def _related(row, name):
    if isinstance(row, Note) and name == "item":
        return row.subject if isinstance(row.subject, Item) else None
    try:
        return getattr(row, name)
    except ObjectDoesNotExist:
        return None


class History:
    def __init__(self, random):
        self.random = random

    def begin(self):
        for model in (Person, Partner, Passport, Section, Maker, Item, Offer, Attribute, Value, Note):
            for _ in range(4):
                self._attempt(self.create, model)
        for _ in range(20):
            self._attempt(self.link, None)

    def go_on(self, models):
        """Several writes in one transaction, so that a path can be cut in more than one place."""
        with transaction.atomic():
            for _ in range(self.random.randint(1, 4)):
                step = self.random.choice([self.create, self.edit, self.edit, self.move, self.link, self.delete])
                self._attempt(step, self.random.choice(models))

    def create(self, model):
        own = {"id": uuid.UUID(int=self.random.getrandbits(128)), "code": self._text()} if model is Maker else {}
        model._base_manager.create(text=self._text(), rank=self.random.randrange(3), **own, **self._owners(model))

    def edit(self, model):
        change = self.random.choice([{"text": self._text()}, {"rank": self.random.randrange(3)}])
        self._some(model).update(**change)

    def move(self, model):
        self._some(model).update(**self._owners(model))

    def delete(self, model):
        if row := self._one(model):
            row.delete(keep_parents=self.random.random() < 0.5)

    def link(self, _model):
        owner, name, target = self.random.choice([(Item, "sections", Section), (Person, "friends", Person)])
        if (one := self._one(owner)) and (other := self._one(target)):
            links = getattr(one, name)
            links.remove(other) if links.contains(other) else links.add(other)

    def _owners(self, model):
        if model is Note:
            subject = self._one(self.random.choice([Item, Item, Maker, Section]))
            kind = ContentType.objects.get_for_model(subject or Item)
            return {"content_type": kind, "object_id": str(subject.pk if subject else 0), "author": self._one(Person)}
        keys = (one for one in model._meta.concrete_fields if one.is_relation and not one.primary_key)
        return {key.name: self._one(key.related_model) for key in keys}

    def _attempt(self, step, model):
        try:
            with transaction.atomic():
                step(model)
        except IntegrityError:
            pass

    def _text(self):
        return "".join(self.random.choices('ab"\\é\n', k=self.random.randint(3, 7)))

    def _one(self, model):
        return self.random.choice([*model._base_manager.order_by("pk")] or [None])

    def _some(self, model):
        return model._base_manager.filter(pk__in=[row.pk for _ in range(2) if (row := self._one(model))])
