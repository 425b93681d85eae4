"""A host project changes its schema, with real migrations, under installed triggers."""

import textwrap

import pytest
from django.contrib.auth.models import Group, Permission
from django.core.management.sql import emit_post_migrate_signal
from django.db import connection
from django_q.models import Schedule

from exchange import db
from exchange.models import Source
from tests.support.buses import sql

SETTINGS = "from tests.settings import *\nINSTALLED_APPS = [*INSTALLED_APPS, 'host']\n"


class Host:
    def __init__(self, folder, manage):
        self.app = folder / "host"
        (self.app / "migrations").mkdir(parents=True)
        for package in (self.app, self.app / "migrations"):
            (package / "__init__.py").touch()
        (folder / "host_settings.py").write_text(SETTINGS)
        self.env = {
            "PYTHONPATH": str(folder),
            "DJANGO_SETTINGS_MODULE": "host_settings",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        self.manage = manage
        self.steps = 0

    def run(self, *arguments):
        assert self.manage(*arguments, env=self.env).wait(60) == 0

    def deploy(self, models, *operations):
        self.write(models, *operations)
        self.run("migrate", "--verbosity=0")

    def write(self, models, *operations):
        (self.app / "models.py").write_text("from django.db.models import *\n" + textwrap.dedent(models))
        earlier = [("host", f"step{self.steps}")] if self.steps else []
        self.steps += 1
        (self.app / "migrations" / f"step{self.steps}.py").write_text(
            "from django.db.models import *\nfrom django.db.migrations import *\n"
            f"class Migration(Migration):\n    dependencies = {earlier}\n    operations = [{', '.join(operations)}]\n"
        )


@pytest.fixture
def host(tmp_path, manage):
    yield Host(tmp_path, manage)
    for table in {"host_item", "host_thing"} & set(connection.introspection.table_names()):
        sql(f"DROP TABLE {table}")
    sql("DELETE FROM django_migrations WHERE app = 'host'")


def test_capture_follows_the_schema(make_bus, host):
    rig = make_bus()
    # The model does not exist in this process, so bulk_create() is used to skip the validation in save().
    Source.objects.bulk_create([Source(bus=rig.bus, model="host.Item", exclude=["secret"])])
    host.deploy(
        """
        class Item(Model):
            old = IntegerField(null=True)
            code = IntegerField(primary_key=True)
            secret = TextField(null=True)
        """,
        'CreateModel("Item", [("old", IntegerField(null=True)), ("code", IntegerField(primary_key=True)), '
        '("secret", TextField(null=True))])',
    )
    sql("INSERT INTO host_item (code, secret) VALUES (1, 'hush')")

    host.deploy(
        """
        class Thing(Model):
            number = BigIntegerField(primary_key=True)
            private = TextField(null=True)
            new = IntegerField(default=7)
        """,
        'RemoveField("Item", "old")',
        'RenameField("Item", "code", "number")',
        'RunSQL("INSERT INTO host_item (number) VALUES (2)")',
        'AlterField("Item", "number", BigIntegerField(primary_key=True))',
        'RenameField("Item", "secret", "private")',
        'RenameModel("Item", "Thing")',
        'AddField("Thing", "new", IntegerField(default=7))',
        'RunSQL("INSERT INTO host_thing (number, new) VALUES (3, 7)")',
    )
    sql("INSERT INTO host_thing (number, new) VALUES (4, 7)")
    host.run("exchange_export", rig.bus.name)
    # On SQLite the triggers are removed while a migration runs.
    captured = [1, 2, 3, 4] if connection.vendor == "postgresql" else [1, 4]
    assert rig.state() == {str(number): {"number": number, "new": 7} for number in captured}
    assert len(db.triggers().installed()) == 1

    host.deploy("", 'DeleteModel("Thing")')
    host.run("exchange_export", rig.bus.name)
    rig.bus.sources.get().delete()
    assert db.triggers().installed() == set()


@pytest.mark.postgres
def test_writers_go_on_when_the_key_column_is_retyped_or_dropped(make_bus):
    rig = make_bus()
    sql('CREATE TABLE "Legacy Table" (id integer, name text)')
    try:
        rig.bus.sources.create(model="sample.Legacy")
        sql("""INSERT INTO "Legacy Table" VALUES (1, 'a')""")
        sql("""ALTER TABLE "Legacy Table" ALTER id TYPE text; INSERT INTO "Legacy Table" VALUES ('2', 'b')""")
        sql("""ALTER TABLE "Legacy Table" DROP id; INSERT INTO "Legacy Table" VALUES ('c')""")
        sql("""ALTER TABLE "Legacy Table" ADD id serial""")
        rig.export()
        assert sorted(value["name"] for value in rig.state().values()) == ["a", "b", "c"]
    finally:
        sql('DROP TABLE "Legacy Table"')


def test_unapplying_the_app_takes_its_triggers_schedules_and_groups_along(make_bus, manage):
    emit_post_migrate_signal(0, False, "default")
    Schedule.objects.create(name="the host's", func="math.floor")
    Group.objects.get(name="Exchange viewer").permissions.add(Permission.objects.get(codename="view_user"))
    make_bus().bus.sources.create(model="sample.Category")
    try:
        assert manage("migrate", "exchange", "zero", "--verbosity=0").wait(60) == 0
        sql("INSERT INTO sample_category (name) VALUES ('still writable')")
        assert [schedule.name for schedule in Schedule.objects.all()] == ["the host's"]
        assert [group.name for group in Group.objects.all()] == ["Exchange viewer"]
    finally:
        assert manage("migrate", "--verbosity=0").wait(60) == 0
