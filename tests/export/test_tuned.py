"""The tuned path: PostgreSQL writes the JSON, and a large backlog's stages overlap."""

import datetime as dt
import json
import threading
from decimal import Decimal

import pytest
from django.db import transaction
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

from exchange import db
from exchange.formats import jsontext
from exchange.handlers import ExportHandler
from exchange.models import Source
from tests.sample.models import Category, Everything, Gadget, Legacy, Order, Product, Restaurant, Tag, UuidKeyed
from tests.support.buses import sql

TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=20)
JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=6,
)
FIELDS = {
    "big": st.integers(-(2**63), 2**63 - 1),
    "small": st.integers(0, 16000),
    "flag": st.booleans(),
    "text": TEXT,
    "email": TEXT,
    "amount": st.decimals(-99999, 99999, places=8),
    "ratio": st.floats(),
    "day": st.dates(),
    "moment": st.datetimes(timezones=st.just(dt.UTC)),
    "time": st.times(),
    "uuid": st.uuids(),
    "blob": st.binary(max_size=200),
    "file": TEXT,
    "document": JSON,
}


def both_paths(source, keys):
    document = source.document()
    with transaction.atomic():
        rows = document.read([document.key.parse(key) for key in keys])
        by_python = {key: jsontext.dumps(document.value(found)) for key, found in rows.items()}
        return by_python, db.database().documents(document, keys)


def exactly(text):
    """Tells 1 from 1.0 and from true, which == does not."""
    return repr(json.loads(text))


@pytest.mark.postgres
@seed(5)
@settings(max_examples=120, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.fixed_dictionaries({name: st.none() | values for name, values in FIELDS.items()}))
def test_both_paths_give_the_same_message_and_each_the_same_bytes(transactional_db, values):
    source = Source(model="sample.Everything", fields=[*FIELDS, "id", "doubled"])
    key = str(Everything.objects.create(**values).pk)
    by_python, by_postgres = both_paths(source, [key, "0"])
    assert by_postgres.keys() == by_python.keys() == {key}
    assert exactly(by_postgres[key]) == exactly(by_python[key])
    assert both_paths(source, [key]) == (by_python, by_postgres)
    sql("SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'German'; SET extra_float_digits = -3")
    try:
        with transaction.atomic():
            assert db.database().documents(source.document(), [key]) == by_postgres
    finally:
        sql("RESET ALL; SET TimeZone = 'UTC'")


@pytest.mark.postgres
def test_links_proxies_and_uuid_keys_take_the_tuned_path(db):
    product = Product.objects.create(name="tea", price=Decimal("1.50"), category=Category.objects.create())
    product.tags.set([Tag.objects.create(id=pk) for pk in (10, 9)])
    for row in (product, Gadget.objects.create(), UuidKeyed.objects.create()):
        by_python, by_postgres = both_paths(Source(model=row._meta.label), [str(row.pk)])
        assert by_postgres == {str(row.pk): by_python[str(row.pk)]}


@pytest.mark.postgres
@pytest.mark.parametrize(
    "source",
    [
        Source(model="sample.Everything"),
        Source(model=Restaurant._meta.label),
        Source(model=Order._meta.label, children=["lines"]),
        Source(model=Legacy._meta.label),
    ],
    ids=["custom field", "inheritance", "children", "a column of another type"],
)
def test_what_only_python_can_write_is_left_to_it(db, source):
    sql('CREATE TABLE "Legacy Table" (id integer PRIMARY KEY, name char(10))')
    assert both_paths(source, ["1"])[1] is None


@pytest.mark.postgres
def test_the_built_in_handler_builds_no_instances(make_bus, monkeypatch):
    rig = make_bus(Category, key_serde="long")
    kept, gone = Category.objects.create(name="a").pk, Category.objects.create().pk
    Category.objects.filter(pk=gone).delete()
    monkeypatch.setattr("exchange.mapping.document.Document.read", None)
    rig.export()
    assert [(int.from_bytes(r.key), r.value) for r in rig.records()] == [
        (kept, b'{"id":%d,"name":"a"}' % kept),
        (gone, None),
    ]


@pytest.fixture
def all_are_large(monkeypatch):
    for module in ("backlog", "moment"):
        monkeypatch.setattr(f"exchange.outgoing.{module}.LARGE", 1)


def create(count):
    return [str(Category.objects.create(name="a").pk) for _ in range(count)]


def test_one_thread_keeps_its_order_while_stages_overlap(make_bus, all_are_large):
    rig = make_bus((Category, {"batch_size": 2}), idempotent=True)
    keys = create(300)
    assert rig.export().exported == 300
    assert [key for key, _ in rig.messages()] == keys
    assert rig.waiting() == 0


def test_a_failure_among_joined_batches_loses_nothing(make_bus, all_are_large):
    rig = make_bus((Product, {"batch_size": 2}))
    rows = [Product.objects.create(name="x" * (2_000_000 if n == 20 else 1)) for n in range(200)]
    run = rig.export(expect="failed")
    assert (run.failed, run.exported + rig.waiting()) == (1, 200)
    Product.objects.filter(pk=rows[20].pk).update(name="small")
    rig.export()
    assert len(rig.state()) == len(rig.messages()) == 200


def test_a_batch_hook_still_sees_its_own_batches_in_one_thread(make_bus, all_are_large):
    seen = []

    class Watching(ExportHandler):
        def before_batch(self, batch):
            seen.append((len(batch.changes), threading.current_thread()))

    rig = make_bus((Category, {"batch_size": 2}), handler=Watching)
    create(20)
    rig.export()
    assert seen == [(2, threading.current_thread())] * 10
