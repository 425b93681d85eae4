"""Messages that arrive before the rows which they need, and tables that an upsert cannot write."""

import datetime as dt
import random
import threading
from contextlib import ExitStack

import orjson
import pytest
from django.core.exceptions import ValidationError
from django.db import models
from django.db.models.functions import Lower
from django.utils import timezone

from exchange.incoming import drain, inbox
from exchange.incoming.decisions import discard
from exchange.incoming.drain import consume
from exchange.incoming.processing import Processor
from exchange.kafka.consumer import Received
from exchange.models import Attempt, Handler, IncomingMessage, Subscription
from exchange.monitoring.flows import flow_reports
from exchange.monitoring.health import quick_checks
from tests.admin.pages import url
from tests.incoming.histories import tables_of
from tests.sample.models import Category, Line, Order, Product, Tag
from tests.support.buses import sql


@pytest.fixture
def make_models(transactional_db):
    """`make_models(Name={attributes}, ...)` gives models that last for the test."""
    with ExitStack() as stack:
        yield lambda **definitions: stack.enter_context(tables_of(definitions.items()))


def to(name, on_delete=models.CASCADE, **options):
    return models.ForeignKey(f"sample.{name}", on_delete, **options)


def meta(**options):
    return type("Meta", (), options)


def rows(model, *names):
    return list(model.objects.order_by("pk").values_list("pk", *names))


def test_a_through_model_with_its_own_topic_needs_no_exclude(make_models, make_replica):
    shelf, book, placing = make_models(
        Shelf={},
        Book={"shelves": models.ManyToManyField("sample.Shelf", through="sample.Placing")},
        Placing={
            "book": to("Book"),
            "shelf": to("Shelf"),
            "rank": models.IntegerField(default=0),
            "Meta": meta(unique_together=[("book", "shelf")]),
        },
    )
    replica = make_replica(shelf, book, placing)
    replica.deliver((shelf, {"id": 1}), (book, {"id": 2, "shelves": [1]}))
    replica.deliver((placing, {"id": 30, "book_id": 2, "shelf_id": 1, "rank": 4}))
    assert replica.waiting() == []
    assert rows(placing, "book", "shelf", "rank") == [(30, 2, 1, 4)]


@pytest.mark.parametrize("mode", Subscription.Mode.values)
def test_two_rows_swap_a_unique_value(make_replica, mode):
    replica = make_replica(Order, mode=mode)
    replica.deliver((Order, {"id": 1, "number": "A"}), (Order, {"id": 2, "number": "B"}))
    replica.deliver((Order, {"id": 1, "number": "B"}))
    assert replica.waiting() == ["Waits for sample.Order 2 to give up its number."]
    replica.deliver((Order, {"id": 2, "number": "A"}))
    assert (replica.waiting(), rows(Order, "number")) == ([], [(1, "B"), (2, "A")])


def test_a_swap_under_an_index_on_an_expression_keeps_local_rows(make_models, make_replica):
    word, note = make_models(
        Word={"text": models.TextField(), "Meta": meta(constraints=[models.UniqueConstraint(Lower("text"), name="w")])},
        Note={"word": to("Word")},
    )
    replica = make_replica(word)
    replica.deliver((word, {"id": 1, "text": "a"}), (word, {"id": 2, "text": "b"}))
    note.objects.create(id=5, word_id=1)
    replica.deliver((word, {"id": 1, "text": "B"}))
    replica.deliver((word, {"id": 2, "text": "A"}))
    assert (replica.waiting(), rows(word, "text"), rows(note, "word")) == ([], [(1, "B"), (2, "A")], [(5, 1)])


def test_embedded_children_swap_a_unique_value(make_models, make_replica):
    album, track = make_models(
        Album={},
        Track={
            "album": to("Album", related_name="tracks"),
            "number": models.PositiveSmallIntegerField(),
            "Meta": meta(unique_together=[("album", "number")]),
        },
    )
    replica = make_replica((album, {"children": ["tracks"]}))
    for first, second in ((1, 2), (2, 1)):
        replica.deliver((album, {"id": 1, "tracks": [{"id": 7, "number": first}, {"id": 8, "number": second}]}))
    assert (replica.waiting(), rows(track, "number")) == ([], [(7, 2), (8, 1)])


