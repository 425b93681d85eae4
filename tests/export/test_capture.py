"""Which writes are captured, and registering changes by hand."""

import datetime as dt
import sqlite3
import uuid
from contextlib import closing
from decimal import Decimal

import pytest
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import connection, transaction

from exchange import db
from exchange.api import ExchangeError, register_changes, without_capture
from exchange.models import Registration
from tests.sample import models as sample
from tests.sample.models import Category, Order, Product
from tests.support.buses import sql


def names(rig):
    return {key: value["name"] for key, value in rig.state().items()}


def test_every_kind_of_write_is_exported(make_bus):
    rig = make_bus(Product)
    category = Category.objects.create(name="doomed")
    Product(pk=1, name="saved").save()
    Product.objects.bulk_create([Product(pk=pk, name="bulk") for pk in (2, 3, 4)])
    Product.objects.create(pk=5, name="child", category=category)
    sql("INSERT INTO sample_product (id, name, price) VALUES (6, 'raw', 0)")
    rig.export()
    assert names(rig) == {"1": "saved", "2": "bulk", "3": "bulk", "4": "bulk", "5": "child", "6": "raw"}

    Product.objects.filter(pk=2).update(name="updated")
    Product.objects.filter(pk=3).delete()
    sql("UPDATE sample_product SET id = 40 WHERE id = 4")
    category.delete()
    rig.export()
    assert names(rig) == {"1": "saved", "2": "updated", "40": "bulk", "6": "raw"}
    assert rig.waiting() == 0


def test_a_rolled_back_change_is_never_exported(make_bus):
    rig = make_bus(Product)
    with transaction.atomic():
        Product.objects.create(name="undone")
        transaction.set_rollback(True)
    rig.export()
    assert rig.messages() == []


def test_many_changes_give_one_message(make_bus):
    rig = make_bus((Product, {"batch_size": 1}))
    product = Product.objects.create(name="0")
    for number in range(5):
        Product.objects.update(name=str(number))
    rig.export()
    assert [(key, value["name"]) for key, value in rig.messages()] == [(str(product.pk), "4")]


def test_a_client_that_knows_nothing_of_django_is_captured(make_bus):
    rig = make_bus(Category)
    insert = "INSERT INTO sample_category (id, name) VALUES (1, 'foreign')"
    if connection.vendor == "sqlite":
        with closing(sqlite3.connect(connection.settings_dict["NAME"])) as client, client:
            client.execute(insert)
    else:
        with connection.Database.connect(**connection.get_connection_params()) as client:
            client.execute(insert)
    rig.export()
    assert names(rig) == {"1": "foreign"}


