"""Every committed change is one message, with the whole row before and after."""

import json
import time
from decimal import Decimal

import pytest
from django.db import connection, transaction

from exchange.api import ExchangeError, change_context, register_changes, without_capture
from exchange.models import LoggedChange
from exchange.outgoing import feed
from exchange.outgoing.backfill import start_backfill
from tests.change_log.logs import brief, replay, stored
from tests.sample.models import Article, Category, Product, Seat, Tag, TextKeyed, UuidKeyed
from tests.support.buses import sql


def test_three_changes_are_three_envelopes(make_log):
    rig = make_log(Product, idempotent=True)
    start = time.time() * 1000
    product = Product.objects.create(pk=7, name="new", price=Decimal("1.50"))
    Product.objects.update(name="paid")
    Product.objects.update(name="paid")
    product.delete()
    assert rig.export().exported == 5

    assert brief(rig) == [
        ("7", "c", None, "new"),
        ("7", "u", "new", "paid"),
        ("7", "u", "paid", "paid"),
        ("7", "d", "paid", None),
        ("7", None),
    ]
    value = rig.messages()[1][1]
    assert value["after"] == {"id": 7, "name": "paid", "price": "1.50", "category_id": None}
    source = value["source"]
    assert start - 1 <= source.pop("ts_ms") <= value["ts_ms"] + 1 <= time.time() * 1000 + 1
    assert bool(source.pop("txId")) == (connection.vendor == "postgresql")
    assert source.pop("db") in connection.settings_dict["NAME"]
    assert source == {
        "connector": "kafkabus",
        "name": rig.bus.name,
        "schema": "public" if connection.vendor == "postgresql" else "main",
        "table": "sample_product",
        "snapshot": "false",
        "context": {},
    }
    assert len({dict(record.headers)["ce_id"] for record in rig.records()}) == 5
    assert not LoggedChange.objects.exists()


def test_a_changed_key_is_a_delete_and_an_insert(make_log):
    rig = make_log(Seat, key_serde="string")
    Seat.objects.create(row="A", number=1)
    Seat.objects.update(number=2)
    rig.export()
    assert brief(rig, "number") == [
        ('["A",1]', "c", None, 1),
        ('["A",1]', "d", 1, None),
        ('["A",1]', None),
        ('["A",2]', "c", None, 2),
    ]


def test_small_and_large_changes_with_any_key_arrive_whole(make_log):
    rig = make_log((TextKeyed, {"batch_size": 2}))
    rows = [("a\x1fb", "x\x1fy"), ("\x1f", "é"), ("large", "z" * 5000), ("small", "")]
    for key, note in rows:
        TextKeyed.objects.create(pk=key, note=note)
    rig.export()
    assert brief(rig, "note") == [(key, "c", None, note) for key, note in rows]


def test_a_key_in_the_bus_serde(make_log):
    numbered, named = make_log(Tag, key_serde="long"), make_log(UuidKeyed)
    Tag.objects.create(pk=258, name="a")
    thing = UuidKeyed.objects.create()
    numbered.export(), named.export()
    assert [record.key for record in numbered.records()] == [(258).to_bytes(8)]
    assert [(key, value["after"]["id"]) for key, value in named.messages()] == [(str(thing.pk), str(thing.pk))]


@pytest.mark.kafka
def test_upserts_cascades_and_savepoints(make_log):
    rig = make_log(Product)
    category = Category.objects.create()
    Product.objects.create(pk=1, name="a", category=category)
    upserted = [Product(pk=1, name="b"), Product(pk=2, name="c")]
    Product.objects.bulk_create(upserted, update_conflicts=True, update_fields=["name"], unique_fields=["id"])
    Product.objects.bulk_create([Product(pk=2, name="ignored")], ignore_conflicts=True)
    with transaction.atomic():
        with transaction.atomic():
            Product.objects.update(name="undone")
            transaction.set_rollback(True)
        with without_capture():
            Product.objects.create(pk=3, name="muted")
        category.delete()
    rig.export()
    assert brief(rig) == [
        ("1", "c", None, "a"),
        ("1", "u", "a", "b"),
        ("2", "c", None, "c"),
        ("1", "d", "b", None),
        ("1", None),
    ]


