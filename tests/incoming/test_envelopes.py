"""The `models` handler on envelopes and wrappers. tests/ecosystem has those of a real Debezium."""

import datetime as dt
import json
from decimal import Decimal

import pytest
from django.db import models

from exchange.formats import connect
from exchange.incoming import decisions
from exchange.verify.verifying import verify
from tests.sample.models import Article, Category, Everything, Flat, Product, Seat, TextKeyed

UNAVAILABLE = "__debezium_unavailable_value"


def envelope(op, after=None, before=None, connector="postgresql"):
    return {"before": before, "after": after, "op": op, "source": {"connector": connector}, "ts_ms": 1}


def wrapped(payload, **schemas):
    fields = [{"field": name, **schema} for name, schema in schemas.items()]
    return {"schema": {"type": "struct", "fields": fields}, "payload": payload}


def change(model, op, /, **row):
    return model, json.dumps({"id": row["id"]}), envelope(op, *((None, row) if op == "d" else (row,)))


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("io.debezium.time.NanoTime", 3_723_000_004_999, "01:02:03.000004"),
        ("io.debezium.time.NanoTimestamp", -1000, "1969-12-31T23:59:59.999999Z"),
        ("io.debezium.time.NanoDuration", 1_500_000_000, "P0DT00H00M01.500000S"),
        ("io.debezium.time.Interval", "P1Y2M3DT4H5M6.78S", "P14M3DT04H05M06.780000S"),
        ("io.debezium.time.IsoDate", "-5877611-06-22Z", "-infinity"),
        ("io.debezium.time.IsoDate", "2020-01-02Z", "2020-01-02"),
        ("org.apache.kafka.connect.data.Date", -1, "1969-12-31"),
        ("org.apache.kafka.connect.data.Time", 1500, "00:00:01.500000"),
        ("org.apache.kafka.connect.data.Timestamp", 1500, "1970-01-01T00:00:01.500000Z"),
    ],
)
def test_logical_types(name, value, expected):
    assert connect.read({"name": name}, value) == expected


def test_without_a_schema_the_field_tells_the_type(make_replica):
    replica = make_replica(Everything)
    replica.deliver(change(Everything, "r", id=1, amount="+y4=", day=1, duration=5, document='"a"', time=10**9))
    assert list(Everything.objects.values_list("amount", "day", "duration", "document", "time")) == [
        (Decimal("-0.00001234"), dt.date(1970, 1, 2), dt.timedelta(microseconds=5), "a", dt.time(0, 16, 40))
    ]


def test_what_could_mean_two_things_is_a_dead_letter(make_replica):
    values = {"amount": "1234", "moment": 1577934245006, "time": 60_000_000, "ratio": "AJY="}
    replica = make_replica(Everything)
    replica.deliver(*(change(Everything, "c", id=pk, **{name: values[name]}) for pk, name in enumerate(values)))
    for name, text in zip(values, replica.waiting(), strict=True):
        assert f"sample.Everything.{name}: " in text
        assert "schemas.enable=true" in text
    assert not Everything.objects.exists()


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (envelope("x", {"id": 1}), 'unknown "op"'),
        (envelope("u", '{"id": 1}'), "no JSON object"),
        (envelope("t"), "was truncated"),
        (wrapped({"id": 1, "amount": "AQ=="}, amount={"name": connect.DECIMAL}), "amount: its schema or its value"),
        (wrapped({"id": 1, "day": "x"}, day={"name": connect.DATE}), "day: a str does not fit"),
        (wrapped({"id": 1, "blob": "01ff"}, blob={"type": "string"}), "binary.handling.mode"),
        ({"schema": {"type": "struct", "fields": 1}, "payload": {"id": 1}}, "does not describe"),
    ],
)
def test_a_bad_envelope_is_a_dead_letter(make_replica, value, cause):
    replica = make_replica(Everything)
    replica.deliver((Everything, 1, value))
    assert cause in replica.subscription.messages.get(status="dead").text
    assert not Everything.objects.exists()


@pytest.mark.parametrize("key_serde", ["string", "json"])
def test_deletions_by_record_key(make_replica, key_serde):
    Seat.objects.bulk_create(Seat(row="A", number=number) for number in range(4))
    keys = [{"number": number, "row": "A"} for number in range(3)]
    replica = make_replica(Seat, key_serde=key_serde)
    replica.deliver(
        (Seat, json.dumps(keys[0])),
        (Seat, json.dumps(wrapped(keys[1]))),
        (Seat, json.dumps(keys[2]), envelope("d", before=keys[2])),
    )
    assert (replica.waiting(), [seat.number for seat in Seat.objects.all()]) == ([], [3])


def test_a_text_key_that_looks_like_json_stays_a_text(make_replica):
    TextKeyed.objects.bulk_create(TextKeyed(pk=pk) for pk in ('{"a": 1}', "b", "c"))
    replica = make_replica(TextKeyed)
    replica.deliver((TextKeyed, '{"a": 1}'), (TextKeyed, '{"schema": {"type": "string"}, "payload": "b"}'))
    assert TextKeyed.objects.get().pk == "c"


