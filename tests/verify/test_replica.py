"""A subscription of the `models` handler against its topics."""

import pytest
from confluent_kafka import TopicPartition

from exchange.incoming import decisions
from exchange.incoming.drain import consume
from exchange.models import IncomingMessage, Subscription, Verification
from exchange.verify.replica import cases
from exchange.verify.tasks import perform_verification
from tests.admin.conftest import staff  # noqa: F401
from tests.admin.pages import text, url
from tests.sample import models as sample
from tests.sample.models import Article, Category, Line, Order, Product, Stock, Tag
from tests.support.buses import sql
from tests.support.waiting import wait_until
from tests.verify.replicas import tags
from tests.verify.test_command import command

pytestmark = pytest.mark.usefixtures("small_steps")

Kind = Verification.Kind


def test_each_kind_of_difference_is_found_and_repaired(make_replica, make_bus):
    orders, stocks = (Order, {"children": ["lines"], "exclude": ["lines.position"]}), (Stock, {"match": ["warehouse"]})
    articles = (Article, {"match": ["sku"], "exclude": ["hidden"]})
    echo = make_bus(Tag, Product)
    replica = make_replica(Tag, Product, orders, stocks, articles, idempotent=True)
    replica.subscription.muted_buses.add(echo.bus)
    for pk in (1, 2, 3, 4):
        replica.tag(pk, "first", 1)
        replica.tag(pk, None if pk == 4 else "last", 2)
        lines = [{"id": 10 * pk + n, "order_id": pk, "position": -n, "quantity": n} for n in (2, 1)]
        replica.send(Order, pk, {"id": pk, "number": str(pk), "lines": lines})
        replica.send(Product, pk, {"id": pk, "name": "Tea", "price": 1.5, "tags": [2, 1], "unknown": 1})
        replica.send(Stock, f"w{pk}", [{"id": 10 * pk + n, "warehouse": f"w{pk}", "quantity": n} for n in (2, 1)])
        replica.send(Article, f"s{pk}", {"id": 100 + pk, "sku": f"s{pk}", "password": "sent", "hidden": False})
    replica.consume()
    # The handler writes none of these columns, so changing them makes no difference.
    Product.objects.update(category=Category.objects.create())
    Line.objects.update(position=7)
    Article._base_manager.update(hidden=True, title="local")
    assert replica.check("matched") == {}
    assert (replica.record.objects_read, replica.record.messages_read) == (19, 24)

    Tag.objects.filter(pk=3).delete()
    Tag.objects.create(pk=4)
    Product.objects.filter(pk=1).update(name="Coffee", price=2)
    Product.objects.get(pk=2).tags.remove(1)
    Line.objects.filter(pk=11).update(quantity=9)
    Line.objects.filter(pk=21).delete()
    Line.objects.create(pk=99, order_id=3)
    Stock.objects.filter(pk=11).update(quantity=9)
    Stock.objects.create(pk=99, warehouse="w2")
    Article._base_manager.filter(sku="s1").update(password="changed")
    found = {
        "missing": ["Tag 3"],
        "orphaned": ["Tag 4"],
        "stale": [
            *("Article s1 password", "Order 1 lines", "Order 2 lines", "Order 3 lines"),
            *(
                "Product 1 name, price",
                "Product 2 tags",
                f"Stock w1 {cases.OTHER_ROWS}",
                f"Stock w2 {cases.OTHER_ROWS}",
            ),
        ],
    }
    assert replica.check("different") == found
    registered = echo.waiting()

    assert replica.check("repaired", repair=True) == found

    assert tags() == {1: "last", 2: "last", 3: "last"}
    assert echo.waiting() == registered
    assert replica.check("matched") == {}


