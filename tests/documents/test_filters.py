"""Which objects a filter lets through, and which get a tombstone."""

import datetime as dt

import pytest
from django.db import transaction
from django.utils import timezone

from exchange.api import register_changes
from exchange.capture import matches, paging
from exchange.handlers import NULL, ExportHandler
from exchange.kafka.producer import Producer
from exchange.models import Match, MatchScan, UnconfirmedSend
from exchange.outgoing.backfill import start_backfill
from exchange.outgoing.exporter import export
from exchange.outgoing.preview import preview
from exchange.outgoing.resend import resend
from tests.documents.models import Item, Maker, Notice, Offer, Partner, Person
from tests.export.test_runs import elsewhere
from tests.faults.scenes import let_deadlines_pass
from tests.formats.reads import document_of
from tests.sample.models import Colour, Everything, Order, Stock
from tests.support.buses import sql
from tests.verify.findings import check, lose_changes

TENANT = (Item, {"fields": ["rank"], "filter": {"rank": 5}})


class OwnKeys(ExportHandler):
    def message_key(self, change):
        return str(change.object.pk)


class Seeing(ExportHandler):
    def before_batch(self, batch):
        assert all(change.key < 100 for change in batch.changes)

    def message_value(self, change):
        assert change.key < 100
        return NULL if change.deleted else {"rank": change.object.rank}


def items(**ranks):
    Item.objects.bulk_create(Item(pk=int(pk[1:]), rank=rank) for pk, rank in ranks.items())


def move(pk, rank):
    Item.objects.filter(pk=pk).update(rank=rank)


def set_filter(rig, given):
    source = rig.bus.sources.get()
    source.filter = given
    source.save()


def news(rig):
    """Runs an export, and returns only the messages that it has sent."""
    before = len(rig.records())
    rig.export()
    return dict(rig.messages()[before:])


@pytest.mark.parametrize("handler", [None, OwnKeys, Seeing])
def test_only_an_object_that_has_matched_gets_a_tombstone(make_bus, handler):
    rig = make_bus(TENANT, handler=handler)
    items(_1=5, _2=5, _3=5, _101=6, _102=6)
    assert news(rig).keys() == {"1", "2", "3"}

    Item.objects.filter(pk__in=[1, 101]).delete()
    move(2, 6)
    move(102, 7)
    assert news(rig) == {"1": None, "2": None}

    move(2, 7)
    register_changes(rig.bus.name, Item.objects.filter(rank=7))
    assert news(rig) == {}
    assert set(rig.bus.messages.values_list("key", flat=True)) == {"1", "2", "3"}
    assert list(Match.objects.values_list("key", flat=True)) == ["3"]

    move(2, 5)
    assert news(rig) == {"2": {"rank": 5}}
    sql("DELETE FROM documents_item")
    assert (news(rig), rig.waiting()) == ({"2": None, "3": None}, 0)


def test_an_object_that_matched_before_the_source_was_made_gets_its_tombstone(make_bus):
    items(_1=5, _2=6)
    rig = make_bus(TENANT)
    Item.objects.all().delete()
    assert news(rig) == {"1": None}


def test_a_filter_follows_relations_that_are_not_embedded(make_bus):
    rig = make_bus((Item, {"fields": ["rank"], "filter": {"not": {"author__friends__text": "spy"}}}))
    ann, bob = Person.objects.create(), Person.objects.create()
    ann.friends.add(bob)
    Item.objects.create(pk=1, author=ann)
    assert news(rig) == {"1": {"rank": 0}}
    Person.objects.filter(pk=bob.pk).update(rank=1)
    assert rig.waiting() == 0
    Person.objects.filter(pk=bob.pk).update(text="spy")
    assert news(rig) == {"1": None}
    bob.delete()
    assert news(rig) == {"1": {"rank": 0}}


def test_a_record_set_holds_only_its_matching_rows(make_bus):
    rig = make_bus((Stock, {"key_fields": ["warehouse"], "fields": ["shelf"], "filter": {"quantity__gt": 0}}))
    Stock.objects.bulk_create(Stock(warehouse="A", shelf=shelf, quantity=shelf) for shelf in (0, 1))
    assert news(rig) == {"A": [{"shelf": 1}]}
    Stock.objects.update(quantity=0)
    assert news(rig) == {"A": None}


def test_a_filter_that_nothing_can_match_sends_nothing(make_bus):
    rig = make_bus((Item, {"children": ["values"], "filter": {"rank__in": [], "values.rank__in": []}}))
    items(_1=5)
    assert (news(rig), rig.waiting()) == ({}, 0)


@pytest.mark.parametrize("pages_in_edit", [5, 1])
def test_what_was_sent_without_a_filter_is_still_withdrawn(make_bus, monkeypatch, pages_in_edit):
    monkeypatch.setattr(paging, "ROWS", 2)
    monkeypatch.setattr(matches, "_PAGES_IN_EDIT", pages_in_edit)
    rig = make_bus((Item, {"fields": ["rank"]}))
    items(_1=5, _2=6, _3=6, _4=6, _5=6)
    rig.export()
    Item.objects.filter(pk=2).delete()
    set_filter(rig, {"rank": 5})
    assert MatchScan.objects.exists() == (pages_in_edit == 1)
    Item.objects.filter(pk=5).delete()
    assert news(rig) == {"2": None, "5": None}

    items(_101=6)
    start_backfill(rig.bus, "test")
    assert news(rig) == {"1": {"rank": 5}, "3": None, "4": None}
    set_filter(rig, {})
    assert not Match.objects.exists()


