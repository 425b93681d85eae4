"""The keys, values and headers of exported messages."""

import uuid
from xml.etree.ElementTree import Element

import pytest
from django.core.exceptions import ValidationError

from exchange.errors import MessageError
from exchange.formats import serdes
from exchange.handlers import NULL, ExportHandler
from exchange.models import BusState, Source
from tests.sample.models import Article, Category, Tag, TextKeyed, UuidKeyed

SERDES = [
    ("string", "ключ", "ключ".encode()),
    ("string", "", b""),
    ("string", NULL, None),
    ("binary", b"\0\xff", b"\0\xff"),
    ("uuid", uuid.UUID(int=1), b"00000000-0000-0000-0000-000000000001"),
    ("json", {"a": [1, None, 2**70, float("nan")]}, b'{"a":[1,null,1180591620717411303424,"NaN"]}'),
    ("xml", Element("a", b="<"), b'<a b="&lt;" />'),
    ("integer", -2, b"\xff\xff\xff\xfe"),
    ("long", 2**40, b"\0\0\x01\0\0\0\0\0"),
    ("null", NULL, None),
]


def test_every_serde_reaches_kafka_as_key_and_as_value(make_bus):
    class Fixed(ExportHandler):
        def message_value(self, change):
            return SERDES[change.key][1]

        message_key = message_value

    rig = make_bus(Category, handler=Fixed)
    for pk, (name, *_) in enumerate(SERDES):
        rig.set(key_serde=name, value_serde=name)
        Category.objects.create(pk=pk, name="c")
        rig.export()
    assert [(record.key, record.value) for record in rig.records()] == [(data, data) for *_, data in SERDES]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("binary", "text", "takes bytes or bytearray or memoryview, not str"),
        ("uuid", "text", "takes UUID, not str"),
        ("integer", True, "takes int, not bool"),
        ("integer", 2**31, "does not fit in 4 bytes"),
        ("null", "", "takes only NULL, not str"),
        ("xml", Element("a", b="\0"), "cannot write"),
        ("string", "\ud800", "cannot write"),
    ],
)
def test_a_value_of_the_wrong_kind_is_named(name, value, message):
    with pytest.raises(MessageError, match=message):
        serdes.encode(serdes.registry.get(name)(), value)


def test_a_registered_serde_is_used(make_bus, monkeypatch):
    monkeypatch.setattr(serdes.registry, "classes", dict(serdes.registry.classes))

    @serdes.serde("query")
    class Query(serdes.Serde):
        types = (dict,)
        content_type = "text/x-query"

        def serialize(self, value):
            return "&".join(f"{name}={item}" for name, item in value.items()).encode()

    rig = make_bus(Category, value_serde="query")
    Category.objects.create(pk=1, name="c")
    rig.export()
    assert [(r.value, r.headers["content-type"]) for r in rig.records()] == [(b"id=1&name=c", b"text/x-query")]


def test_the_built_in_key_is_typed_where_the_serde_fits(make_bus):
    numbers, uuids = make_bus(Category, key_serde="long"), make_bus(UuidKeyed, key_serde="uuid")
    Category.objects.create(pk=3, name="c")
    row = UuidKeyed.objects.create()
    numbers.export()
    uuids.export()
    assert [record.key for record in numbers.records() + uuids.records()] == [(3).to_bytes(8), str(row.pk).encode()]


@pytest.mark.parametrize("fields", [{"key_serde": "uuid"}, {"value_serde": "xml"}, {"value_serde": "string"}])
def test_a_serde_that_cannot_take_the_built_in_message_is_refused(make_bus, fields):
    with pytest.raises(ValidationError, match="cannot write the built-in handler"):
        Source(bus=make_bus(**fields).bus, model="sample.Category").full_clean()


def test_sources_whose_keys_would_collide_are_refused(make_bus):
    rig = make_bus(Category)
    source = Source(bus=rig.bus, model="sample.Tag")
    with pytest.raises(ValidationError, match=r"End the topic in \*"):
        source.full_clean()
    source.save()
    Tag.objects.create(name="t")
    assert "would share a topic" in rig.export(expect="failed").error


def test_a_password_is_left_out_unless_it_is_named(make_bus):
    rigs = [make_bus((Article, options)) for options in ({}, {"exclude": ["updated_at"]}, {"fields": ["password"]})]
    Article.objects.create(pk=1, sku="a")
    for rig in rigs:
        rig.export()
    assert [list(rig.state()["1"]) for rig in rigs] == [
        ["id", "sku", "title", "hidden", "updated_at"],
        ["id", "sku", "title", "hidden"],
        ["password"],
    ]


def test_cloud_events_headers(make_bus):
    rig = make_bus(Category)
    Category.objects.bulk_create([Category(name="a"), Category(name="b")])
    rig.export()
    # As after a restore from an older backup.
    BusState.objects.update(sequence=0)
    rig.set(name="renamed")
    Category.objects.filter(name="a").delete()
    rig.export()

    first, second, third = headers = [record.headers for record in rig.records()]
    assert (first["ce_specversion"], first["ce_type"]) == (b"1.0", b"sample.category")
    assert first["content-type"] == b"application/json"
    assert len({h["ce_id"] for h in headers}) == 3
    assert len({h["ce_source"] for h in headers}) == 1
    assert first["ce_sequence"] == second["ce_sequence"] < third["ce_sequence"]
    assert len(first["ce_sequence"]) == 20


@pytest.mark.kafka
def test_a_key_lands_on_javas_partition(make_bus, make_topic):
    # Java's murmur2 of these keys, from Apache Kafka's UtilsTest.
    hashes = {"21": -973932308, "foobar": -790332482, "abc": 479470107, "a-little-bit-long-string": -985981536}
    rig = make_bus(TextKeyed, topic=make_topic(partitions=7))
    TextKeyed.objects.bulk_create(TextKeyed(pk=key) for key in hashes)
    rig.export()
    assert {r.key.decode(): r.partition for r in rig.records()} == {k: (h & 0x7FFFFFFF) % 7 for k, h in hashes.items()}
