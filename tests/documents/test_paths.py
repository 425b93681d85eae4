"""What a deep document holds, and which writes send it."""

import datetime as dt

import pytest
from django.contrib.auth.models import Group, User
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from exchange.capture import paging, triggers
from exchange.db import objects
from exchange.formats import jsontext
from exchange.handlers import ExportHandler
from tests.documents.models import (
    Attribute,
    Item,
    Maker,
    Note,
    Notice,
    Offer,
    Partner,
    Passport,
    Person,
    Section,
    Value,
)
from tests.formats.reads import by_python, by_sql, document_of
from tests.support.buses import sql

SEARCH = {
    "fields": ["text", "sections.text", "values.text", "values.attribute.text", "maker.text", "remarks.text"],
    "related": ["author.passport", "editor"],
    "children": ["offer_set"],
    "exclude": ["author.last_seen", "editor.last_seen"],
}


def sent_by(rig, write):
    rig.export()
    before = len(rig.records())
    with transaction.atomic():
        write()
    rig.export()
    return sorted(int(key) for key, _value in rig.messages()[before:])


def fill(count=3):
    ann, tea = Person.objects.create(text="Ann"), Section.objects.create(text="Tea")
    maker, colour = Maker.objects.create(code="m", text="Mill"), Attribute.objects.create(text="Colour")
    for pk in range(1, count + 1):
        item = Item.objects.create(pk=pk, text=f"Item {pk}", **({"author": ann, "maker": maker} if pk < 3 else {}))
        item.sections.add(tea)
        item.values.create(attribute=colour, text="green")
    return ann, tea, colour


def test_a_document_holds_what_its_paths_name(make_bus):
    fields = ["text", "sections.text", "sections.parent.text", "values.attribute.text", "values.text", "author.friends"]
    rig = make_bus((Item, {"fields": fields, "rename": {"values": "attributes", "values.attribute.text": "label"}}))
    ann, tea, _ = fill(1)
    ann.friends.add(friend := Person.objects.create())
    Section.objects.filter(pk=tea.pk).update(parent=Section.objects.create(text="Drinks"))
    rig.export()
    assert rig.state() == {
        "1": {
            "text": "Item 1",
            "sections": [{"text": "Tea", "parent": {"text": "Drinks"}}],
            "attributes": [{"text": "green", "attribute": {"label": "Colour"}}],
            "author": {"friends": [friend.pk]},
        }
    }


def test_a_change_sends_exactly_the_documents_that_it_affects(make_bus):
    rig = make_bus((Item, SEARCH))
    ann, tea, colour = fill()
    assert sent_by(rig, lambda: Attribute.objects.update(text="Hue")) == [1, 2, 3]
    assert sent_by(rig, lambda: Maker.objects.update(text="Works")) == [1, 2]
    assert sent_by(rig, lambda: Passport.objects.create(holder=ann)) == [1, 2]
    assert sent_by(rig, lambda: Value.objects.filter(item=1).update(item=3)) == [1, 3]
    assert sent_by(rig, lambda: tea.items.remove(2)) == [2]
    assert sent_by(rig, lambda: Item.objects.get(pk=2).remarks.create(text="x")) == [2]
    assert sent_by(rig, lambda: (Attribute.objects.update(text="Gone"), colour.delete())) == [2, 3]

    # Another model's note with the same id, and one whose id is no number.
    assert sent_by(rig, lambda: Note.objects.create(subject=Section(pk=1), text="x")) == []
    assert sent_by(rig, lambda: Maker.objects.get().remarks.create(text="x")) == []


