"""The built-in import handler reads what the built-in export handler writes."""

import datetime as dt
import json
import uuid
from decimal import Decimal
from subprocess import PIPE

import pytest
from django.contrib.postgres.signals import get_hstore_oids
from django.core.exceptions import ValidationError
from django.db import connection, transaction
from django.db.backends.postgresql.psycopg_any import DateRange, DateTimeTZRange, NumericRange
from django.test.utils import CaptureQueriesContext

from exchange.api import enqueue
from exchange.capture.registering import keys_of
from exchange.formats import jsontext
from exchange.handlers import NULL
from exchange.incoming.decisions import requeue
from exchange.models import Handler, Source
from exchange.outgoing.reading import load
from tests.sample import models as sample
from tests.sample.models import Article, Category, Line, Order, Product, Restaurant, Seat, Stock, Tag
from tests.support.buses import sql


@pytest.fixture
def replica(make_queue, make_handler):
    """`replica(model, **settings)` gives a function that applies (key, value) pairs, and returns their statuses."""

    def make(model, **settings):
        feed = make_queue(make_handler("models", topics={"*": {"model": model._meta.label, **settings}}))
        feed.subscription.handler.full_clean()

        def apply(*messages):
            for key, value in messages:
                enqueue(feed.subscription.name, value, key=key)
            feed.consume()
            return feed.statuses()[-len(messages) :]

        apply.feed = feed
        return apply

    return make


def exported(model, **settings):
    """Every object's key and value, as a bus would send them."""
    document = Source(model=model._meta.label, **settings).document()
    with transaction.atomic():
        rows = load(document, list(set(keys_of(document.key, model._base_manager.all())))).found
        return [(key, jsontext.loads(jsontext.dumps(document.value(rows[key])))) for key in sorted(rows)]


def round_trip(replica, model):
    before = exported(model)
    model._base_manager.all().delete()
    apply = replica(model)
    for _ in ("inserted", "updated"):
        assert set(apply(*before)) == {"processed"}, apply.feed.messages().last().text
        assert exported(model) == before
    apply(*[(key, NULL) for key, _ in before])
    assert not model._base_manager.exists()


def test_every_field_type_comes_back_the_same(replica):
    sample.Everything.objects.create()
    for ratio in (0.1, float("inf")):
        sample.Everything.objects.create(
            big=2**62,
            small=3,
            flag=False,
            text="текст %s",
            amount=Decimal("0.00000001"),
            ratio=ratio,
            day=dt.date(2020, 2, 29),
            moment=dt.datetime(2020, 1, 1, 1, 1, 1, 7, dt.UTC),
            time=dt.time(1, 2, 3, 4),
            duration=dt.timedelta(days=-1, microseconds=1),
            uuid=uuid.uuid4(),
            blob=b"\0\xff",
            file="a/b.txt",
            address="::1",
            document={"a": [1, None, 0.5]},
            colour=sample.Colour(1, 2),
        )
    sql("UPDATE sample_everything SET document = '[0.10000000000000000001]' WHERE ratio = 0.1")
    round_trip(replica, sample.Everything)


@pytest.mark.postgres
def test_postgres_types_come_back_the_same(replica):
    sql("CREATE EXTENSION IF NOT EXISTS hstore")
    get_hstore_oids.cache_clear()
    connection.close()
    with connection.schema_editor() as editor:
        editor.create_model(sample.PostgresTypes)
    try:
        sample.PostgresTypes.objects.create(
            amounts=[[Decimal("1.50"), None]],
            labels={"a": None, "b": "c"},
            numbers=NumericRange(empty=True),
            prices=NumericRange(Decimal("1.5"), None, "(]"),
            days=DateRange(dt.date(2020, 1, 1), dt.date(2020, 2, 1)),
            moments=DateTimeTZRange(None, dt.datetime(2020, 1, 1, tzinfo=dt.UTC)),
            search="fat cat",
        )
        round_trip(replica, sample.PostgresTypes)
    finally:
        sql("DROP TABLE sample_postgrestypes")


@pytest.mark.postgres
def test_whole_flat_rows_take_the_tuned_path(replica):
    sample.Flat.objects.create()
    sample.Flat.objects.create(
        big=-(2**63),
        flag=False,
        text='я "%s" $1 \\',
        amount=Decimal("0.00000001"),
        day=dt.date(1, 2, 3),
        moment=dt.datetime(2020, 1, 1, 1, 1, 1, 7, dt.UTC),
        uuid=uuid.uuid4(),
        tag=Tag.objects.create(),
    )
    (_, empty), (key, full) = exported(sample.Flat)
    sample.Flat.objects.all().delete()
    apply = replica(sample.Flat)
    for value in (full, empty | {"id": full["id"]}, full):
        with CaptureQueriesContext(connection) as queries:
            assert apply((key, value)) == ["processed"]
        assert any("json_to_recordset" in query["sql"] for query in queries)
        assert exported(sample.Flat) == [(key, value)]
    unfit = [{"text": "x" * 13}, {"text": "\0"}, {"big": 2**63}, {"big": 2**70}, {"amount": "1e9"}]
    assert apply(*[(key, full | change) for change in unfit]) == ["dead"] * len(unfit)
    assert exported(sample.Flat) == [(key, full)]