def test_what_a_source_hides(make_log, settings):
    settings.EXCHANGE = {**settings.EXCHANGE, "MASK_KEY": "key"}
    options = {"exclude": ["updated_at", "hidden"], "mask": {"sku": "last4"}, "rename": {"title": "name"}}
    rig = make_log((Article, options))
    Article.objects.create(pk=1, sku="1234-5678", title="a", password="hunter2")
    Article.objects.update(sku="1234-9999")
    assert not any(word in stored() for word in ("hunter2", "password", "updated_at", "hidden"))
    rig.export()
    update = rig.messages()[1][1]
    assert update["before"] == {"id": 1, "sku": "*****5678", "name": "a"}
    assert update["after"] == {"id": 1, "sku": "*****9999", "name": "a"}


@pytest.mark.parametrize(
    ("edit", "expected"),
    [({"mask": {"name": "redact"}}, {"id": 1, "name": "***"}), ({"exclude": ["name"]}, {"id": 1})],
)
def test_an_edit_hides_the_changes_that_wait_too(make_log, edit, expected):
    rig = make_log(Tag)
    Tag.objects.create(pk=1, name="private")
    rig.bus.sources.update_or_create(model="sample.Tag", defaults=edit)
    rig.export()
    assert rig.messages()[0][1]["after"] == expected


def test_a_row_enters_and_leaves_the_filter(make_log):
    given = {"price__gte": "10", "not": {"name__startswith": "10%'"}}
    rig = make_log((Product, {"filter": given, "fields": ["id", "name"], "watched_fields": ["name"]}))
    Product.objects.create(pk=1, name="cheap", price=9)
    Product.objects.create(pk=2, name="10%' private", price=20)
    product = Product.objects.filter(pk=1)
    for change in ({"price": 100}, {"price": 11}, {"name": "dear"}, {"price": 2}, {"name": "private"}):
        product.update(**change)
    assert "private" not in stored()
    Product.objects.all().delete()
    rig.export()
    assert brief(rig) == [("1", "c", None, "cheap"), ("1", "u", "cheap", "dear"), ("1", "d", "dear", None), ("1", None)]


def test_only_updates_of_the_watched_fields(make_log):
    rig = make_log((Product, {"watched_fields": ["category"]}))
    Product.objects.create(pk=1, name="a")
    Product.objects.update(name="b")
    Product.objects.update(name="c", category=Category.objects.create())
    Product.objects.get().save()
    rig.export()
    assert brief(rig) == [("1", "c", None, "a"), ("1", "u", "b", "c")]


def test_who_made_a_change(make_log):
    rig = make_log(Tag)
    with change_context(user="42", why='100% "é"\x1f'):
        Tag.objects.create(pk=1)
        with change_context(user=7):
            Tag.objects.update(name="inner")
        with pytest.raises(ZeroDivisionError), change_context(user="undone"):
            Tag.objects.update(name=str(1 / 0))
        Tag.objects.update(name="outer")
    with transaction.atomic():
        with change_context(user="ended"):
            pass
        Tag.objects.update(name="nobody")
    rig.export()
    outer = {"user": "42", "why": '100% "é"\x1f'}
    assert [value["source"]["context"] for _, value in rig.messages()] == [outer, outer | {"user": 7}, outer, {}]


@pytest.mark.parametrize(("value", "cause"), [("x" * 9000, "8192 bytes"), (object(), "JSON can hold")])
def test_a_context_that_cannot_be_sent_is_refused(transactional_db, value, cause):
    with pytest.raises(ExchangeError, match=cause), change_context(note=value):
        Tag.objects.create()
    assert not Tag.objects.exists()