def test_an_update_of_columns_that_no_document_uses_registers_nothing(make_bus):
    rig = make_bus((Item, SEARCH))
    ann, tea, _ = fill()
    rig.export()
    Person.objects.update(last_seen=timezone.now(), password="new")
    ann.refresh_from_db()
    ann.save()
    Maker.objects.update(rank=5)
    Section.objects.update(parent=tea)
    assert rig.waiting() == 0
    # No message holds `rank`, but the embedded lists are ordered by it.
    assert sent_by(rig, lambda: Section.objects.update(rank=5)) == [1, 2, 3]
    assert sent_by(rig, lambda: Attribute.objects.update(rank=5)) == [1, 2, 3]


def test_of_one_statement_only_the_rows_that_changed_register(make_bus):
    rig = make_bus((Item, {"fields": ["values.text"]}))
    fill()
    Value.objects.filter(item=2).update(text="red")
    assert sent_by(rig, lambda: Value.objects.update(text="green", rank=7)) == [2]


def test_a_change_under_a_row_that_its_list_leaves_out_sends_nothing(make_bus):
    rig = make_bus((Item, {"related": ["values.attribute"], "filter": {"values.text": "green"}}))
    fill()
    Value.objects.filter(item=2).update(text="red")
    assert sent_by(rig, lambda: Attribute.objects.update(text="Hue")) == [1, 3]


def test_a_column_that_the_trigger_does_not_know_counts_as_used(make_bus):
    rig = make_bus((Item, {"fields": ["values.attribute.text"]}))
    fill()
    rig.export()
    sql("ALTER TABLE documents_attribute ADD COLUMN unit text")
    try:
        sql("UPDATE documents_attribute SET unit = 'kg'")
        assert rig.waiting() == 1
    finally:
        triggers.remove_all()
        sql("ALTER TABLE documents_attribute DROP COLUMN unit")


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("change", "undo", "column"),
    [
        ("RENAME text TO label", "RENAME label TO text", "label"),
        ("ALTER text TYPE varchar(50)", "ALTER text TYPE text", "text"),
    ],
)
def test_a_compared_column_can_be_changed_by_a_migration(make_bus, change, undo, column):
    rig = make_bus((Item, {"fields": ["values.attribute.text"]}))
    fill()
    Attribute.objects.update(text="Hue")
    rig.export()
    sql(f"ALTER TABLE documents_attribute {change}")
    try:
        sql(f"UPDATE documents_attribute SET {column} = 'Shade'")
        assert rig.waiting() == 1
    finally:
        sql(f"ALTER TABLE documents_attribute {undo}")


@pytest.mark.postgres
def test_a_table_with_row_triggers_compares_too(make_bus):
    sql("CREATE TABLE documents_base (); ALTER TABLE documents_attribute INHERIT documents_base")
    try:
        rig = make_bus((Value, {"fields": ["attribute.text"]}))
        fill(1)
        assert sent_by(rig, lambda: Attribute.objects.update(rank=3)) == []
        assert sent_by(rig, lambda: Attribute.objects.update(text="Hue")) == [Value.objects.get().pk]
    finally:
        sql("ALTER TABLE documents_attribute NO INHERIT documents_base; DROP TABLE documents_base")


def test_a_handler_is_called_for_any_column_unless_the_source_lists_them(make_bus, make_handler):
    rig = make_bus((Item, {"related": ["author"], "exclude": ["author.last_seen"], "fields": ["maker.text"]}))
    fill()
    rig.bus.handler = make_handler(type("Own", (ExportHandler,), {}))
    rig.bus.save()
    assert not triggers.problems()
    assert sent_by(rig, lambda: Person.objects.update(last_seen=timezone.now())) == [1, 2]
    assert sent_by(rig, lambda: Maker.objects.update(rank=1)) == []