def test_a_match_that_is_not_debeziums_key_never_picks_a_wrong_row(make_replica):
    Article.objects.bulk_create(Article(sku=sku) for sku in ("", "a", "b"))
    replica = make_replica((Article, {"match": ["sku"]}))
    replica.deliver(
        change(Article, "d", id=1, sku=""),
        change(Article, "d", id=2, sku="a"),
        (Article, '{"id": 3}', envelope("u", {"id": 3, "sku": "c"}, {"id": 3, "sku": "b"})),
    )
    assert ["message.key.columns" in text for text in replica.waiting()] == [True, True]
    assert sorted(Article.objects.values_list("sku", flat=True)) == ["", "b"]


def test_a_model_may_have_the_envelopes_names(make_replica, make_model):
    names = ("before", "after", "op", "source", "schema", "payload")
    columns = ", ".join(f'"{name}" jsonb' for name in names)
    audit = make_model("Audit", f"id int PRIMARY KEY, {columns}", **{n: models.JSONField(null=True) for n in names})
    replica = make_replica(audit)
    replica.deliver(
        (audit, {"id": 1, **envelope("d", before={"id": 9})}),
        (audit, 2, {"schema": {"type": "a"}, "payload": {"b": 1}}),
        (audit, 3, {"op": "d", "before": 1}),
        change(audit, "c", id=4, op='"inner"'),
        (audit, 5, wrapped({"id": 5, "payload": "[7]"})),
    )
    rows = audit.objects.order_by("pk").values_list("op", "payload")
    assert list(rows) == [("d", None), (None, {"b": 1}), ("d", None), ("inner", None), (None, [7])]


def test_an_unavailable_value_survives_merging_and_waiting(make_replica):
    replica = make_replica(Product, Category)
    replica.deliver(change(Product, "c", id=1, name="long", category_id=7))
    replica.deliver(*(change(Product, "u", id=1, name=UNAVAILABLE, price=n, category_id=7) for n in (1, 2)))
    replica.deliver(change(Category, "c", id=7, name="c"))
    assert (replica.waiting(), list(Product.objects.values_list("name", "price"))) == ([], [("long", 2)])


def test_an_unavailable_value_does_not_become_a_default(make_replica):
    replica = make_replica(Product)
    replica.deliver(change(Product, "c", id=1, name=UNAVAILABLE))
    assert "did not send name of sample.Product" in replica.waiting()[0]
    assert not Product.objects.exists()


def test_an_unavailable_value_does_not_overtake_the_dead_letter_that_has_it(make_replica):
    replica = make_replica(Product)
    replica.deliver(change(Product, "c", id=1, name="old"))
    replica.deliver(change(Product, "u", id=1, name="new", price="?"), change(Product, "u", id=1, name=UNAVAILABLE))
    first, second = replica.subscription.messages.filter(status="dead").order_by("pk")
    assert "an earlier dead letter" in second.text

    decisions.correct(first, json.dumps(envelope("u", {"id": 1, "name": "new"})).encode(), "test")
    decisions.requeue(replica.subscription.messages.filter(status="dead"), "test")
    replica.deliver()
    assert (replica.waiting(), Product.objects.get().name) == ([], "new")


def test_our_own_change_log_has_the_wire_form(make_feed, make_handler, make_topic):
    topic = make_topic(partitions=1)
    feed = make_feed(make_handler("models", topics={topic: {"model": "sample.Everything"}}), topic)
    rows = [{"id": 1, "amount": "1234", "document": "1", "text": UNAVAILABLE}, {"id": 2, "document": None}, {"id": 3}]
    headers = {"ce_source": "/kafkabus/a", "ce_sequence": "1", "kafkabus_json_nulls": '[["after", "document"]]'}
    feed.send(
        *((str(row["id"]), envelope("c", row, connector="kafkabus")) for row in rows),
        ("3", envelope("d", before=rows[2], connector="kafkabus")),
        (None, envelope("t", connector="kafkabus")),
        headers=headers,
    )
    feed.consume()
    assert feed.statuses() == ["processed"] * 4 + ["processing_cancelled"]
    assert list(Everything.objects.order_by("pk").values_list("amount", "document", "text")) == [
        (1234, "1", UNAVAILABLE),
        (None, None, None),
    ]
    assert not Everything.objects.filter(document__isnull=True).exists()
    assert verify(feed.subscription, "test").status == "matched"


def test_messages_about_no_row_are_cancelled_even_in_a_topic_without_a_model(make_replica):
    replica = make_replica(Flat)
    replica.deliver(
        (Flat, '{"serverName": "a"}', wrapped({"ts_ms": 1})),
        (Product, '{"prefix": "a"}', {"op": "m", "source": {}, "message": {"prefix": "a", "content": ""}}),
        (Product, '{"id": "1"}', {"status": "END", "id": "1", "event_count": 1, "data_collections": []}),
        (Flat, 1, envelope("c", {"id": 1, "Some text": "by column"})),
    )
    assert list(replica.subscription.messages.order_by("pk").values_list("status", flat=True)) == [
        *["processing_cancelled"] * 3,
        "processed",
    ]
    assert Flat.objects.get().text == "by column"
