"""Random schemas, and random histories of writes to them. The source database is simulated with dictionaries."""

import copy
import json
from contextlib import contextmanager
from dataclasses import dataclass, field

from django.apps import apps
from django.db import connection, models
from django.db.models.functions import Lower

IDS = range(1, 7)
NAMES = "abcdefgh"


@dataclass(eq=False)
class Pointer:
    name: str
    target: "Kind" = field(repr=False)
    null: bool
    by_name: bool = False
    unique: bool = False


@dataclass(eq=False)
class Kind:
    """One model of a schema. If it has an owner, its rows are embedded in the owner's messages."""

    label: str
    naming: str
    pointers: list = field(default_factory=list)
    links: "Kind | None" = None
    owner: "Kind | None" = None

    def __repr__(self):
        pointers = [(pointer, pointer.target.label) for pointer in self.pointers]
        return f"{self.label} {self.naming} {pointers} links={self.links and self.links.label}"

    @property
    def topic(self):
        return f"shop.{self.label.lower()}"


def random_schema(random):
    kinds = [Kind(f"Random{n}", random.choice(["free", "unique", "unique", "checked", "lower"])) for n in range(4)]
    for number, kind in enumerate(kinds):
        if number and random.random() < 0.35 and not (owner := random.choice(kinds[:number])).owner:
            kind.owner = owner
            kind.pointers.append(Pointer("owner", owner, null=False))
        for name in ("first", "second")[: random.randint(0, 2)]:
            target = random.choice(kinds)
            by_name = target.naming in ("unique", "checked") and random.random() < 0.3
            null = kinds.index(target) >= number or random.random() < 0.5
            kind.pointers.append(Pointer(name, target, null, by_name, unique=random.random() < 0.25))
        if not kind.owner and random.random() < 0.5:
            kind.links = random.choice(kinds)
    return kinds


@contextmanager
def tables_of(definitions):
    """Models of the sample app that exist only in the block. Each definition is a name and its attributes."""
    before = set(apps.all_models["sample"])
    made = [type(name, (models.Model,), {"__module__": "tests.sample.models", **its}) for name, its in definitions]
    try:
        with connection.schema_editor() as editor:
            for model in made:
                editor.create_model(model)
        yield made
    finally:
        with connection.schema_editor() as editor:
            for model in made:
                editor.delete_model(model)
        for name in apps.all_models["sample"].keys() - before:
            del apps.all_models["sample"][name]
        apps.clear_cache()


def definition(kind, random):
    constraints = {
        "checked": [models.CheckConstraint(condition=models.Q(name__in=list(NAMES)), name=f"{kind.label}_checked")],
        "lower": [models.UniqueConstraint(Lower("name"), name=f"{kind.label}_lower")],
    }
    attributes = {
        "Meta": type("Meta", (), {"constraints": constraints.get(kind.naming, [])}),
        "name": models.CharField(max_length=9, unique=kind.naming in ("unique", "checked")),
    }
    if random.random() < 0.5:
        attributes["local"] = models.IntegerField(default=0)
    for pointer in kind.pointers:
        attributes[pointer.name] = models.ForeignKey(
            f"sample.{pointer.target.label}",
            random.choice([models.CASCADE, models.PROTECT, *[models.SET_NULL] * pointer.null]),
            related_name=kind.label.lower() if pointer.name == "owner" else "+",
            null=pointer.null,
            unique=pointer.unique,
            to_field="name" if pointer.by_name else None,
        )
    if kind.links:
        attributes["links"] = models.ManyToManyField(f"sample.{kind.links.label}", related_name="+", symmetrical=False)
    return kind.label, attributes


class Source:
    def __init__(self, kinds, random):
        self.kinds, self.random = kinds, random
        self.rows = {kind: {} for kind in kinds}

    def history(self, transactions):
        """(topic, key, value, the transaction's number), as a bus would send them."""
        sent = {}
        for number in range(transactions):
            for _ in range(self.random.randint(1, 8)):
                self._change()
            now = self.documents()
            for place in sorted(now.keys() | sent.keys()):
                if now.get(place) != sent.get(place):
                    yield *place, json.dumps(now[place]).encode() if place in now else None, number
            sent = now

    def documents(self):
        return {
            (kind.topic, str(pk)): self.columns(kind, pk) | self._lists(kind, pk)
            for kind in self.kinds
            if not kind.owner
            for pk in self.rows[kind]
        }

    def columns(self, kind, pk):
        row = self.rows[kind][pk]
        columns = {"id": pk, "name": row["name"]}
        for pointer in kind.pointers:
            target = row[pointer.name]
            by_name = target and pointer.by_name
            columns[f"{pointer.name}_id"] = self.rows[pointer.target][target]["name"] if by_name else target
        return columns

    def _lists(self, kind, pk):
        lists = {"links": sorted(self.rows[kind][pk]["links"])} if kind.links else {}
        for child in (child for child in self.kinds if child.owner is kind):
            own = [key for key, row in sorted(self.rows[child].items()) if row["owner"] == pk]
            lists[child.label.lower()] = [self.columns(child, key) for key in own]
        return lists

    def _change(self):
        """Makes a random change that breaks none of the source's constraints."""
        random, before = self.random, {kind: copy.deepcopy(rows) for kind, rows in self.rows.items()}
        kind, pk = random.choice(self.kinds), random.choice(IDS)
        rows, choice = self.rows[kind], random.random()
        if pk not in rows:
            rows[pk] = self._random_row(kind)
        elif choice < 0.2:
            self._delete(kind, pk)
        else:
            name = random.choice(list(rows[pk]))
            other = rows[random.choice(list(rows))] if choice < 0.6 else self._random_row(kind)
            rows[pk][name], other[name] = other[name], rows[pk][name]
        if not all(map(self._is_whole, self.kinds)):
            self.rows = before

    def _random_row(self, kind):
        row = {"name": self.random.choice(NAMES)}
        for pointer in kind.pointers:
            row[pointer.name] = self.random.choice([*self.rows[pointer.target], *[None] * pointer.null] or [None])
        if kind.links:
            row["links"] = {pk for pk in self.rows[kind.links] if self.random.random() < 0.4}
        return row

    def _delete(self, kind, pk):
        self.rows[kind].pop(pk, None)
        for other in self.kinds:
            for key, row in list(self.rows[other].items()):
                if other.links is kind:
                    row["links"].discard(pk)
                for pointer in (one for one in other.pointers if one.target is kind and row[one.name] == pk):
                    row[pointer.name] = self._random_row(other)[pointer.name]
                    if row[pointer.name] is None and not pointer.null:
                        self._delete(other, key)

    def _is_whole(self, kind):
        rows = self.rows[kind].values()
        unique = [pointer.name for pointer in kind.pointers if pointer.unique] + ["name"] * (kind.naming != "free")
        taken = [(name, row[name]) for name in unique for row in rows if row[name] is not None]
        pointed = ((pointer, row[pointer.name]) for pointer in kind.pointers for row in rows)
        return len(taken) == len(set(taken)) and all(
            pk in self.rows[pointer.target] or (pk is None and pointer.null) for pointer, pk in pointed
        )