def test_a_much_embedded_row_costs_its_writer_one_key_and_is_resolved_in_pages(make_bus, monkeypatch):
    monkeypatch.setattr(paging, "ROWS", 4)
    rig = make_bus((Item, {"fields": ["values.attribute.text"]}))
    fill(10)
    rig.export()
    Attribute.objects.update(text="Hue")
    assert rig.waiting() == 1

    page_after, held = paging.page_after, []

    def noting_locks(*arguments):
        if connection.vendor == "postgresql":
            tables = "SELECT oid FROM pg_class WHERE starts_with(relname, 'documents_')"
            held.extend(sql(f"SELECT 1 FROM pg_locks WHERE pid = pg_backend_pid() AND relation IN ({tables})"))
        return pages.append(page := page_after(*arguments)) or page

    pages = []
    monkeypatch.setattr(paging, "page_after", noting_locks)
    assert rig.export().exported == 10
    assert (max(page.rows for page in pages), held) == (4, [])


def test_the_number_of_queries_does_not_grow_with_the_objects(db):
    fill(30)
    document, counts = document_of(Item, **SEARCH), []
    for count in (2, 2, 30):
        with CaptureQueriesContext(connection) as queries, pytest.MonkeyPatch.context() as patch:
            fetches = []
            for kind in objects.ObjectReader.__subclasses__():
                patch.setattr(kind, "_fetch", lambda *a, fetch=kind._fetch, to=fetches: to.append(1) or fetch(*a))
            assert len(by_python(document, list(map(str, range(1, count + 1)))).found) == count
        counts.append((len(queries), len(fetches)))
    assert counts[1] == counts[2]
    assert counts[2][1] > len(document.embedded)


@pytest.mark.postgres
def test_postgresql_writes_a_deep_document_as_python_does(db, monkeypatch):
    fill()
    partner = Partner.objects.create()
    Note.objects.create(subject=Item.objects.get(pk=1), text='say "hi"')
    Offer.objects.create(item_id=1, partner=partner, until=dt.date(2030, 1, 2), text="ü")
    masks = {"remarks.text": "hash", "offer_set.until": "last4", "offer_set.rank": "hash", "author.email": "redact"}
    document = document_of(Item, **SEARCH, mask=masks, filter={"values.rank": 0, "sections__text": "Tea"})
    expected = by_python(document, ["1", "2", "3", "4"])
    with monkeypatch.context() as patch:
        patch.setattr("django.db.models.Model.from_db", None)
        assert by_sql(document, ["1", "2", "3", "4"]) == expected

    sql("UPDATE documents_offer SET data = 'null', until = '0044-03-15 BC'")
    read = by_sql(
        document_of(Item, children=["offer_set"], rename={"offer_set": "offers", "offer_set.data": "d"}), ["1"]
    )
    assert jsontext.loads(read.found["1"])["offers"][0]["until"] == "-0043-03-15"
    assert read.json_nulls == {"1": [("offers", 0, "d")]}


def test_an_object_with_too_many_embedded_rows_fails_alone(db, monkeypatch):
    monkeypatch.setattr(objects, "MAX_EMBEDDED_ROWS", 3)
    *_, colour = fill()
    Value.objects.bulk_create(Value(item_id=2, attribute=colour) for _ in range(3))
    read = by_python(document_of(Item, related=["values.attribute"]), ["1", "2", "3"])
    assert list(read.found) == ["1", "3"]
    assert "embeds more than 3 rows" in str(read.failed["2"])


def test_an_embedded_user_has_no_password(make_bus):
    rig = make_bus((Group, {"children": ["user_set"]}))
    Group.objects.create().user_set.add(User.objects.create_user("ann", password="secret"))
    rig.export()
    [[user]] = [group["user_set"] for group in rig.state().values()]
    assert (user["username"], "password" in user) == ("ann", False)


def test_a_column_that_only_an_ordering_expression_reads_counts_as_used(make_bus):
    rig = make_bus((Item, {"fields": ["notices.id"]}))
    fill(1)
    Notice.objects.bulk_create(Notice(pk=pk, item_id=1) for pk in (1, 2))
    assert sent_by(rig, lambda: Notice.objects.filter(pk=2).update(rank=1)) == [1]
    assert rig.state()["1"]["notices"] == [{"id": 2}, {"id": 1}]
