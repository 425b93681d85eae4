"""The order of sources, and what a bus's form refuses."""

import pytest
from django.db import connection

from exchange.models import Bus, Source
from exchange.outgoing import backfill
from tests.admin.pages import bus_form, press, text, url
from tests.edits.conftest import stored_form
from tests.sample.models import Category, Line, Order, Product
from tests.support.buses import sql


def test_empty_orders_follow_the_foreign_keys(admin_client, idle_cluster):
    assert admin_client.get(url(Bus, "add")).context["inline_admin_formsets"][0].formset[0]["order"].value() is None
    sources = [{"model": f"sample.{name}", "order": ""} for name in ("Product", "Tag", "Category", "Order")]

    admin_client.post(url(Bus, "add"), bus_form(idle_cluster, *sources, topic="shop.*"))

    orders = dict(Source.objects.values_list("model", "order"))
    assert orders == {"sample.Product": 2, "sample.Tag": 1, "sample.Category": 1, "sample.Order": 1}


def test_a_child_before_its_parent_is_questioned(admin_client, idle_cluster):
    data = bus_form(idle_cluster, {"model": "sample.Line"}, {"model": "sample.Order", "order": 2}, topic="shop.*")

    assert "sample.Line is sent before sample.Order" in (page := text(admin_client.post(url(Bus, "add"), data)))
    assert "Give it the order 3." in page


def test_within_one_order_parents_go_first(make_bus, make_topic, topic, monkeypatch):
    for name in ("category", "product"):
        make_topic(f"{topic}.{name}", partitions=1)
    rig = make_bus((Product, {"order": 1}), (Category, {"order": 1}), topic=f"{topic}.*")
    Product.objects.create(name="tea", price=1, category=Category.objects.create(name="drinks"))
    rig.export()
    monkeypatch.setattr(backfill, "ROWS_PER_RUN", 1)
    backfill.start_backfill(rig.bus, "test")
    while backfill.unfinished(rig.bus.pk).exists():
        rig.export()

    assert [message.model for message in rig.bus.messages.order_by("pk")] == ["sample.Category", "sample.Product"] * 2


@pytest.mark.parametrize(
    ("source", "fields", "error"),
    [
        ({"exclude": "id, name"}, {}, "leaves no field of sample.Category"),
        ({"fields": "name", "exclude": "name"}, {}, "leaves no field of sample.Category"),
        ({}, {"topic": "t" * 242 + "*"}, "would have 250 characters"),
        ({}, {"topic": "t" * 249 + "*"}, "A topic name has"),
        ({}, {"schedule_cron": "0 0 1 1 * 0 2070"}, "cannot name a year"),
    ],
)
def test_what_could_never_work_is_refused(admin_client, idle_cluster, source, fields, error):
    data = bus_form(idle_cluster, {"model": "sample.Category"} | source, **fields)

    assert error in text(admin_client.post(url(Bus, "add"), data))
    assert not Bus.objects.exists()


def test_a_stale_form_says_why(admin_client, make_bus):
    bus = make_bus(Order, topic="shop.*").bus
    adding, keeping = stored_form(bus, {"model": "sample.Line"}), stored_form(bus)
    bus.sources.create(model=Line._meta.label)
    assert "Someone has added this model" in text(admin_client.post(url(bus, "change"), adding))
    assert "would share a topic" in text(admin_client.post(url(bus, "change"), keeping | {"topic": "one"}))
    bus.sources.all().delete()

    page = text(admin_client.post(url(bus, "change"), keeping))

    assert "Someone has deleted a source" in page
    assert "required" not in page


def test_a_backfill_names_the_source_that_a_deploy_has_broken(admin_client, make_bus):
    bus = make_bus(Category, topic="categories").bus
    Source.objects.update(fields=["gone"])

    assert "Correct the source sample.Category" in press(admin_client, bus, "backfill")


@pytest.fixture
def stranger(transactional_db):
    """`stranger()` switches to a role that has every privilege on the tables, but does not own them."""
    role = f"{connection.settings_dict['NAME']}_stranger"
    sql(f'CREATE ROLE "{role}"')
    for objects in ("SCHEMA public", "ALL TABLES IN SCHEMA public", "ALL SEQUENCES IN SCHEMA public"):
        sql(f'GRANT ALL ON {objects} TO "{role}"')
    yield lambda: sql(f'SET ROLE "{role}"')
    sql(f'RESET ROLE; DROP OWNED BY "{role}" CASCADE; DROP ROLE "{role}"')


@pytest.mark.postgres
def test_a_role_that_does_not_own_the_table_is_told_so(admin_client, make_bus, stranger):
    bus = make_bus(Category, topic="categories").bus
    stranger()

    adding = admin_client.post(url(Bus, "add"), bus_form(bus.cluster, {"model": "sample.Tag"}))

    assert "Make it the table's owner" in text(adding)
    assert "Make it the table's owner" in press(admin_client, bus, "delete", post="yes")
    assert list(Bus.objects.all()) == [bus]