def test_values_compare_by_what_they_mean(make_replica):
    replica = make_replica(sample.Everything)
    same = {"amount": 1.5, "ratio": 2, "moment": "2020-01-01T03:00:00+03:00", "time": "01:02", "colour": "1/2"}
    same |= {
        "uuid": "A" * 32,
        "blob": "AP8=",
        "duration": "P1D",
        "document": {"b": 1.0, "a": 1},
        "small": 1,
        "doubled": 7,
    }
    for pk in (1, 2):
        replica.send(sample.Everything, pk, {"id": pk, **same})
    replica.consume()
    assert replica.check("matched") == {}

    sample.Everything.objects.filter(pk=1).update(document={"b": 1.0, "a": True}, amount="1.50000001")
    assert replica.check("different") == {"stale": ["Everything 1 amount, document"]}


@pytest.mark.postgres
def test_what_export_sends_of_values_that_python_cannot_hold_is_compared(make_replica, make_bus):
    replica = make_replica(sample.Everything)
    rig = make_bus(sample.Everything, topic=f"{replica.subscription.topic[:-1]}everything")
    sql(
        "INSERT INTO sample_everything (id, day, moment, time, duration, amount, ratio, document) VALUES "
        "(1, 'infinity', '-infinity', '24:00', '1 month', 'NaN', 'NaN', 'null'), "
        "(2, '0044-03-15 BC', '0044-03-15 12:00Z BC', NULL, NULL, NULL, '-Infinity', NULL), "
        "(3, '12020-01-01', '12020-01-01Z', NULL, NULL, NULL, '-0', '[1e400, null]')"
    )
    sql("UPDATE sample_everything SET file = ''")
    rig.export()
    rig.bus.delete()
    sent = sql("SELECT t::text FROM sample_everything AS t ORDER BY id")
    sql("DELETE FROM sample_everything")
    replica.consume()
    assert replica.check("matched") == {}

    sql("UPDATE sample_everything SET day = '-infinity', time = '00:00', amount = 0, document = NULL WHERE id = 1")
    sql("UPDATE sample_everything SET day = '0044-03-15', ratio = 'NaN', document = 'null' WHERE id = 2")
    sql("UPDATE sample_everything SET moment = 'infinity', document = '[1e401, null]' WHERE id = 3")
    assert replica.check("repaired", repair=True) == {
        "stale": [
            "Everything 1 amount, day, time, document",
            "Everything 2 ratio, day, document",
            "Everything 3 moment, document",
        ]
    }
    assert sql("SELECT t::text FROM sample_everything AS t ORDER BY id") == sent


@pytest.mark.once
def test_the_last_message_is_the_one_that_the_inbox_takes(make_replica):
    replica = make_replica(Tag)
    replica.tag(1, "new", 10)
    replica.tag(1, "late", 9)
    for name in ("resent", "new", "resent"):
        replica.tag(2, name, ce_source="source", ce_id=name)
    replica.tag(3, "old")
    replica.send(Tag, "03", {"id": 3, "name": "new"})
    replica.consume()

    assert tags() == {1: "new", 2: "new", 3: "new"}
    assert replica.check("matched") == {}

    # As when compaction has kept only the late message.
    replica.subscription.messages.all().delete()
    sql("UPDATE exchange_version SET sequence = %s", ["11".zfill(20)])
    Tag.objects.filter(pk=1).update(name="newest")
    assert replica.check("incomplete", repair=True) == {"unchecked": [f"Tag 1 {cases.OVERTAKEN}"]}
    assert tags()[1] == "newest"


