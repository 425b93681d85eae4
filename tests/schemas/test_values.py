"""Every format gives back the wire form that it was given. `exchange.testing` needs no registry for that."""

import datetime as dt
import enum
import random
import uuid
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Annotated

import pytest
from django.contrib.postgres import fields as postgres
from django.core.exceptions import ValidationError
from django.db import models

from exchange.api import ExchangeError, change_context, publish
from exchange.formats import json_nulls, jsontext
from exchange.formats.schemas.registry import MemoryRegistry
from exchange.formats.schemas.serdes import AvroSerde
from exchange.formats.schemas.types import Kind, Type
from exchange.handlers import NULL, ExportHandler
from exchange.testing import run_export
from tests.formats.samples import KINDS, binary, double, integer
from tests.formats.test_values import exactly
from tests.sample.models import Category, Colour, Everything, Flat, Line, Order, Product, Seat, Stock, Tag, UuidKeyed
from tests.support.buses import sql


def values(rig):
    return [message.value for message in run_export(rig.bus.name)]


FULL = {
    "big": -(2**63),
    "small": 3,
    "flag": False,
    "text": '"é"\n😀',
    "amount": Decimal("-0.00000128"),
    "ratio": 0.1 + 0.2,
    "day": dt.date(1969, 12, 31),
    "moment": dt.datetime(1969, 3, 1, 12, 0, 0, 5, tzinfo=dt.UTC),
    "time": dt.time(1, 2, 3, 4),
    "duration": dt.timedelta(days=-1, microseconds=1),
    "uuid": uuid.UUID(int=42),
    "blob": b"\0\xff",
    "file": "a/b.txt",
    "document": {"a": [1.5, None, 10**30]},
    "colour": Colour(1, 2),
}


@pytest.mark.parametrize("model", [Everything, Flat])
@pytest.mark.parametrize("sends", ["state", "changes"])
def test_each_field_as_in_json(make_bus, make_typed, serde, model, sends):
    plain, typed = make_bus(model, sends=sends), make_typed(serde, model, sends=sends)
    names = {one.name for one in model._meta.fields}
    model.objects.create()
    model.objects.create(**{name: value for name, value in FULL.items() if name in names})
    model.objects.create(big=0, flag=False, text="", amount=0)
    expected, found = ([one.get("after", one) for one in values(rig)] for rig in (plain, typed))
    assert [exactly(sorted(one.items())) for one in found] == [exactly(sorted(one.items())) for one in expected]


@pytest.mark.postgres
def test_the_edges_of_each_type_are_exact_or_fail_alone(make_typed, make_model, serde):
    kinds = [kind for kind in KINDS if kind.column not in ("timetz", "timestamp")]
    columns = ", ".join(f"v{n} {kind.column}, a{n} {kind.column}[]" for n, kind in enumerate(kinds))
    fields = {f"v{n}": kind.field(null=True) for n, kind in enumerate(kinds)}
    fields |= {f"a{n}": postgres.ArrayField(kind.field()) for n, kind in enumerate(kinds)}
    holder = make_model("Holder", f"id serial PRIMARY KEY, {columns}", **fields)
    rig, expected = make_typed(serde, holder, on_error="set_aside", failure_streak=1000), []
    for n, kind in enumerate(kinds):
        for literal, wire in kind.samples()[:14]:
            sql(f"INSERT INTO holder (v{n}, a{n}) VALUES (%s, ARRAY[%s, NULL]::{kind.column}[])", [literal] * 2)
            expected.append((n, wire))
    found = {value["id"]: value for value in values(rig)}
    for pk, (n, wire) in enumerate(expected, 1):
        if pk in found:
            assert exactly([found[pk][f"v{n}"], found[pk][f"a{n}"]]) == exactly([wire, [wire, None]])
    unsent = {kinds[n].column for pk, (n, _) in enumerate(expected, 1) if pk not in found}
    assert unsent == {"protobuf": {"timestamptz", "interval"}, "json-schema": set()}.get(serde, {"numeric", "interval"})
    assert all("does not fit its schema" in one.text for one in rig.bus.messages.filter(status="export_failed"))


def test_nested_masked_and_renamed_fields(make_bus, make_typed, serde):
    options = {
        "children": ["products"],
        "fields": ["id", "name", "products.price", "products.name", "products.tags"],
        "mask": {"products.price": "last4"},
        "rename": {"name": "цена", "products": "1 ü😀", "products.name": "a_u0041", "id": "номер"},
    }
    plain, typed = make_bus((Category, options)), make_typed(serde, (Category, options))
    Category.objects.create(pk=1)
    Category.objects.create(pk=2, name="a").products.create(name="b", price="1234.5").tags.add(Tag.objects.create())
    sent = run_export(typed.bus.name)
    assert [message.value for message in sent] == values(plain)
    assert [message.key for message in sent] == [{"номер": 1}, {"номер": 2}]