@pytest.mark.parametrize(
    ("model", "pk", "text"),
    [
        (sample.TextKeyed, 'it\'s \\ "ключ", 100%', 'it\'s \\ "ключ", 100%'),
        (sample.TextKeyed, "", ""),
        (sample.UuidKeyed, uuid.UUID(int=255), "00000000-0000-0000-0000-0000000000ff"),
        (sample.DateKeyed, dt.date(2024, 2, 3), "2024-02-03"),
        (sample.MomentKeyed, dt.datetime(2024, 2, 3, 4, 5, 6, 700, dt.UTC), "2024-02-03T04:05:06.000700Z"),
        (sample.TimeKeyed, dt.time(4, 5), "04:05:00.000000"),
        (sample.DurationKeyed, -dt.timedelta(days=2, microseconds=5), "-P2DT00H00M00.000005S"),
        (sample.DecimalKeyed, Decimal("1.1"), "1.10"),
        (sample.FloatKeyed, 0.1 + 0.2, "0.30000000000000004"),
        (sample.BytesKeyed, b"\0\xff", "AP8="),
        (sample.BoolKeyed, False, "false"),
        (sample.AddressKeyed, "10.0.0.1", "10.0.0.1"),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_any_primary_key_has_one_text(make_bus, model, pk, text):
    rig = make_bus((model, {"batch_size": 1}))
    row = model.objects.create(pk=pk, note="here")
    register_changes(rig.bus.name, row)
    register_changes(rig.bus.name, model.objects.all())
    rig.export()
    model.objects.all().delete()
    rig.export()
    assert [(r.key.decode(), r.value is None) for r in rig.records()] == [(text, False), (text, True)]


@pytest.mark.postgres
def test_capture_asks_nothing_of_the_writer(make_bus, other_connection):
    rig = make_bus(sample.MomentKeyed)
    role, writer = f"writer_{uuid.uuid4().hex}", other_connection()
    sql(f"CREATE ROLE {role}; GRANT INSERT ON sample_momentkeyed TO {role}")
    try:
        sql(
            f"SET session_replication_role = replica; SET ROLE {role}; SET search_path = ''; "
            "SET DateStyle = 'SQL, DMY'; SET TimeZone = 'Asia/Kathmandu'; "
            "INSERT INTO public.sample_momentkeyed VALUES ('2024-02-03 04:05:06Z', 'here')",
            on=writer,
        )
    finally:
        writer.close()
        sql(f"DROP OWNED BY {role}; DROP ROLE {role}")
    rig.export()
    assert list(rig.state()) == ["2024-02-03T04:05:06.000000Z"]


@pytest.mark.postgres
def test_capture_leaves_the_writers_lastval_alone(make_bus):
    make_bus(Category)
    sql("SELECT setval('sample_category_id_seq', 7000)")
    sql("INSERT INTO sample_category (name) VALUES ('new')")
    assert sql("SELECT lastval()") == [(7001,)]


@pytest.mark.postgres
@pytest.mark.parametrize("sizes", [(1, 20_000), (20_000, 1)], ids=["small first", "bulk first"])
def test_one_light_plan_serves_writes_of_any_size(make_bus, other_connection, sizes):
    Category.objects.bulk_create(Category(pk=pk) for pk in range(20_000))
    make_bus(Category)
    writer, notices = other_connection(), []
    sql("SET debug_print_plan = on; SET client_min_messages = log; SET jit_above_cost = 0", on=writer)
    writer.connection.add_notice_handler(lambda notice: notices.append(notice.message_detail or ""))
    for size in (sizes[0],) * 6 + (sizes[1], 1, 1):
        sql(f"UPDATE sample_category SET name = 'new' WHERE id < {size}", on=writer)
    plans = [notice for notice in notices if "NAMEDTUPLESTORESCAN" in notice]
    assert len(plans) == 2  # There is one plan for each statement of the trigger, however many writes there are.
    assert all(":jitFlags 0" in plan for plan in plans)


def test_register_changes_takes_an_object_a_list_or_a_queryset(make_bus):
    products = Product.objects.bulk_create([Product(pk=pk, name="old") for pk in range(1, 6)])
    rig = make_bus(Product, name="catalog")
    assert register_changes("catalog", products[0]) == 1
    assert register_changes("catalog", products[1:3]) == 2
    assert register_changes("catalog", Product.objects.filter(pk=4)) == 1
    rig.export()
    assert set(rig.state()) == {"1", "2", "3", "4"}


def test_register_changes_names_what_is_wrong(make_bus):
    rig = make_bus(Product, name="catalog")
    with pytest.raises(ExchangeError, match=r'no bus named "catalogue".*catalog'):
        register_changes("catalogue", [])
    with pytest.raises(ExchangeError, match=r"does not watch sample\.Order"):
        register_changes("catalog", [Product(pk=1), Order(pk=1)])
    with pytest.raises(ValueError, match="Save it first"):
        register_changes("catalog", Product())
    with pytest.raises(TypeError, match="not int"):
        register_changes("catalog", [1])
    assert rig.waiting() == 0


def test_without_capture_mutes_the_named_bus_for_its_block_only(make_bus):
    first, second = make_bus(Category, name="first"), make_bus(Category, name="second")
    with transaction.atomic():
        with without_capture("first"):
            with without_capture():
                Category.objects.create(name="nowhere")
            Category.objects.create(name="second only")
        Category.objects.create(name="both")
        with pytest.raises(ZeroDivisionError), without_capture():
            Category.objects.create(name=1 / 0)
        Category.objects.create(name="both again")
    first.export()
    second.export()
    assert sorted(names(first).values()) == ["both", "both again"]
    assert sorted(names(second).values()) == ["both", "both again", "second only"]


@pytest.mark.postgres
def test_without_capture_does_not_mute_other_connections(make_bus, other_connection):
    rig = make_bus(Category)
    with without_capture():
        sql("INSERT INTO sample_category (name) VALUES ('other')", on=other_connection())
    assert rig.waiting() == 1


def test_capture_goes_on_while_the_bus_is_off(make_bus):
    rig = make_bus(Category, enabled=False, paused=True)
    Category.objects.create(name="kept")
    assert rig.waiting() == 1


def test_deleting_a_bus_removes_its_triggers_and_rows(make_bus):
    rig = make_bus(Product)
    Product.objects.create(name="before")
    rig.bus.delete()
    Product.objects.create(name="after")
    assert db.triggers().installed() == set()
    assert not Registration.objects.exists()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"model": "sample.Nothing"}, "no model"),
        ({"model": "Product"}, "app.Model"),
        ({"model": "exchange.Registration"}, "own tables"),
        ({"model": Session._meta.label}, "login sessions"),
        ({"model": "sample.Product", "fields": ["nmae"]}, 'no "nmae".*name'),
        ({"model": "sample.Product", "exclude": ["category.name"]}, 'no "category.name"'),
        ({"model": "sample.Product", "children": ["category"]}, '"category" leads to one object'),
        ({"model": "sample.Product", "related": ["name"]}, 'no "name"'),
        ({"model": "sample.Product", "fields": "name"}, "list of names"),
        ({"model": "sample.Stock", "key_fields": ["shelf"]}, "allows NULL"),
        ({"model": "sample.Restaurant", "key_fields": ["name"]}, "parent"),
    ],
)
def test_a_source_that_cannot_work_is_refused(make_bus, source, message):
    bus = make_bus().bus
    with pytest.raises(ValidationError, match=message):
        bus.sources.create(**source)
    assert not bus.sources.exists()


def test_a_setting_narrows_the_models(make_bus, settings):
    settings.EXCHANGE = {"ALLOWED_MODELS": ["sample.Prod*"]}
    make_bus(Product)
    with pytest.raises(ValidationError, match="ALLOWED_MODELS"):
        make_bus(Order)
    with pytest.raises(ValidationError, match="ALLOWED_MODELS"):
        make_bus((Product, {"related": ["category"]}))


def test_a_model_of_another_database_is_refused(make_bus, settings):
    class Router:
        def db_for_write(self, model, **hints):
            return "archive" if model is Order else None

    settings.DATABASE_ROUTERS = [Router()]
    with pytest.raises(ValidationError, match='routed to the database "archive"'):
        make_bus(Order)