@pytest.mark.parametrize(
    "create",
    [
        lambda: Seat.objects.create(row="A", number=1, taken=True),
        lambda: Restaurant.objects.create(name="Inn", cuisine="fish"),
        lambda: Article.objects.create(sku="a", hidden=True),
        lambda: sample.MomentKeyed.objects.create(id=dt.datetime(2020, 1, 1, tzinfo=dt.UTC)),
    ],
    ids=["composite key", "inheritance", "auto_now and a hiding manager", "typed key"],
)
def test_shapes_come_back_the_same(replica, create):
    round_trip(replica, type(create()))


def test_children_are_added_changed_moved_and_deleted(replica):
    apply = replica(Order, children=["lines"])

    def order(pk, **lines):
        rows = [{"id": int(name[1:]), "quantity": quantity} for name, quantity in lines.items()]
        return str(pk), {"id": pk, "number": f"N{pk}", "lines": rows}

    apply(order(1, l1=1, l2=2, l3=3), order(2))
    Line.objects.update(position=7)
    apply(order(2, l2=20), order(1, l1=10, l4=4))
    rows = Line.objects.order_by("pk").values_list("pk", "order", "quantity", "position")
    assert list(rows) == [(1, 1, 10, 7), (2, 2, 20, 7), (4, 1, 4, 0)]
    apply(("1", NULL), ("2", {"number": "renamed"}))
    assert list(Line.objects.values_list("pk", "order__number")) == [(2, "renamed")]


def test_a_natural_key_keeps_local_ids(replica):
    local = Order.objects.create(id=500, number="A")
    line = local.lines.create()
    apply = replica(Order, match=["number"], children=["lines"])
    lines = [{"id": 99, "order_id": 1, "quantity": 5}, {"id": 98, "order_id": 1, "quantity": 6}]
    apply(("A", {"id": 1, "number": "A", "lines": lines}), ("B", {"id": 500, "number": "B", "lines": lines[:1]}))
    assert list(local.lines.order_by("pk").values_list("quantity", flat=True)) == [5, 6]
    assert Line.objects.get(pk=line.pk).quantity == 5
    assert Order.objects.get(number="B").lines.count() == 1
    apply(("A", NULL))
    assert [order.number for order in Order.objects.all()] == ["B"]


def test_a_record_set_replaces_its_rows(replica):
    Stock.objects.bulk_create([Stock(warehouse="north", shelf=1), Stock(warehouse="north"), Stock(warehouse="south")])
    sets = exported(Stock, key_fields=["warehouse"])
    Stock.objects.filter(shelf=1).delete()
    Stock.objects.create(warehouse="south")
    apply = replica(Stock, match=["warehouse"])
    apply(*sets)
    assert exported(Stock, key_fields=["warehouse"]) == sets
    assert apply(("north", {"quantity": 1}), ("south", NULL)) == ["dead", "processed"]
    assert Stock.objects.count() == 2


def test_links_are_replaced_and_a_child_before_its_parent_succeeds_on_retry(replica):
    tags = [Tag.objects.create(name=name).pk for name in "abc"]
    apply = replica(Product)
    product = {"id": 1, "name": "tea", "category_id": 7, "category": {"id": 7, "name": "not written"}}
    assert apply(("1", product | {"tags": tags[:2]})) == ["retrying"]
    Category.objects.create(id=7, name="drinks")
    apply.feed.make_due()
    assert apply(("1", product | {"tags": tags[1:]})) == ["processed"]
    assert sorted(Product.objects.get().tags.values_list("pk", flat=True)) == tags[1:]
    assert Category.objects.get().name == "drinks"


