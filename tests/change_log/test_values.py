"""A logged row has the wire form of state, and outlives a migration of its table."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import pytest
from django.contrib.postgres import fields as postgres
from django.db import connection, models

from exchange.capture import triggers
from exchange.formats import json_nulls
from exchange.models import LoggedChange
from exchange.testing import run_export
from tests.change_log.logs import stored
from tests.formats.samples import ODD_SESSION, each_kind
from tests.formats.test_values import exactly
from tests.sample.models import Colour, Everything, PostgresTypes
from tests.support.buses import sql


def afters(rig):
    return [json.loads(message.raw_value)["after"] for message in run_export(rig.bus.name)]


@pytest.mark.postgres
@each_kind
def test_each_type_alone_in_an_array_and_amid_a_migration(make_log, make_model, kind):
    literals, wires = map(list, zip(*kind.samples(), (None, None), strict=True))
    columns = f"id int PRIMARY KEY, value {kind.column}, items {kind.column}[]"
    holder = make_model("Holder", columns, value=kind.field(null=True), items=postgres.ArrayField(kind.field()))
    alone, whole = make_log((holder, {"exclude": ["items"]})), make_log(holder)
    sql(ODD_SESSION)
    for number, literal in enumerate(literals):
        sql("INSERT INTO holder (id, value) VALUES (%s, %s)", [number, literal])
        if number % 8 == 0:  # So that some batches have only rows that are ready.
            assert exactly([row["value"] for row in afters(alone)][-1]) == exactly(wires[number])
    sql(f"INSERT INTO holder (id, items) VALUES (-1, %s::text[]::{kind.column}[])", [literals])
    *single, listed = afters(whole)
    assert exactly([row["value"] for row in single]) == exactly(listed["items"]) == exactly(wires)

    sql("ALTER TABLE holder ADD COLUMN added int; UPDATE holder SET added = 1 WHERE id = -1")
    assert afters(whole) == [listed]


def test_as_in_state(make_log, make_bus):
    log, state = make_log(Everything), make_bus(Everything)
    Everything.objects.create(pk=1)
    Everything.objects.create(
        pk=2,
        big=2**63 - 1,
        small=3,
        flag=True,
        text='"é"\n\x1f😀',
        amount=Decimal("0.10"),
        ratio=0.1 + 0.2,
        day=dt.date(2025, 3, 1),
        moment=dt.datetime(2025, 3, 1, 12, 0, 0, 5, tzinfo=dt.UTC),
        time=dt.time(1, 2),
        duration=dt.timedelta(days=-1, microseconds=1),
        uuid=uuid.uuid4(),
        blob=b"\0\xff",
        file="a/b.txt",
        address="::1",
        document={"a": [1.5, None, "x"], "blob": "00"},
        colour=Colour(1, 2),
    )
    Everything.objects.create(pk=3, document=models.Value(None, models.JSONField()))
    logged = run_export(log.bus.name)
    assert exactly([one.value["after"] for one in logged]) == exactly([one.value for one in run_export(state.bus.name)])
    assert [one.headers.get(json_nulls.HEADER) for one in logged] == [None, None, '[["after","document"]]']


@pytest.mark.postgres
def test_ranges_and_hstore_as_in_state(make_log, make_bus, transactional_db):
    sql("CREATE EXTENSION IF NOT EXISTS hstore")
    connection.close()
    with connection.schema_editor() as editor:
        editor.create_model(PostgresTypes)
    try:
        log, state = make_log(PostgresTypes), make_bus(PostgresTypes)
        sql(
            "INSERT INTO sample_postgrestypes VALUES "
            "(1, '{{1.50,NULL}}', 'a=>1,b=>NULL', '[1,5]', 'empty', '[2025-03-01,)', "
            "'[2025-03-01 12:00+03,infinity)', 'a b')"
        )
        expected = run_export(state.bus.name)[0].value
        assert afters(log) == [expected | {"labels": {"a": "1", "b": None}}]
    finally:
        triggers.remove_all()
        sql("DROP TABLE sample_postgrestypes")


def redefine(model, name, field):
    """As a deploy would: the code now has this field in place of that one."""
    model._meta.local_fields = [one for one in model._meta.local_fields if one.name != name]
    if field:
        model.add_to_class(*field)
    model._meta._expire_cache()


@pytest.fixture
def thing(make_model):
    fields = {"name": models.TextField(), "card": models.TextField(), "pin": models.TextField()}
    return make_model("Thing", "id int PRIMARY KEY, name text, card text, pin text", **fields)


HIDING = {"mask": {"card": "redact"}, "exclude": ["pin"], "filter": {"not": {"name": "private"}}}


@pytest.mark.postgres
def test_writes_between_a_migration_and_the_new_triggers(make_log, thing):
    rig = make_log((thing, HIDING))
    for old, new in (("id", "ident"), ("name", "title"), ("card", "pan"), ("pin", "code")):
        sql(f"ALTER TABLE thing RENAME {old} TO {new}")
    sql("ALTER TABLE thing ADD colour text; ALTER TABLE thing ALTER ident TYPE bigint")
    sql("INSERT INTO thing VALUES (1, 'a', '4111', '0000', 'red'), (2, 'private', '', '', '')")
    assert "0000" not in stored()
    for old, new in (("id", "ident"), ("name", "title"), ("card", "pan"), ("pin", "code")):
        thing._meta.get_field(old).column = new
    redefine(thing, "", ("colour", models.TextField()))
    [message] = run_export(rig.bus.name)
    assert (message.key, message.value["after"]) == ("1", {"id": 1, "name": "a", "card": "***", "colour": "red"})


def test_a_waiting_row_keeps_the_fields_that_have_gone(make_log, thing):
    rig = make_log((thing, {"mask": {"card": "redact"}, "rename": {"pin": "code"}}))
    sql("INSERT INTO thing VALUES (1, 'many', '4111', '0000')")
    redefine(thing, "card", None)
    redefine(thing, "pin", ("secret", models.TextField(db_column="pin")))
    redefine(thing, "name", ("name", models.IntegerField()))
    rig.bus.sources.update(mask={}, rename={"secret": "code"})
    assert afters(rig) == [{"id": 1, "name": "many", "card": "***", "code": "0000"}]


@pytest.mark.postgres
def test_a_trigger_that_cannot_read_its_key_fails_no_writer(make_log, thing):
    rig = make_log((thing, {"fields": ["id", "name"]}))
    sql("ALTER TABLE thing DROP id; INSERT INTO thing (name) VALUES ('a'); ALTER TABLE thing ADD id int DEFAULT 5")
    assert not LoggedChange.objects.exists()
    assert afters(rig) == [{"id": 5, "name": "a"}]
