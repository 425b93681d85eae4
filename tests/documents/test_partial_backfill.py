"""Backfills that send only some of a source's objects."""

import json

import pytest
from django.contrib.auth.models import Permission
from django.core.management import CommandError, call_command

from exchange.models import Backfill, Source
from exchange.outgoing import backfill
from exchange.outgoing.backfill import start_backfill
from tests.admin.pages import history, press, text, url
from tests.documents.models import Item, Section
from tests.sample.models import Stock
from tests.verify.findings import check


def items(count):
    Item.objects.bulk_create(Item(pk=pk, rank=pk) for pk in range(1, count + 1))


def keys(rig):
    return [key for key, _ in rig.messages()]


def test_a_part_goes_ahead_of_the_whole_and_both_end(make_bus, monkeypatch):
    monkeypatch.setattr(backfill, "ROWS_PER_RUN", 2)
    items(5)
    rig = make_bus((Item, {"filter": {"rank__lt": 5}}))
    call_command("exchange_backfill", rig.bus.name)
    for _again in range(2):
        call_command("exchange_backfill", rig.bus.name, "--source=documents.item", '--filter={"rank__gt": 3}')
    rig.export()

    assert (sorted(keys(rig)[:2]), keys(rig)[2:]) == (["1", "4"], ["2", "3", "4"])
    assert list(Backfill.objects.exclude(finished_at=None).order_by("pk").values_list("registered")) == [(4,), (1,)]
    start_backfill(rig.bus, "test", filter={"rank": 1})
    assert Backfill.objects.count() == 1


def test_a_matching_row_sends_its_whole_set(make_bus):
    first, *_ = Stock.objects.bulk_create(Stock(warehouse=name) for name in "aab")
    rig = make_bus((Stock, {"key_fields": ["warehouse"]}))
    start_backfill(rig.bus, "test", filter={"pk": first.pk})
    rig.export()

    assert {key: len(rows) for key, rows in rig.state().items()} == {"a": 2}


def test_verify_excuses_only_the_part_and_a_broken_filter_stops_nothing(make_bus, admin_client):
    items(2)
    rig = make_bus(Item)
    start_backfill(rig.bus, "test", filter={"rank": 2})
    assert check(rig, "different") == {"waiting": ["2"], "missing": ["1"]}

    Backfill.objects.update(filter={"gone": 2})
    Item.objects.create(pk=3)
    rig.export()
    assert keys(rig) == ["3"]
    assert "This backfill waits" in text(admin_client.get(url(rig.bus, "status")))

    Backfill.objects.update(filter={"rank": 2})  # The filter is valid again, as at the end of a deploy.
    rig.export()
    assert (keys(rig), backfill.unfinished(rig.bus.pk).exists()) == (["3", "2"], False)


def test_a_waiting_part_can_be_cancelled(make_bus, admin_client):
    bus = make_bus(Item).bus
    gone, kept = (Backfill.objects.create(source=bus.sources.get(), filter={name: 1}) for name in ("gone", "rank"))

    assert "Cancelled the backfill" in press(admin_client, bus, "cancel_backfill", backfill=gone.pk)
    assert Backfill.objects.get() == kept


def test_who_may_only_start_runs_filters_by_no_more_than_the_source_reads(make_bus, client, django_user_model):
    listed = {"fields": ["text", "sections", "author.text", "values.text"]}
    bus = make_bus((Item, listed | {"filter": {"editor__rank": 1, "values.rank": 1}})).bus
    user = django_user_model.objects.create_user("operator", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=["view_bus", "export_bus"]))
    client.force_login(user)

    def is_refused(key):
        return "right to change the bus" in press(client, bus, "backfill", filter=json.dumps({key: "1"}))

    closed = ["rank", "maker", "author__email", "editor__text", "sections__text", "values__text", "offer__id"]
    opened = ["text", "pk__gt", "editor", "sections", "author__text", "editor__rank__gt"]
    assert list(filter(is_refused, closed + opened)) == closed
    assert Backfill.objects.count() == len(opened)
    call_command("exchange_backfill", bus.name, filter='{"rank": 1}')


def test_a_filter_that_is_wrong_or_could_probe_is_refused(make_bus):
    hiding = {"related": ["author", "maker"], "mask": {"author.email": "hash", "maker.code": "hash"}}
    bus = make_bus((Item, hiding | {"exclude": ["author.rank", "sections", "editor"]}), Section, topic="shop.*").bus
    refusals = {
        '{"author__email__startswith": "a"}': 'masks or excludes "email"',
        '{"not": {"any": [{"author__written__author__email": "a"}]}}': 'masks or excludes "email"',
        '{"author__rank": 1}': 'masks or excludes "rank"',
        '{"maker_id__gt": "a"}': 'masks or excludes "maker"',
        '{"sections": 1}': 'masks or excludes "sections"',
        '{"author__edited__rank": 1}': 'masks or excludes "editor"',
        '{"editor__text": "a"}': 'masks or excludes "editor"',
        '{"author__password": "a"}': "reads a password",
        '{"sections.rank": 1}': "picks whole objects",
        '{"text__regex": "("}': "The database refuses",
        '{"rnk": 1}': 'Did you mean "rank"',
        "[]": "A filter is an object",
        "{": "not valid JSON",
    }
    for given, said in refusals.items():
        with pytest.raises(CommandError, match=said):
            call_command("exchange_backfill", bus.name, source="documents.Item", filter=given)
    with pytest.raises(CommandError, match=r'Did you mean "documents\.Item"'):
        call_command("exchange_backfill", bus.name, source="documents.Iten")
    with pytest.raises(CommandError, match="Choose its source"):
        call_command("exchange_backfill", bus.name, filter='{"rank": 1}')
    assert not Backfill.objects.exists()

    start_backfill(bus, "test", source="documents.Item", filter={"rank": 1, "author__text": "a", "maker__text": "b"})
    start_backfill(bus, "test", source="documents.Section")
    assert Backfill.objects.count() == 2


def test_the_form_shows_errors_and_then_the_progress(make_bus, admin_client):
    items(3)
    bus = make_bus(Item).bus
    assert "documents.Item" in text(admin_client.get(url(bus, "backfill")))
    assert 'Did you mean "rank"' in press(admin_client, bus, "backfill", filter='{"rnk": 1}')
    assert "not valid JSON" in press(admin_client, bus, "backfill", filter="rank=1")
    assert not history()

    page = press(admin_client, bus, "backfill", source=Source.objects.get().model, filter='{"rank__gt": 1}')

    assert 'documents.Item {"rank__gt": 1} 0 of about 2' in page
    assert history() == ['Started a backfill: the next runs send the objects that match {"rank__gt": 1}.']