def test_messages_in_flight_dead_letters_and_decisions(make_replica):
    replica = make_replica(Tag)
    for pk in (1, 2, 3):
        replica.tag(pk, "good")
        replica.send(Tag, pk, b"{secret")
    replica.tag(5, "old")
    replica.send(Tag, "five", None)
    assert f"Tag 5 {cases.UNRECEIVED}" in replica.check("incomplete", repair=True)["behind"]
    Subscription.objects.update(processing_paused=True)
    consume(Subscription.objects.get())
    Subscription.objects.update(processing_paused=False)
    assert f"Tag 5 {cases.UNPROCESSED}" in replica.check("incomplete", repair=True)["behind"]
    replica.consume()

    dead = [f"{name} {cases.DEAD}" for name in ("Tag 1", "Tag 2", "Tag 3", "five")]
    assert replica.check("incomplete", repair=True) == {"unchecked": dead}

    first, second, third, keyless = replica.subscription.messages.filter(status="dead").order_by("pk")
    decisions.correct(first, b'{"id": 1, "name": "corrected"}', "admin")
    decisions.discard(IncomingMessage.objects.filter(pk=second.pk), "admin")
    decisions.correct(keyless, None, "admin", key=b"5")
    replica.consume()
    replica.subscription.messages.all().delete()  # As retention does.
    Tag.objects.update(name="by hand")

    assert replica.check("incomplete", repair=True) == {
        "stale": ["Tag 1 name"],
        "discarded": ["Tag 2"],
        "unchecked": [f"Tag {third.key} {cases.UNREADABLE}"],
    }
    assert tags() == {1: "corrected", 2: "by hand", 3: "by hand"}
    replica.tag(3, "good")
    replica.consume()
    assert replica.check("incomplete") == {"discarded": ["Tag 2"]}


@pytest.mark.once
def test_a_repaired_parent_lets_its_blocked_child_in(make_replica):
    replica = make_replica(Category, (Product, {"exclude": ["tags"]}))
    replica.send(Category, 1, {"id": 1, "name": "Tea"})
    replica.consume()
    Category.objects.all().delete()
    replica.send(Product, 1, {"id": 1, "name": "Assam", "category_id": 1})
    replica.consume()
    assert replica.check("different") == {"missing": ["Category 1"], "behind": [f"Product 1 {cases.BLOCKED}"]}

    assert replica.check("repaired", repair=True) == {"missing": ["Category 1"]}
    assert Product.objects.get().category.name == "Tea"


@pytest.mark.once
def test_a_row_is_compared_with_the_topic_that_writes_it(make_replica, make_handler):
    """A row's own topic wins over a list that embeds the row, even if another subscription reads that topic."""
    replica = make_replica(
        (Order, {"children": ["lines"]}), sample.Place, (sample.Restaurant, {"exclude": ["review_set"]})
    )
    handler = make_handler("models", topics={"lines": {"model": "sample.Line"}})
    Subscription.objects.create(name="lines", cluster=replica.subscription.cluster, topic="lines", handler=handler)
    replica.send(Order, 1, {"id": 1, "number": "1", "lines": [{"id": 1, "quantity": 1}]})
    replica.send(sample.Place, 1, {"id": 1, "name": "new"})
    replica.send(sample.Restaurant, 1, {"id": 1, "place_ptr_id": 1, "name": "old", "cuisine": "Thai"})
    replica.consume()
    assert replica.check("matched") == {}

    sample.Restaurant.objects.update(name="old", cuisine="Greek")
    assert replica.check("repaired", repair=True) == {"stale": ["Place 1 name", "Restaurant 1 cuisine"]}


@pytest.mark.kafka
@pytest.mark.once
def test_no_row_is_deleted_because_its_topic_has_lost_messages(make_replica, make_topic, kafka_admin):
    replica = make_replica(Tag, Category, Order, Stock, Article)
    prefix = replica.subscription.topic[:-1]
    for model in (Tag, Category, Order, Stock, Article):
        for pk in (1, 2):
            replica.send(model, pk, {"id": pk, "number": str(pk), "sku": str(pk)})
    replica.consume()
    (deletion,) = kafka_admin.delete_records([TopicPartition(f"{prefix}tag", 0, 1)]).values()
    deletion.result(30)
    for deletion in kafka_admin.delete_topics([prefix + n for n in ("category", "order", "stock", "article")]).values():
        deletion.result(30)
    wait_until(lambda: sum(name.startswith(prefix) for name in kafka_admin.list_topics(timeout=30).topics) == 1)
    for name in ("order", "stock", "article"):
        make_topic(prefix + name, 1)
    # Of the recreated topics, one is empty, one is shorter than before, and one has other messages at the old offsets.
    replica.subscription.messages.filter(topic=f"{prefix}order").delete()
    replica.subscription.messages.filter(topic=f"{prefix}stock", offset=0).delete()
    for model in (Stock, Article, Article):
        replica.send(model, 2, {"id": 2})

    assert replica.check("incomplete", repair=True, unnamed=Kind.ORPHANED) == {
        "expired": ["Article 1", "Order 1", "Order 2", "Stock 1", "Tag 1"],
        "unnamed": [f"Category {pk} {cases.NO_TOPIC}" for pk in (1, 2)],
    }
    assert [model._base_manager.count() for model in (Tag, Category, Order, Stock, Article)] == [2] * 5
    Subscription.objects.update(topic=f"{prefix}category")
    replica.check("failed", repair=True, unnamed=Kind.ORPHANED)
    assert "Cannot read the topic" in replica.record.error
    assert Category.objects.count() == 2