@pytest.mark.postgres
def test_a_context_from_sql(make_log):
    rig = make_log(Tag)
    for text in ('{"user": "dba"}', "no \x1f JSON"):
        sql("SELECT set_config('exchange.context', %s, true); INSERT INTO sample_tag (name) VALUES ('')", [text])
    rig.export()
    assert [value["source"]["context"] for _, value in rig.messages()] == [{"user": "dba"}, {"text": "no   JSON"}]


@pytest.mark.kafka
def test_a_backfill_follows_the_changes_that_wait(make_log):
    Tag.objects.bulk_create(Tag(pk=pk, name="old") for pk in (1, 2))
    rig = make_log(Tag)
    start_backfill(rig.bus, "test")
    Tag.objects.filter(pk=1).update(name="new")
    rig.export()
    register_changes(rig.bus.name, Tag.objects.get(pk=2))
    rig.export()
    reads = [("1", "r", None, "new"), ("2", "r", None, "old"), ("2", "r", None, "old")]
    assert brief(rig) == [("1", "u", "old", "new"), *reads]
    assert [value["source"]["snapshot"] for _, value in rig.messages()] == ["false", "true", "true", "true"]


def test_a_large_backlog_stays_in_order(make_log, monkeypatch):
    monkeypatch.setattr(feed, "_JOINED_OBJECTS", 700)
    rig = make_log(Tag)
    Tag.objects.bulk_create(Tag(pk=pk, name="0") for pk in range(1, 701))
    for number in range(1, 8):
        Tag.objects.update(name=str(number))
    Tag.objects.filter(pk__gt=600).delete()
    run = rig.export()
    assert run.total == run.exported == 8 * 700 + 200
    assert replay(rig.records()) == {str(pk): {"id": pk, "name": "7"} for pk in range(1, 601)}


@pytest.mark.kafka
def test_switching_loses_nothing(make_bus):
    rig = make_bus(Tag, idempotent=True)

    def switch(sends):
        rig.bus.sends = sends
        rig.bus.save()

    Tag.objects.bulk_create(Tag(pk=pk, name="a") for pk in (1, 2))
    rig.export()
    Tag.objects.filter(pk=2).delete()
    Tag.objects.create(pk=3, name="waited")
    switch("changes")
    Tag.objects.filter(pk=1).update(name="b")
    rig.export()
    assert brief_after(rig, 2) == [("1", "u", "b"), ("2", None, None), ("3", "r", "waited")]

    Tag.objects.filter(pk=1).update(name="c")
    Tag.objects.filter(pk=1).update(name="a")
    switch("state")
    Tag.objects.create(pk=4, name="later")
    rig.export()
    assert brief_after(rig, 5) == [("1", "u", "c"), ("1", "u", "a"), ("4", None, "later"), ("1", None, "a")]
    assert not LoggedChange.objects.exists()


def brief_after(rig, count):
    values = [(key, value or {}) for key, value in rig.messages()[count:]]
    return [(key, value.get("op"), value.get("after", value).get("name")) for key, value in values]


@pytest.mark.postgres
def test_a_truncate_leaves_a_tombstone_for_each_row(make_log):
    rig = make_log((Article, {"filter": {"hidden": False}}))
    for pk in (1, 2, 3):
        Article.objects.create(pk=pk, sku=str(pk), hidden=pk == 3)
    with change_context(user="dba"):
        sql("TRUNCATE sample_article")
        Article.objects.create(pk=1, sku="again")
    rig.export()
    assert brief(rig, "sku")[2:] == [("1", None), ("2", None), (None, "t", None, None), ("1", "c", None, "again")]
    assert json.loads(rig.records()[4].value)["source"]["context"] == {"user": "dba"}


@pytest.mark.postgres
@pytest.mark.kafka
def test_a_compacted_topic_does_without_the_truncate(make_log, make_topic):
    rig = make_log(Article, topic=make_topic(partitions=1, config={"cleanup.policy": "compact"}))
    Article.objects.create(pk=1, sku="a")
    sql("TRUNCATE sample_article")
    Article.objects.create(pk=1, sku="b")
    assert rig.export().skipped == 1
    assert brief(rig, "sku") == [("1", "c", None, "a"), ("1", None), ("1", "c", None, "b")]
