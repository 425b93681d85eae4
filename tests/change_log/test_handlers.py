"""Handlers on a change log, failures, and the sources that cannot have one."""

import pytest
from django.core.exceptions import ValidationError
from django.db import connection

from exchange.api import change_context, register_changes
from exchange.handlers import NULL, ExportHandler
from exchange.models import LoggedChange, UnconfirmedSend
from exchange.outgoing import holding
from exchange.testing import run_export
from tests.change_log.logs import brief, replay
from tests.sample.models import Article, Order, Product, Restaurant, Stock, Tag


def test_a_handler_sees_both_rows(make_log):
    seen = []

    class Transitions(ExportHandler):
        def before_object(self, change):
            seen.append((change.op, change.deleted, change.object.name, change.origin["context"]))
            return change.before != change.after

        def message_value(self, change):
            return [row and row["name"] for row in (change.before, change.after)]

    rig = make_log(Tag, handler=Transitions)
    with change_context(user="1"):
        tag = Tag.objects.create(name="a")
    tag.save()
    Tag.objects.update(name="b")
    register_changes(rig.bus.name, tag)
    sent = run_export(rig.bus.name)
    tag.delete()
    values = [message.value for message in sent + run_export(rig.bus.name)]
    assert values == [[None, "a"], ["a", "b"], [None, "b"], ["b", None], NULL]
    assert seen == [
        ("c", False, "a", {"user": "1"}),
        ("u", False, "a", {}),
        ("u", False, "b", {}),
        ("r", False, "b", {}),
        ("d", True, "b", {}),
    ]


def test_a_handler_with_its_own_keys(make_log):
    class ByName(ExportHandler):
        def message_key(self, change):
            return change.object.name

    rig = make_log(Tag, handler=ByName)
    Tag.objects.create(name="a")
    Tag.objects.update(name="b")
    Tag.objects.all().delete()
    rig.export()
    assert [one[:2] for one in brief(rig)] == [("a", "c"), ("a", "d"), ("a", None), ("b", "c"), ("b", "d"), ("b", None)]


@pytest.fixture(params=["handler", "client", pytest.param("broker", marks=pytest.mark.kafka)])
def fussy(request, make_log, make_topic):
    """A bus that cannot send a long name."""

    class Fussy(ExportHandler):
        def before_object(self, change):
            assert len(change.object.name) < 100

    def make(**fields):
        if request.param == "broker":
            topic = make_topic(partitions=1, config={"max.message.bytes": "2000"})
            return make_log(Product, topic=topic, kafka_options={"compression.type": "none"}, **fields)
        options = {"handler": Fussy} if request.param == "handler" else {"kafka_options": {"message.max.bytes": 2000}}
        return make_log(Product, **options, **fields)

    return make


def write_around_a_long_name():
    Product.objects.bulk_create(Product(pk=pk, name="a") for pk in (1, 2))
    Product.objects.filter(pk=1).update(name="x" * 3000)
    Product.objects.filter(pk=1).delete()
    Product.objects.create(pk=1, name="b")
    Product.objects.filter(pk=2).update(name="b")


def of_first(rig):
    return [one[1:] for one in brief(rig) if one[0] == "1"]


def test_nothing_passes_a_change_that_fails(fussy):
    rig = fussy()
    write_around_a_long_name()
    for _ in range(2):
        assert "The change stays in the log" in rig.export(expect="failed").error
        assert of_first(rig) == [("c", None, "a")]
    assert holding.drop(LoggedChange.objects.filter(key="1").exclude(op="c")) == 2
    rig.export()
    assert of_first(rig) == [("c", None, "a"), ("c", None, "b")]


def test_changes_behind_a_refused_one_leave_no_doubt(fussy):
    rig = fussy(on_error="set_aside")
    rig.set(kafka_options=rig.bus.kafka_options | {"batch.num.messages": 1})
    write_around_a_long_name()
    rig.export()
    assert not UnconfirmedSend.objects.exists()


def test_a_change_that_is_set_aside_holds_back_its_key_alone(fussy):
    rig = fussy(on_error="set_aside", max_attempts=1)
    write_around_a_long_name()
    assert rig.export().failed == 1
    Product.objects.update(name="c")
    register_changes(rig.bus.name, Product.objects.all())
    rig.export()
    assert of_first(rig) == [("c", None, "a")]
    assert replay(rig.records())["2"]["name"] == "c"

    assert holding.retry(LoggedChange.objects.all()) == 1
    assert rig.export().failed == 1
    for _ in range(2):  # Two changes fail, since the delete's `before` has the long name too.
        assert holding.drop(holding.set_aside()) == 1
        rig.export()
    assert of_first(rig) == [("c", None, "a"), ("c", None, "b"), ("u", "b", "c")]
    assert not LoggedChange.objects.exists()


@pytest.mark.parametrize(
    ("model", "options", "setting", "cause"),
    [
        (Order, {"children": ["lines"]}, "children", 'cannot embed "lines"'),
        (Product, {"related": ["category"]}, "related", 'cannot embed "category"'),
        (Product, {"fields": ["name", "tags"]}, "fields", 'cannot embed "tags"'),
        (Product, {"filter": {"category__name": "a"}}, "filter", "only the columns of sample.Product"),
        (Stock, {"key_fields": ["warehouse"]}, "key_fields", "needs a unique key"),
        (Restaurant, {}, "exclude", "is stored in a parent"),
    ],
)
def test_a_source_that_reads_more_than_its_row(make_bus, make_log, model, options, setting, cause):
    with pytest.raises(ValidationError, match=cause) as refused:
        make_log((model, options))
    assert list(refused.value.message_dict) == [setting]

    bus = make_bus((model, options)).bus
    bus.sends = "changes"
    with pytest.raises(ValidationError, match=cause):
        bus.save()
    bus.refresh_from_db()
    assert bus.sends == "state"


def test_watched_fields_are_checked(make_bus, make_log):
    with pytest.raises(ValidationError, match="nmae"):
        make_log((Tag, {"watched_fields": ["nmae"]}))
    with pytest.raises(ValidationError, match="Only a bus that sends changes"):
        make_bus((Tag, {"watched_fields": ["name"]})).bus.sources.get().full_clean()


def test_a_filter_on_a_date(make_log):
    source = (Article, {"filter": {"updated_at__month__gte": 1}})
    if connection.vendor == "sqlite":
        with pytest.raises(ValidationError, match="only Django's connections have django_datetime_extract"):
            make_log(source)
    else:
        rig = make_log(source)
        Article.objects.create()
        assert [message.value["op"] for message in run_export(rig.bus.name)] == ["c"]