def test_a_cascade_takes_only_what_the_source_has_lost(make_models, make_replica):
    group, item, note = make_models(Group={}, Item={"group": to("Group")}, Note={"item": to("Item")})
    replica = make_replica(group, item)
    replica.deliver((group, {"id": 1}), (group, {"id": 2}), *[(item, {"id": pk, "group_id": 1}) for pk in (5, 6)])
    note.objects.bulk_create([note(id=1, item_id=5), note(id=2, item_id=6)])
    replica.deliver((group, 1))
    assert replica.waiting() == ["Waits for sample.Item to stop pointing at sample.Group 1."]
    replica.deliver((item, {"id": 5, "group_id": 2}))
    replica.deliver((item, 6))
    assert replica.waiting() == []
    assert (rows(group), rows(item, "group"), rows(note, "item")) == ([(2,)], [(5, 2)], [(1, 5)])


def test_a_deep_tree_in_random_order_uses_no_attempts(make_models, make_replica):
    [node] = make_models(Node={"parent": to("Node", null=True)})
    seeded = random.Random(1)
    tree = [{"id": n, "parent_id": n // 100 * 100 - seeded.randint(1, 100) if n >= 100 else None} for n in range(800)]
    shuffled = seeded.sample(tree, len(tree))
    replica = make_replica(node, max_attempts=1)
    for start in range(0, 800, 200):
        replica.deliver(*[(node, one) for one in shuffled[start : start + 200]])
    assert list(node.objects.order_by("pk").values()) == tree
    assert (replica.waiting(), Attempt.objects.count()) == ([], 0)


@pytest.mark.postgres
def test_two_workers_share_a_large_backlog(make_models, make_replica, monkeypatch):
    monkeypatch.setattr(drain, "_LARGE_BACKLOG", 10)
    [node] = make_models(Node={"parent": to("Node", null=True)})
    subscription, slots = make_replica(node, receiving_paused=True).subscription, set()
    tree = [{"id": n, "parent_id": n // 2 if n else None} for n in range(300)]
    sent = [Received("sample.node", 0, 300 - one["id"], 0, b"%d" % one["id"], orjson.dumps(one), []) for one in tree]
    inbox.store(subscription, [(message, 0) for message in reversed(sent)])
    step, both = Processor.step, threading.Barrier(2, timeout=30)

    def noted(processor, up_to):
        slots.add(processor.lease.slot)
        if processor.counts.total() == (0 if processor.lease.slot else 1):
            both.wait()  # Or the first could finish before the second has begun.
        return step(processor, up_to)

    monkeypatch.setattr(Processor, "step", noted)
    assert drain.consume(subscription).counts["processed"] == 300
    assert (slots, list(node.objects.order_by("pk").values())) == ({0, 1}, tree)


def test_a_parent_from_another_subscription_ends_the_wait(make_replica):
    products, categories = make_replica(Product), make_replica(Category)
    products.deliver((Product, {"id": 1, "name": "tea", "category_id": 7}))
    assert products.waiting() == ["Waits for sample.Category 7 to arrive."]
    categories.deliver((Category, {"id": 7, "name": "drinks"}))
    products.deliver()
    assert (products.waiting(), rows(Product, "category")) == ([], [(1, 7)])


def test_waiting_messages_leave_the_inbox_room_for_their_parent(make_feed, make_handler, make_topic):
    topic = make_topic(partitions=1)
    feed = make_feed(make_handler("models", topics={topic: {"model": "sample.Product"}}), topic, max_backlog=2)
    feed.send(*[(str(pk), {"id": pk, "name": "tea", "category_id": 7 if pk < 9 else None}) for pk in range(10)])
    feed.consume()
    assert rows(Product) == [(9,)]
    Category.objects.create(id=7)
    feed.consume()
    assert set(feed.statuses()) == {"processed"}


def test_a_parent_that_never_comes_is_named_and_fails_the_health_check(make_models, make_replica, admin_client):
    [node] = make_models(Node={"parent": to("Node")})
    replica = make_replica(node)
    replica.deliver((node, {"id": 3, "parent_id": 2}), (node, {"id": 2, "parent_id": 1}))
    page = admin_client.get(url(replica.subscription, "change")).text
    assert "Waits for sample.Node 1 to arrive." in page
    assert "sample.Node 2" not in page

    def problem():
        return next(check.problem for check in quick_checks(flow_reports()) if check.kind == "age")

    assert problem() == ""
    IncomingMessage.objects.update(created_at=timezone.now() - dt.timedelta(minutes=replica.subscription.max_age + 1))
    assert "wait for other rows" in problem()
    replica.deliver((node, {"id": 1, "parent_id": 1}))
    assert problem() == ""


def test_a_newer_state_replaces_one_that_waits(make_replica):
    replica = make_replica(Product, Category)
    replica.deliver((Product, {"id": 1, "name": "old", "category_id": 7}))
    replica.deliver((Product, {"id": 1, "name": "new", "category_id": None}))
    replica.deliver((Category, {"id": 7, "name": "drinks"}))
    assert (replica.waiting(), rows(Product, "name", "category")) == ([], [(1, "new", None)])


def test_partial_messages_that_wait_together_all_count(make_replica):
    replica, categories = make_replica(Product), make_replica(Category)
    for number, fields in enumerate((b'{"name": "tea", "category_id": 7}', b'{"price": "2.00"}'), 1):
        message = Received("sample.product", 1, number, 0, b"1", fields, [("ce_sequence", b"%d" % number)])
        inbox.store(replica.subscription, [(message, 0)])
        replica.deliver()
    categories.deliver((Category, {"id": 7, "name": "drinks"}))
    replica.deliver()
    assert (replica.waiting(), rows(Product, "name", "category", "price")) == ([], [(1, "tea", 7, 2)])


def test_a_discarded_message_is_not_written_when_its_parent_comes(make_replica):
    replica = make_replica(Product, Category)
    replica.deliver((Product, {"id": 1, "name": "tea", "category_id": 7}))
    discard(IncomingMessage.objects.all(), "operator")
    replica.deliver((Category, {"id": 7, "name": "drinks"}))
    assert not Product.objects.exists()


@pytest.mark.parametrize("value", [{}, {"ID": 5, "Name": "Tea"}, {"id": 5, "Name": "Tea"}, {"title": "Tea"}], ids=str)
def test_names_that_do_not_match_are_a_dead_letter(make_replica, value):
    replica = make_replica(Tag, (Order, {"children": ["lines"]}))
    replica.deliver((Tag, 5, value), (Order, {"id": 1, "number": "A", "lines": [{"Quantity": 1}]}))
    tag, order = IncomingMessage.objects.filter(status="dead").order_by("pk")
    assert f"It has: {', '.join(value) or 'none'}. The model has: id, name." in tag.text
    assert "do not match those of sample.Line" in order.text
    assert (rows(Tag), rows(Order)) == ([], [])


def test_one_line_maps_a_whole_app(make_queue, make_handler, cluster):
    lines = {"shop.*": {"app": "sample", "exclude": ["Tag"]}, "shop.order": {"model": "sample.Order"}}
    feed = make_queue(make_handler("models", topics=lines), cluster=cluster, topic="shop.*", receiving_paused=True)
    sent = {"line": b'{"id": 1, "order_id": 1}', "order": b'{"number": "A"}', "tag": b'{"name": "a"}'}
    inbox.store(feed.subscription, [(Received(f"shop.{t}", 0, 0, 0, b"1", v, []), 0) for t, v in sent.items()])
    feed.consume()
    assert (feed.statuses(), rows(Line, "order__number")) == (["processed", "processed", "dead"], [(1, "A")])


@pytest.mark.parametrize(
    ("line", "cause"), [({"app": "nope"}, 'no app "nope"'), ({"app": "sample", "exclude": ["x"]}, 'no model "x"')]
)
def test_a_wrong_app_is_a_form_error(db, line, cause):
    with pytest.raises(ValidationError, match=cause):
        Handler(name="h", implementation="models", parameters={"topics": {"shop.*": line}}).full_clean()


def test_sequences_stay_ahead_of_replicated_keys(make_replica):
    replica = make_replica((Order, {"children": ["lines"]}), sequences=True)
    taken = max(Order.objects.create(number="local").pk, Order.objects.get().lines.create().pk) + 100
    for pk in (taken, taken - 50):
        replica.deliver((Order, {"id": pk, "number": f"N{pk}", "lines": [{"id": pk}]}))
    order = Order.objects.create(number="next")
    assert (order.pk, order.lines.create().pk) == (taken + 1, taken + 1)


@pytest.mark.postgres
def test_identities_that_are_always_generated_are_written(make_models, make_replica):
    album, track = make_models(Album={"name": models.TextField()}, Track={"album": to("Album", related_name="tracks")})
    for model in (album, track):
        sql(f"ALTER TABLE {model._meta.db_table} ALTER id SET GENERATED ALWAYS")
    replica = make_replica((album, {"children": ["tracks"]}))
    for name in ("inserted", "updated"):
        replica.deliver((album, {"id": 5, "name": name, "tracks": [{"id": 9}]}))
        assert (rows(album, "name"), rows(track, "album")) == ([(5, name)], [(9, 5)])


@pytest.mark.postgres
def test_a_row_moves_between_partitions(make_models, make_replica):
    [visit] = make_models(Visit={"day": models.IntegerField()})
    sql("""DROP TABLE sample_visit;
        CREATE TABLE sample_visit (id bigint, day integer, PRIMARY KEY (id, day)) PARTITION BY LIST (day);
        CREATE TABLE visit_1 PARTITION OF sample_visit FOR VALUES IN (1);
        CREATE TABLE visit_2 PARTITION OF sample_visit FOR VALUES IN (2)""")
    replica = make_replica(visit)
    replica.deliver((visit, {"id": 5, "day": 1}), (visit, {"id": 6, "day": 1}))
    replica.deliver((visit, {"id": 5, "day": 2}), (visit, 6))
    assert (replica.waiting(), rows(visit, "day")) == ([], [(5, 2)])


@pytest.mark.postgres
def test_foreign_keys_that_are_checked_at_once(make_models, make_replica):
    group, item = make_models(Group={}, Item={"group": to("Group", db_constraint=False)})
    sql("ALTER TABLE sample_item ADD FOREIGN KEY (group_id) REFERENCES sample_group ON DELETE CASCADE")
    replica = make_replica(group, item)
    replica.deliver((item, {"id": 5, "group_id": 1}), (group, {"id": 1}))
    replica.deliver((group, 1))
    replica.deliver((item, {"id": 5, "group_id": 2}))
    replica.deliver((group, {"id": 2}))
    assert (replica.waiting(), rows(group), rows(item, "group")) == ([], [(2,)], [(5, 2)])


class BlankAsNull(models.CharField):
    def get_prep_value(self, value):
        return super().get_prep_value(value) or None


def test_a_value_that_is_stored_as_null_is_in_no_rows_way(make_models, make_replica):
    [node] = make_models(
        Node={"path": models.IntegerField(unique=True), "code": BlankAsNull(max_length=5, null=True, unique=True)}
    )
    replica = make_replica(node)
    for first, second in ((1, 2), (2, 1)):
        replica.deliver((node, {"id": 1, "path": first, "code": ""}), (node, {"id": 2, "path": second, "code": ""}))
    assert (replica.waiting(), rows(node, "path")) == ([], [(1, 2), (2, 1)])


def test_a_row_keeps_its_id_and_links_when_its_natural_key_changes(make_models, make_replica):
    item, note = make_models(
        Item={
            "id": models.IntegerField(primary_key=True),
            "code": models.IntegerField(unique=True),
            "notes": models.ManyToManyField("sample.Note", related_name="+"),
        },
        Note={"item": to("Item")},
    )
    replica = make_replica((item, {"match": ["code"]}), note)

    def state(pk, code, *notes):
        return item, code, {"id": pk, "code": code, "notes": notes}

    replica.deliver(state(7, 1, 5), state(8, 2), (note, {"id": 5, "item_id": 7}))
    for message in ((item, 1), state(7, 3, 5), state(7, 2, 5), state(8, 3)):  # Renamed, and then swapped.
        replica.deliver(message)
    assert (replica.waiting(), rows(item, "code", "notes")) == ([], [(7, 2, 5), (8, 3, None)])
    for message in (state(9, 2), (note, {"id": 5, "item_id": 9})):  # Deleted, and made again with another id.
        replica.deliver(message)
    assert (replica.waiting(), rows(item, "code"), rows(note, "item")) == ([], [(8, 3), (9, 2)], [(5, 9)])


def test_rows_swap_values_in_a_table_that_they_cannot_be_taken_out_of(make_models, make_replica):
    unique = [
        models.UniqueConstraint(Lower("name"), name="n"),
        models.UniqueConstraint(fields=["is_main"], condition=models.Q(is_main=True), name="m"),
    ]
    [shop] = make_models(
        Shop={
            "name": models.TextField(),
            "day": models.DateField(unique=True),
            "is_main": models.BooleanField(),
            "Meta": meta(constraints=unique),
        }
    )
    sql("ALTER TABLE sample_shop ADD COLUMN unknown integer")
    replica = make_replica(shop)
    sent = [{"id": n, "name": f"s{n}", "day": dt.date(2020, 1, n), "is_main": n == 2} for n in (1, 2)]
    for name in ("id", "day", "is_main", "name"):
        sent[0][name], sent[1][name] = sent[1][name], sent[0][name]
        for one in sent:
            replica.deliver((shop, one | {"day": str(one["day"])}))
        assert (replica.waiting(), list(shop.objects.order_by("-pk").values())) == ([], sent), name


def test_a_deletion_waits_for_a_local_row_that_protects(make_models, make_replica):
    item, note = make_models(Item={}, Note={"item": to("Item", models.PROTECT)})
    replica = make_replica(item, max_attempts=1)
    replica.deliver((item, {"id": 1}))
    note.objects.create(item_id=1)
    replica.deliver((item, 1))
    assert replica.waiting() == ["Waits for sample.Note to stop pointing at sample.Item 1."]
    note.objects.all().delete()
    replica.subscription.messages.update(due_at=None, blocked=False)
    replica.deliver()
    assert (replica.waiting(), rows(item)) == ([], [])


def test_a_protecting_row_that_goes_with_a_child_holds_nothing_up(make_models, make_replica):
    item, part, note = make_models(
        Item={},
        Part={"item": to("Item", related_name="parts")},
        Note={"item": to("Item", models.PROTECT), "part": to("Part")},
    )
    replica = make_replica((item, {"children": ["parts"]}))
    replica.deliver((item, {"id": 1, "parts": [{"id": 2}]}))
    note.objects.create(item_id=1, part_id=2)
    replica.deliver((item, 1))
    assert (replica.waiting(), rows(item), rows(part), rows(note)) == ([], [], [], [])


def test_what_can_never_be_written_is_dead_at_once_and_null_stays_null(make_models, make_replica):
    [item] = make_models(
        Item={
            "count": models.PositiveIntegerField(),
            "file": models.FileField(null=True),
            "tags": models.ManyToManyField(Tag, related_name="+"),
            "Meta": meta(constraints=[models.CheckConstraint(condition=models.Q(count__lt=5), name="few")]),
        }
    )
    replica = make_replica(item)
    values = [{"count": -1}, {"count": None}, {"count": 7}, {"tags": [2**70]}, {"file": None}, {"file": ""}]
    replica.deliver(*[(item, {"id": pk, "count": 1} | one) for pk, one in enumerate(values)])
    statuses = replica.subscription.messages.order_by("pk").values_list("status", flat=True)
    assert (list(statuses), rows(item, "file")) == (["dead"] * 4 + ["processed"] * 2, [(4, None), (5, "")])


def test_a_message_that_waited_and_was_written_is_not_reported_as_to_be_retried(make_replica):
    subscription = make_replica(Product, Category, receiving_paused=True).subscription
    product = Received("sample.product", 0, 0, 0, b"1", b'{"id": 1, "name": "tea", "category_id": 7}', [])
    category = Received("sample.category", 0, 0, 0, b"7", b'{"id": 7, "name": "drinks"}', [])
    inbox.store(subscription, [(product, 0), (category, 0)])
    assert +consume(subscription).counts == {"processed": 2}