def test_keys_record_sets_and_tombstones(make_typed, serde):
    rig = make_typed(serde, Seat, UuidKeyed, (Stock, {"key_fields": ["warehouse", "shelf"]}), topic="shop.*")
    Seat.objects.create(row="A", number=0).delete()
    UuidKeyed.objects.create(pk=uuid.UUID(int=1))
    Stock.objects.create(pk=1, warehouse="")
    assert [(message.key, message.value) for message in run_export(rig.bus.name)] == [
        ({"row": "A", "number": 0}, NULL),
        ({"id": str(uuid.UUID(int=1))}, {"id": str(uuid.UUID(int=1)), "note": ""}),
        ({"warehouse": "", "shelf": None}, [{"id": 1, "warehouse": "", "shelf": None, "quantity": 0}]),
    ]


def test_an_envelope(make_typed, serde):
    rig = make_typed(serde, (Everything, {"fields": ["id", "document"]}), sends="changes")
    with change_context(user=7):
        Everything.objects.create(pk=1, document=models.Value(None, models.JSONField()))
    Everything.objects.all().delete()
    created, deleted, tombstone = run_export(rig.bus.name)
    assert created.value["source"]["context"] == {"user": "7"} or serde == "json-schema"
    assert created.headers[json_nulls.HEADER] == '[["after","document"]]'
    assert (deleted.key, deleted.value["op"], deleted.value["after"]) == ({"id": 1}, "d", None)
    assert (tombstone.raw_key, tombstone.value) == (deleted.raw_key, NULL)


def test_a_repeat_is_cancelled(make_typed, serde):
    rig = make_typed(serde, Product, idempotent=True)
    product = Product.objects.create(name="a")
    assert len(values(rig)) == 1
    product.save()
    assert values(rig) == []


class Size(enum.Enum):
    LARGE = "L"


@dataclass
class Part:
    quantity: int


@dataclass
class Summary:
    number: str
    total: Annotated[Decimal, models.DecimalField(max_digits=8, decimal_places=2)]
    rate: Decimal | None = None
    size: Size = Size.LARGE
    parts: list[Part] = field(default_factory=list)
    extra: dict[str, int] | None = None


class Summaries(ExportHandler):
    def key_schema(self, source):
        return str

    def message_key(self, change):
        return change.object.number

    def value_schema(self, source):
        return Summary

    def message_value(self, change):
        order = change.object
        if order.number == "odd":
            return {"number": "odd", "parts": [{"quantity": "many"}]}
        parts = [Part(line.quantity) for line in order.lines.all()]
        return Summary(order.number, Decimal("1.50"), Decimal("0.125"), parts=parts, extra={"a": 1})


def test_a_handler_declares_its_schema(make_typed, serde):
    rig = make_typed(serde, Order, handler=Summaries)
    Line.objects.create(order=Order.objects.create(number="A-1"), quantity=0)
    [message] = run_export(rig.bus.name)
    expected = {"number": "A-1", "total": "1.50", "rate": "0.125", "size": "L", "parts": [{"quantity": 0}]}
    assert (message.key, message.value) == ("A-1", expected | {"extra": {"a": 1}})
    Order.objects.create(number="odd")
    with pytest.raises(ExchangeError, match=r'"parts\.quantity" does not fit its schema'):
        run_export(rig.bus.name)


def test_a_handler_without_a_schema_is_refused(make_typed):
    class Own(ExportHandler):
        def message_value(self, change):
            return {}

    with pytest.raises(ValidationError, match="has to define value_schema"):
        make_typed("connect-json", Tag, handler=Own).bus.sources.get().full_clean()


def test_events(make_typed, serde):
    rig = make_typed(serde, subject_strategy="record")
    summary = Summary("A-1", Decimal("2.00"), parts=[Part(1)])
    publish(rig.bus.name, summary, key=Part(7))
    publish(rig.bus.name, {"at": dt.date(2025, 3, 1), "lines": [{"a": 1}]}, key="A-1", type="order.paid")
    publish(rig.bus.name, NULL, key=5)
    with pytest.raises(ExchangeError, match='"total" does not fit its schema: it has more than 2 decimal places'):
        publish(rig.bus.name, Summary("A-2", Decimal("0.001")))
    assert [(message.key, message.value) for message in run_export(rig.bus.name)] == [
        ({"quantity": 7}, jsontext.plain(summary)),
        ("A-1", {"at": "2025-03-01", "lines": [{"a": 1}]}),
        (5, NULL),
    ]


def test_the_short_cut_for_avro_gives_the_bytes_of_fastavro():
    rng, kinds = random.Random(1), (Kind.INT64, Kind.STRING, Kind.BOOLEAN, Kind.FLOAT, Kind.BYTES)
    for is_key in (False, True):
        fields = tuple((f"é{kind}", Type(kind, null=not is_key)) for kind in kinds)
        writer = AvroSerde(MemoryRegistry()).writer(Type(Kind.RECORD, name="a.B", fields=fields, is_key=is_key), "s")
        for _ in range(300):
            drawn = (integer(rng)[1], "я" * rng.randrange(3000), rng.random() < 0.5, double(rng)[1], binary(rng)[1])
            row = {
                name: v if is_key or rng.random() < 0.8 else None for (name, _), v in zip(fields, drawn, strict=True)
            }
            assert writer.rewrite(jsontext.dumps(row)) == writer.write(row)
