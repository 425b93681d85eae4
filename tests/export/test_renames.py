"""What `migrate` makes of the names in a source. The sample's models stand for the code after the renames."""

import pytest
from django.db.migrations import AddField, Migration, RemoveField, RenameField, RenameModel
from django.db.models import TextField

from exchange.capture.migrating import after_migrations
from exchange.models import Backfill, Bus, Cluster, MatchScan, Source

OWNER, CHILD = RenameModel("Sale", "Order"), RenameModel("Row", "Line")
COUNT = {"model": "sample.Order", "children": ["lines"], "exclude": ["lines.count"]}
QUANTITY = COUNT | {"exclude": ["lines.quantity"]}
RELATED = [RenameField("Category", "title", "name"), RenameField("Product", "kind", "category")]
KIND = {"model": "sample.Product", "related": ["kind"], "exclude": ["kind.title", "kind_id"]}
CATEGORY = KIND | {"related": ["category"], "exclude": ["category.name", "category_id"]}


DEEP = [
    RenameField("Item", "writer", "author"),
    RenameField("Person", "mail", "email"),
    RenameField("Bid", "seller", "partner"),
    RenameModel("Bid", "Offer"),
    RenameField("Section", "title", "text"),
]


def deep(author, email, offer, partner, text):
    return {
        "model": "documents.Item",
        "fields": ["id", f"{author}_id", f"{offer}_set.{partner}.{email}"],
        "children": [f"{offer}_set", "sections"],
        "related": [f"{offer}_set.{partner}", author, "sections.parent.parent"],
        "exclude": [f"sections.parent.parent.{text}", f"{offer}_set.{partner}_id"],
        "mask": {f"{author}.{email}": "redact", f"{offer}_set.{partner}.{email}": "last4"},
        "rename": {f"{author}_id": "writer_id", f"{offer}_set": "bid_set", f"sections.{text}": "title"},
        "filter": {
            "any": [{f"{offer}__{partner}__{email}__endswith": "mail"}, {"not": {f"{author}_id__in": [1]}}],
            "data__writer": "writer",
            f"{offer}_set.not": {f"{partner}__{email}": None},
            f"sections.parent__{text}__gt": "",
        },
    }


def stored(**settings):
    bus = Bus.objects.create(name="bus", topic="topic", cluster=Cluster.objects.create(name="cluster"))
    return Source.objects.bulk_create([Source(bus=bus, **settings)])[0]


def migration(app, *operations):
    step = Migration("step", app)
    step.operations = operations
    return step


@pytest.mark.parametrize(
    ("operations", "before", "after"),
    [
        ([RenameField("Line", "count", "quantity")], COUNT, QUANTITY),
        ([RenameField("Row", "count", "quantity"), CHILD], COUNT, QUANTITY),
        ([CHILD, RenameField("Line", "count", "quantity")], COUNT, QUANTITY),
        ([RenameField("Line", "count", "quantity"), OWNER], COUNT | {"model": "sample.Sale"}, QUANTITY),
        (DEEP, deep("writer", "mail", "bid", "seller", "title"), deep("author", "email", "offer", "partner", "text")),
        (
            [RenameField("Item", *names) for names in (("text", "x"), ("rank", "text"), ("x", "rank"))],
            {"model": "documents.Item", "mask": {"text": "hash", "rank": "last4"}, "exclude": ["text"]},
            {"model": "documents.Item", "mask": {"rank": "hash", "text": "last4"}, "exclude": ["rank"]},
        ),
        (RELATED, KIND, CATEGORY),
        (RELATED[::-1], KIND, CATEGORY),
        (
            [RenameModel("Opinion", "Review")],
            {"model": "sample.Restaurant", "children": ["opinion_set"], "exclude": ["opinion_set.id"]},
            {"model": "sample.Restaurant", "children": ["review_set"], "exclude": ["review_set.id"]},
        ),
    ],
)
def test_names_follow_renames_there_and_back(db, operations, before, after):
    stored(**before)
    step = migration(after["model"].partition(".")[0], *operations)

    after_migrations([(step, False)])
    assert Source.objects.values(*after).get() == after

    after_migrations([(step, True)])
    assert Source.objects.values(*before).get() == before


def test_a_partial_backfill_follows_and_no_filter_counts_as_changed(db):
    source = stored(model="documents.Item", filter={"writer__mail": "a"})
    Backfill.objects.create(source=source, filter={"bid__rank": 1})

    after_migrations([(migration("documents", *DEEP), False)])

    assert Backfill.objects.get().filter == {"offer__rank": 1}
    assert Source.objects.get().filter == {"author__email": "a"}
    assert not MatchScan.objects.exists()


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            {"fields": ["author.old", "author.id"], "rename": {"author.old": "x"}, "mask": {"author.old": "hash"}},
            {"fields": ["author.id"], "rename": {}, "mask": {"author.old": "hash"}},
        ),
        ({"fields": ["id", "author.old"]}, {"fields": ["id", "author.old"]}),
        ({"related": ["author"], "exclude": ["author.old"]}, {"exclude": ["author.old"]}),
        ({"fields": ["partners.old.id"]}, {"fields": [], "children": ["partners"]}),
        ({"related": ["author.old"], "mask": {"author.old.id": "hash"}}, {"related": ["author.old"]}),
    ],
)
def test_a_removed_field_is_dropped_where_nothing_then_flows(db, before, after):
    stored(model="documents.Item", **before)

    after_migrations([(migration("documents", RemoveField("Person", "old")), False)])

    assert Source.objects.values(*after).get() == after


def test_a_field_that_is_replaced_under_its_name_keeps_its_settings(db):
    settings = {"fields": ["id", "author.email"], "mask": {"author.email": "redact"}, "filter": {"author__email": "a"}}
    stored(model="documents.Item", **settings)
    steps = (
        RenameField("Person", "email", "old"),
        AddField("Person", "email", TextField()),
        RemoveField("Person", "old"),
    )

    for is_backwards in (False, True):
        after_migrations([(migration("documents", *steps), is_backwards)])
        assert Source.objects.values(*settings).get() == settings


def test_a_new_field_that_takes_a_hidden_ones_name_is_hidden_too(db):
    stored(model="documents.Item", related=["author"], exclude=["author.email"], mask={"author.email": "redact"})
    step = migration("documents", RenameField("Person", "email", "text"), AddField("Person", "email", TextField()))

    for is_backwards, paths in ((False, ["author.text", "author.email"]), (True, ["author.email"])):
        after_migrations([(step, is_backwards)])
        assert Source.objects.values_list("exclude", "mask").get() == (paths, dict.fromkeys(paths, "redact"))