def test_one_bad_message_in_a_set_fails_alone(replica):
    apply = replica(Order)
    bad = {
        7: {"id": 7, "number": "N0"},
        9: {"id": 9.5},
        11: {"id": 11, "number": {}},
        12: "text",
        14: {"id": 14, "number": "x", "lines": []},
    }
    statuses = apply(*[(str(n), bad.get(n, {"id": n, "number": f"N{n}", "model": "auth.User"})) for n in range(20)])
    assert {n: status for n, status in enumerate(statuses) if status != "processed"} == {
        7: "retrying",
        **dict.fromkeys([9, 11, 12, 14], "dead"),
    }
    assert Order.objects.count() == 15
    assert 'List it under "children"' in apply.feed.messages()[14].text


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({}, "Write {"),
        ({"topics": {"t": "sample.Order"}}, "an object such as"),
        ({"topics": {"t": {"model": "sample.Nothing"}}}, "t: There is no model"),
        ({"topics": {"t": {"model": "exchange.Bus"}}}, "own tables"),
        ({"topics": {"t": {"model": "sample.Order", "match": ["nr"]}}}, 'has no "nr"'),
        ({"topics": {"t": {"model": "sample.Order", "match": "number"}}}, "list of names"),
        ({"topics": {"t": {"model": "sample.Order", "key": []}}}, 'no setting "key"'),
    ],
)
def test_wrong_parameters_are_a_form_error(db, parameters, cause):
    with pytest.raises(ValidationError) as refusal:
        Handler(name="h", implementation="models", parameters=parameters).full_clean()
    assert cause in refusal.value.message_dict["parameters"][0]


@pytest.mark.kafka
def test_an_unmapped_topic_is_dead_until_it_is_mapped(make_feed, make_handler):
    feed = make_feed(make_handler("models", topics={"other": {"model": "sample.Tag"}}))
    feed.send(("1", {"id": 1, "name": "a"}))
    feed.consume()
    assert "name no model" in feed.messages().get(status="dead").text
    feed.subscription.handler.parameters = {"topics": {feed.subscription.topic: {"model": "sample.Tag"}}}
    requeue(feed.messages(), "operator")
    feed.consume()
    assert Tag.objects.get().name == "a"


def test_only_the_listed_buses_miss_the_handlers_writes(replica, make_bus):
    muted, other = make_bus(Tag), make_bus(Tag)
    apply = replica(Tag)
    apply.feed.subscription.muted_buses.add(muted.bus)
    apply(("1", {"name": "a"}))
    assert (muted.waiting(), other.waiting()) == (0, 1)


SITE = """
from exchange.incoming.drain import consume
from exchange.models import *
from exchange.outgoing.exporter import export
from tests.sample.models import Article
cluster = Cluster.objects.create(name="c", bootstrap_servers={servers!r})
bus = Bus.objects.create(name="out", cluster=cluster, topic={sends!r})
bus.sources.create(model="sample.Article", key_fields=["sku"])
handler = Handler.objects.create(name="h", implementation="models", parameters={parameters!r})
subscription = Subscription.objects.create(name="in", cluster=cluster, topic={reads!r}, handler=handler)
subscription.muted_buses.add(bus)
Article.objects.create(sku="there", title="made there")
export(bus, started_by="test")
consume(subscription)
Article.objects.filter(sku="edited").update(title="edited there")
Article.objects.filter(sku="deleted").delete()
export(bus, started_by="test")
import json
print(json.dumps([[a.sku, a.title, str(a.updated_at)] for a in Article.objects.order_by("sku")]))
print(Registration.objects.count())
"""


@pytest.mark.once
@pytest.mark.kafka
def test_two_databases_replicate_both_ways_and_fall_silent(make_bus, make_feed, make_handler, manage, tmp_path):
    parameters = {"topics": {"*": {"model": "sample.Article", "match": ["sku"]}}}
    rig = make_bus((Article, {"key_fields": ["sku"]}))
    feed = make_feed(make_handler("models", **parameters))
    feed.subscription.muted_buses.add(rig.bus)
    for sku in ("kept", "edited", "deleted"):
        Article.objects.create(sku=sku, title="made here")
    rig.export()

    there = {"DATABASE_URL": f"sqlite:///{tmp_path}/there.sqlite3"}
    assert manage("migrate", "--run-syncdb", "-v0", env=there).wait(100) == 0
    topics = {"sends": feed.subscription.topic, "reads": rig.bus.topic}
    script = SITE.format(servers=rig.bus.cluster.bootstrap_servers, parameters=parameters, **topics)
    rows, waiting = (
        manage("shell", "-v0", "-c", script, env=there, stdout=PIPE).communicate(timeout=100)[0].splitlines()
    )

    assert feed.consume().received == 3
    here = [[a.sku, a.title, str(a.updated_at)] for a in Article.objects.order_by("sku")]
    assert here == json.loads(rows)
    assert [title for _, title, _ in here] == ["edited there", "made here", "made there"]
    assert (int(waiting), rig.waiting(), len(rig.records())) == (0, 0, 3)