@pytest.mark.once
def test_no_row_is_deleted_that_another_message_may_be_about(make_replica, make_handler):
    replica = make_replica(Tag, Category)
    handler = make_handler("models", topics={"more": {"model": "sample.Tag"}})
    Subscription.objects.create(name="more", cluster=replica.subscription.cluster, topic="more", handler=handler)
    replica.tag(1, "sent")
    replica.send(Category, "two", b"{")
    replica.consume()
    decisions.discard(IncomingMessage.objects.filter(status="dead"), "admin")
    rows = Tag.objects.create(pk=2), Category.objects.create(pk=2)

    assert replica.check("incomplete", repair=True, unnamed=Kind.ORPHANED) == {
        "unnamed": [f"{name} 2 {cases.UNCERTAIN}" for name in ("Category", "Tag")]
    }
    assert all(type(row).objects.filter(pk=2).exists() for row in rows)


@pytest.mark.once
def test_the_command_and_rows_without_a_message(make_replica, make_bus, make_handler):
    replica = make_replica(Tag)
    replica.tag(1, "sent")
    replica.consume()
    Tag.objects.all().delete()
    Tag.objects.create(pk=2, name="local")

    code, output = command("copy")
    assert (code, '"copy": 1 missing, 0 stale, 0 orphaned' in output) == (1, True)
    code, output = command("copy", "--repair")
    assert (code, "add --unnamed keep" in output) == (2, True)
    assert command("copy", "--repair", "--unnamed", "keep")[0] == 0
    assert command("copy", "--unnamed", "delete")[0] == 1
    assert tags() == {1: "sent", 2: "local"}
    assert command("copy", "--unnamed", "delete", "--repair")[0] == 0
    assert tags() == {1: "sent"}

    make_bus(Tag, name="copy")
    assert command("copy")[0] == 1
    assert command("copy", "--subscription")[0] == 0
    assert command("copy", "--unnamed", "keep")[0] == 2
    Subscription.objects.create(name="queue", handler=replica.subscription.handler)
    assert "cannot be verified" in command("queue")[1]
    Subscription.objects.update(processing_paused=True)
    assert "is paused" in command("copy", "--subscription", "--repair")[1]


@pytest.mark.once
def test_the_buttons_and_the_report(make_replica, staff):  # noqa: F811
    replica = make_replica(Tag)
    replica.tag(1, "secret")
    replica.send(Tag, "<b>", {"id": "secret"})
    replica.consume()
    Tag.objects.update(name="private")
    subscription, operator, viewer = replica.subscription, staff("import_subscription"), staff("export_bus")

    assert "Verify and repair" in text(operator.get(url(subscription, "change")))
    assert "Verify and repair" not in text(viewer.get(url(subscription, "change")))
    assert viewer.post(url(subscription, "repair")).status_code == 403
    operator.post(url(subscription, "repair"))
    record = subscription.verifications.get()
    perform_verification(record.pk)

    assert tags() == {1: "secret"}
    assert "Repaired: 1 of 1" in text(viewer.get(url(subscription, "verification")))
    assert "1 verification" in text(viewer.get(url(Verification), {"q": "copy"}))
    page = viewer.get(url(record, "change")).content.decode()
    assert "&lt;b&gt;" in page
    assert not any(word in page for word in ("secret", "private"))
    subscription.delete()
    assert not Verification.objects.exists()
