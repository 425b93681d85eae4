"""A logged row has the same wire form as on a bus that sends state, and survives a migration of its table."""

import datetime as dt
import json
import uuid
from decimal import Decimal

import pytest
from django.contrib.postgres import fields as postgres
from django.core.exceptions import ValidationError
from django.core.management import call_command
from django.db import connection, models, transaction

from exchange.capture import triggers
from exchange.db.postgresql import log_function
from exchange.formats import json_nulls
from exchange.models import LoggedChange, Source
from exchange.testing import run_export
from tests.change_log.logs import brief, stored
from tests.export.test_host_migrations import host  # noqa: F401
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
        if number % 8 == 0:  # Export now and then, so that some batches have only rows that need no conversion.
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
    """Replaces or removes the model's field `name`, as a deploy would. `field` is (new name, field) or None."""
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


@pytest.mark.postgres
def test_a_filtered_truncate_amid_a_migration(make_log, thing):
    rig = make_log((thing, HIDING))
    sql("INSERT INTO thing (id, name) VALUES (1, 'a'), (2, 'private')")
    sql("ALTER TABLE thing ADD colour text; TRUNCATE thing")
    rig.export()
    assert brief(rig) == [("1", "c", None, "a"), ("1", None), (None, "t", None, None)]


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


def test_a_waiting_row_is_hidden_under_the_names_of_today(make_log, host):  # noqa: F811
    rig = make_log()
    Source.objects.bulk_create([Source(bus=rig.bus, model="host.Item", watched_fields=["name"])])

    before = ("name", "card", "pin", "note")
    fields = "".join(f'("{name}", TextField(null=True)), ' for name in before)
    host.deploy(model_code("Item", *before), f'CreateModel("Item", [("id", IntegerField(primary_key=True)), {fields}])')
    sql("INSERT INTO host_item VALUES (1, 'a', '4111', '0000', 'hi')")
    renames = {"name": "title", "card": "pan", "pin": "code"}
    host.deploy(
        model_code("Thing", *renames.values()),
        *(f'RenameField("Item", "{old}", "{new}")' for old, new in renames.items()),
        'RemoveField("Item", "note")',
        'RenameModel("Item", "Thing")',
    )
    sql("UPDATE host_thing SET pan = '4222'")
    sql("UPDATE host_thing SET title = 'b'")
    rig.bus.sources.update(mask={"pan": "redact"}, exclude=["code"])
    host.run("exchange_export", rig.bus.name)
    assert [value["after"] for _key, value in rig.messages()] == [
        {"id": 1, "name": "a", "card": "***", "note": "hi"},
        {"id": 1, "title": "b", "pan": "***"},
    ]


def model_code(model, *names):
    fields = "".join(f"    {name} = TextField(null=True)\n" for name in names)
    return f"class {model}(Model):\n    id = IntegerField(primary_key=True)\n{fields}"


@pytest.mark.parametrize(
    ("hiding", "sent"), [({}, True), ({"exclude": ["code"]}, False), ({"mask": {"code": "redact"}}, False)]
)
def test_a_rename_that_no_migration_tells_of(make_log, thing, hiding, sent):
    rig = make_log(thing)
    sql("INSERT INTO thing VALUES (1, 'a', '4111', '0000')")
    redefine(thing, "pin", ("code", models.TextField(db_column="pin")))
    rig.bus.sources.update(**{"mask": {}} | hiding)
    assert ("0000" in afters(rig)[0].values()) is sent


@pytest.mark.postgres
def test_an_excluded_column_that_gives_its_name_to_a_new_one(make_log, thing):
    make_log((thing, HIDING))
    sql("ALTER TABLE thing RENAME pin TO old_pin; ALTER TABLE thing ADD pin text")
    sql("INSERT INTO thing VALUES (1, 'a', '4111', '0000', '0000')")
    assert "4111" in stored()
    assert "0000" not in stored()


@pytest.mark.postgres
def test_a_change_too_large_to_store_leaves_its_key(make_log, thing, monkeypatch):
    monkeypatch.setattr(log_function, "MAX_BYTES", 200)
    rig = make_log(thing)
    sql("INSERT INTO thing (id, name) VALUES (1, 'a'), (2, 'b')")
    sql("UPDATE thing SET card = repeat('x', 200); DELETE FROM thing WHERE id = 2")
    rig.export()
    assert sorted(brief(rig)[2:]) == [("1", "r", None, "a"), ("2", None)]


@pytest.mark.postgres
def test_a_filter_on_citext(make_log, make_model):
    sql("CREATE EXTENSION IF NOT EXISTS citext")
    person = make_model("Person", "id int PRIMARY KEY, name citext", name=models.TextField(null=True))
    with pytest.raises(ValidationError, match='citext column "name"'):
        make_log((person, {"filter": {"not": {"name": "private"}}}))
    rig = make_log((person, {"filter": {"not": {"name__iexact": "private"}}}))
    sql("INSERT INTO person VALUES (1, 'Private'), (2, 'Open')")
    assert afters(rig) == [{"id": 2, "name": "Open"}]


def test_a_wide_table(make_log, make_model):
    fields = {f"c{number}": models.IntegerField(null=True) for number in range(600)}
    rig = make_log(make_model("Wide", f"id int PRIMARY KEY, {' int, '.join(fields)} int", **fields))
    sql("INSERT INTO wide (id, c599) VALUES (1, 5)")
    assert afters(rig) == [dict.fromkeys(fields) | {"id": 1, "c599": 5}]


def test_a_fixture_keeps_the_order_of_changes(make_log, thing, tmp_path):
    rig, path = make_log(thing), str(tmp_path / "log.json")
    sql("INSERT INTO thing (id, name) VALUES (1, '')")
    with transaction.atomic():
        for number in range(30):
            sql("UPDATE thing SET name = %s", [str(number)])
    call_command("dumpdata", "exchange.LoggedChange", output=path)
    LoggedChange.objects.all().delete()
    call_command("loaddata", path, verbosity=0)
    assert [row["name"] for row in afters(rig)] == ["", *map(str, range(30))]
