"""Deep, filtered and masked sources in edits, files, the trace and the queue's pages."""

import json

import pytest
from django.core.management import call_command

from exchange.capture import matches
from exchange.models import Bus, Cluster, Registration, Source, Trace
from exchange.operations.privileged import carrying_credentials
from exchange.transfer.whole import apply_file, configuration_text, unknown_names
from tests.admin.pages import choose, text, url
from tests.documents.models import Item, Maker, Note, Person, Section
from tests.edits.conftest import save, stored_form  # noqa: F401
from tests.transfer.conftest import download, upload

SETTINGS = {
    "children": ["sections"],
    "related": ["author"],
    "filter": {"text__in": ["=1", 'я;"\n'], "any": [{"rank": 2}, {"data__a": 1.5}], "sections.rank__gt": 0},
    "mask": {"text": "last4", "author.email": "hash"},
    "rename": {"sections": "in", "author.rank": "007"},
}


@pytest.fixture
def bus(db):
    cluster = Cluster.objects.create(name="idle", bootstrap_servers="127.0.0.1:1")
    return Bus.objects.create(name="bus", topic="items", cluster=cluster)


@pytest.fixture
def file(tmp_path):
    def write(**source):
        row = {"bus": Bus.objects.earliest("pk").name, "model": "documents.Item"} | source
        (tmp_path / "exchange.json").write_text(json.dumps({"version": 1, "sources": [row]}))
        return tmp_path / "exchange.json"

    return write


def test_each_setting_has_its_consequence(make_bus, file):
    rig = make_bus((Item, SETTINGS | {"filter": {"rank": 0}}))
    Item.objects.create()
    rig.export()
    edits = [
        ({"filter": {"rank": 1}}, "sends the missing objects, and tombstones for the others"),
        ({"filter": {}}, "loses its filter"),
        ({"filter": {"rank": 0, "sections.rank": 1}}, "gets other rows in sections."),
        ({"mask": SETTINGS["mask"] | {"rank": "redact"}}, "masks rank. "),
        ({"mask": SETTINGS["mask"] | {"text": "redact"}}, "masks text in another way"),
        ({"mask": {"text": "last4"}}, "no longer masks author.email"),
        ({"rename": {"author.rank": "007"}}, "renames in → sections. "),
    ]
    for edit, said in edits:
        _change, *notes = apply_file(file(**edit), preview=True)
        assert [said in note and "exchange_backfill" in note for note in notes] == [True]


def test_the_form_offers_to_send_what_now_matches_and_withdraw_the_rest(make_bus, save):  # noqa: F811
    rig = make_bus((Item, {"filter": {"rank": 1}}))
    Item.objects.bulk_create(Item(pk=pk, rank=pk, text="secret") for pk in (1, 2, 3))
    rig.export()
    typed = {"filter": '{"rank": 2}', "mask": '{"text": "redact"}'}

    question = text(save(rig.bus, stored_form(rig.bus, source=typed), "backfill"))
    rig.export()

    assert "send every object that matches the filter, and a tombstone for each that no longer does" in question
    assert "keeps the clear values" in question
    assert {key: value and value["text"] for key, value in rig.messages()} == {"1": None, "2": "***"}


def test_two_filters_on_one_topic_are_warned_of(make_bus, file):
    first = make_bus(Item)
    make_bus(Item, topic=first.bus.topic)

    assert "its tombstone can overwrite" in apply_file(file(filter={"rank": 1}), preview=True)[-1]


@pytest.mark.parametrize("extension", ["csv", "xlsx", "json"])
def test_the_settings_travel(bus, admin_client, extension):
    bus.sources.create(model="documents.Item", **SETTINGS)
    content = download(admin_client, Source, extension).content
    Source.objects.update(filter={}, mask={}, rename={})

    upload(admin_client, Source, content, f"sources.{extension}")

    assert Source.objects.values(*SETTINGS).get() == SETTINGS


def test_a_released_file_leaves_them_alone_and_the_text_is_sorted(bus, file):
    bus.sources.create(model="documents.Item", **SETTINGS)

    assert apply_file(file(children=["sections"], batch_size=7)) == ['change source "bus: documents.Item": batch_size']
    [row] = json.loads(configuration_text())["sources"]
    assert [list(row[name]) for name in ("filter", "mask")] == [sorted(SETTINGS[name]) for name in ("filter", "mask")]


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ({name: SETTINGS[name] for name in ("filter", "mask", "rename")}, None),
        ({"mask": {"author.mail": "hash"}}, 'Did you mean "email"'),
        ({"mask": {"author.email": "hash"}, "fields": [], "children": [], "related": []}, "is not embedded"),
        ({"filter": {"sections.rnk": 1}}, 'Did you mean "rank"'),
        ({"rename": {"txt": "a"}}, 'Did you mean "text"'),
        ({"rename": {"text": 1}}, "a text for each path"),
    ],
)
def test_a_files_names_are_checked_before_migrating(bus, file, source, said):
    assert [said in fault for fault in unknown_names(file(**source))] == ([True] if said else [])


@pytest.mark.parametrize("broken", [[], ["gone"]])
def test_credentials_are_seen_at_any_depth(bus, broken):
    Source.objects.bulk_create([Source(bus=bus, model="auth.Permission", children=["group_set.user_set", *broken])])
    assert not carrying_credentials()

    Source.objects.update(fields=["group_set.user_set.password"])
    assert carrying_credentials() == {bus}


def places(client, key):
    steps = client.get(url(Trace), {"q": key}).context["steps"]
    return [step.detail for step, *_ in steps if step.title == "Registered"]


def test_the_trace_follows_deep_and_generic_paths_and_withdrawals(make_bus, admin_client):
    rig = make_bus((Item, {"children": ["remarks"], "related": ["sections.parent"], "filter": {"rank": 0}}))
    first, *_ = Item.objects.bulk_create(Item(pk=pk) for pk in (1, 2, 3))
    first.sections.create(pk=8, parent=Section.objects.create(pk=9))
    rig.export()
    Item.objects.filter(pk=3).delete()
    Registration.objects.all().delete()

    Section.objects.filter(pk=9).update(text="new")
    first.remarks.create()
    Note.objects.create(subject=Person.objects.create(pk=2))
    matches.withdraw(Source.objects.get())

    assert sorted(place.split()[4] for place in places(admin_client, 1)) == [
        "(id@documents.item",
        "(sections__parent_id",
    ]
    assert places(admin_client, 2) == []
    assert places(admin_client, 3) == ["if it no longer matches the filter"]


def test_no_page_shows_a_queued_value_that_is_masked(make_bus, admin_client):
    rig = make_bus((Item, {"related": ["maker"], "mask": {"maker.code": "hash"}}))
    Item.objects.create(pk=1, maker=Maker.objects.create(code="hush"))
    rig.export()
    Maker.objects.update(text="new")
    row = Registration.objects.get(key="hush")

    pages = [
        admin_client.get(url(Registration)),
        admin_client.get(url(row, "change")),
        admin_client.get(url(Trace), {"q": 1}),
        download(admin_client, Registration),
        choose(admin_client, "retry", row),
    ]

    assert [(b"***" in page.content, b"hush" in page.content) for page in pages] == [(True, False)] * 5
    assert not admin_client.get(url(Registration), {"q": "hush"}).context["cl"].result_list
    assert admin_client.get(url(Registration), {"key__startswith": "h"}).status_code == 400
    assert "maker.code: hash" in text(admin_client.get(url(Source)))
    call_command("exchange_export", rig.bus.name)
    assert rig.state()["1"]["maker"]["text"] == "new"