def test_a_filter_that_comes_before_the_first_run_gives_no_key_away(make_bus):
    items(_1=5, _2=6)
    rig = make_bus((Item, {"fields": ["rank"]}))
    with transaction.atomic():
        set_filter(rig, {"rank": 5})
    start_backfill(rig.bus, "test")
    assert news(rig) == {"1": {"rank": 5}}


def test_a_value_that_may_land_after_its_tombstone_gets_another(make_bus):
    rig = make_bus(TENANT)
    items(_1=5)
    run = rig.export()
    move(1, 6)
    assert news(rig) == {"1": None}
    UnconfirmedSend.objects.create(run=run, source=rig.bus.sources.get(), keys=["1"], deadline=run.started_at)
    let_deadlines_pass()
    assert news(rig) == {"1": None}


def test_preview_and_send_again_honour_the_filter(make_bus):
    rig = make_bus(TENANT)
    items(_1=5, _2=5, _3=6)
    rig.export()
    source = rig.bus.sources.get()
    assert (preview(source, "").key, preview(source, "3").value) == (b"2", None)
    assert preview(source, "3").text == preview(source, "99").text == "No such object matches the source's filter"

    move(2, 6)
    lose_changes()
    resend(rig.bus.messages.all())
    assert news(rig) == {"1": {"rank": 5}, "2": None}


def test_verify_honours_the_filter_and_repairs_by_it(make_bus):
    rig = make_bus((Item, {"fields": ["rank", "author.text"], "filter": {"rank": 5}}))
    items(_1=5, _2=5, _3=6, _4=6)
    Item.objects.update(author=Person.objects.create())
    rig.export()
    assert check(rig, "matched") == {}
    Person.objects.update(text="Ann")
    assert set(check(rig, "matched")) == {"waiting"}
    rig.export()

    move(2, 6)
    move(3, 5)
    lose_changes()
    Match.objects.all().delete()
    assert check(rig, "repaired", repair=True) == {"missing": ["3"], "orphaned": ["2"]}
    assert rig.state().keys() == {"1", "3"}
    assert "4" not in dict(rig.messages())


def test_a_filter_sees_the_rows_that_a_narrowed_list_leaves_out(make_bus):
    given = {"offer_set.rank": 1, "offer__partner__text": "open"}
    rig = make_bus((Item, {"children": ["offer_set"], "filter": given}))
    Offer.objects.create(item=Item.objects.create(pk=1), partner=Partner.objects.create(text="open"))
    rig.export()
    Partner.objects.update(text="closed")
    rig.export()
    assert [value is None for _key, value in rig.messages()] == [False, True]


def test_a_filter_judges_each_row_of_a_table_with_a_short_name(make_bus):
    rig = make_bus((Notice, {"filter": {"rank": 1}}))
    items(i1=0)
    Notice.objects.bulk_create(Notice(pk=pk, item_id=1, rank=pk) for pk in (1, 2))
    rig.export()
    assert list(rig.state()) == ["1"]


def test_a_value_is_read_as_its_field_reads_it(db):
    Everything.objects.create(duration=dt.timedelta(hours=2), colour=Colour(1, 2))
    assert document_of(Everything, filter={"duration__gt": "01:00:00", "colour": "1/2"}).matching().exists()


@pytest.mark.parametrize("prefix", ["", "author__"])
def test_a_date_is_not_in_the_visitors_time_zone(db, settings, prefix):
    settings.TIME_ZONE = "UTC"
    Item.objects.create(author=Person.objects.create(last_seen="2030-01-01T23:00Z"))
    Item.objects.create(author=Person.objects.create())
    on_that_day = {f"{prefix}last_seen__date": "2030-01-01"}
    for given, is_null in ((on_that_day, False), ({"not": on_that_day}, True)):
        with timezone.override("Asia/Tokyo"):
            matching = document_of(Item if prefix else Person, filter=given).matching()
            assert [seen is None for (seen,) in matching.values_list(f"{prefix}last_seen")] == [is_null]


def edit(rig, **settings):
    source = rig.bus.sources.get()
    vars(source).update(settings)
    source.save()


def test_an_object_that_stops_matching_as_the_key_changes_is_withdrawn(make_bus):
    rig = make_bus((Maker, {"filter": {"rank": 0}}), handler=OwnKeys)
    Maker.objects.create(code="m")
    rig.export()
    Maker.objects.update(rank=1)
    edit(rig, key_fields=["code"])
    rig.export()
    assert (len(rig.messages()), rig.state()) == (2, {})


def test_a_former_key_that_the_serde_cannot_write_is_not_withdrawn(make_bus):
    rig = make_bus((Order, {"key_fields": ["number"], "filter": {"id__gt": 0}}))
    Order.objects.create(number="A")
    rig.export()
    edit(rig, key_fields=[])
    rig.set(key_serde="long")
    start_backfill(rig.bus, "test")
    rig.export()
    assert len(rig.records()) == 2


@pytest.mark.parametrize("given", [{"mask": {"text": "redact"}}, {"filter": {"notices.rank": 1}}])
def test_a_run_under_way_does_not_outlast_a_new_mask_or_filter(make_bus, monkeypatch, given):
    rig, send = make_bus((Item, {"children": ["notices"], "batch_size": 1})), Producer.send

    def edit_first(*arguments):
        elsewhere(lambda: edit(rig, **given))
        send(*arguments)

    items(i1=0, i2=0, i3=0)
    monkeypatch.setattr(Producer, "send", edit_first)
    export(rig.bus, started_by="test")
    assert len(rig.records()) == 1
