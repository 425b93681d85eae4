"""What `check` and `migrate` say and do about a host's migrations."""

import io
import json
import subprocess

import pytest
from django.core.management import call_command
from django.db.migrations import Migration, RemoveField, RenameField, RenameModel

from exchange.edits.migrations import notices
from exchange.models import Bus, Source
from tests.export.test_host_migrations import host  # noqa: F401
from tests.sample.models import Category
from tests.support.buses import sql

ITEM = "class Item(Model):\n    id = IntegerField(primary_key=True)\n"


def output(host, *arguments):  # noqa: F811
    process = host.manage(*arguments, env=host.env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return process.communicate(timeout=60)[0], process.returncode


@pytest.mark.once
def test_migrate_says_what_changes_in_the_messages_and_the_bus_goes_on(make_bus, host, tmp_path):  # noqa: F811
    rig = make_bus()
    Source.objects.bulk_create([Source(bus=rig.bus, model="host.Item", fields=["id", "old", "title"])])
    host.deploy(
        ITEM + "    old = TextField(null=True)\n    title = TextField(null=True)",
        'CreateModel("Item", [("id", IntegerField(primary_key=True)), ("old", TextField(null=True)), '
        '("title", TextField(null=True))])',
    )
    host.write(
        ITEM + "    name = TextField(null=True)", 'RemoveField("Item", "old")', 'RenameField("Item", "title", "name")'
    )
    file, source = tmp_path / "exchange.json", {"bus": rig.bus.name, "model": "host.Item"}
    with (tmp_path / "host_settings.py").open("a") as settings:
        settings.write(f"EXCHANGE = {{'CONFIGURATION_FILE': {str(file)!r}}}\n")

    file.write_text(json.dumps({"version": 1, "sources": [source | {"fields": ["id", "title"]}]}))
    said, status = output(host, "migrate")
    assert (status, "Nothing was migrated" in said) == (1, True)
    assert all(check in said for check in ("exchange.W008", "exchange.W009", 'has no "title"'))
    assert sql("SELECT old, title FROM host_item") == []

    file.write_text(json.dumps({"version": 1, "sources": [source]}))
    said, status = output(host, "migrate", "--skip-checks")
    assert status == 0
    assert 'renames "title" to "name" in the messages of host.Item' in said
    assert 'removes "old" from the source host.Item' in said
    assert Source.objects.get().fields == ["id", "name"]


@pytest.mark.once
def test_a_related_name_is_carried_while_our_own_migration_is_pending(make_bus, host):  # noqa: F811
    def models(related_name):
        key = f'ForeignKey("host.Item", CASCADE, null=True, related_name="{related_name}")'
        return f"{ITEM}    parent = {key}\n    secret = TextField()", key

    code, key = models("parts")
    fields = f'[("id", IntegerField(primary_key=True)), ("parent", {key}), ("secret", TextField())]'
    host.write(code, f'CreateModel("Item", {fields})')
    code, key = models("pieces")
    host.write(code, f'AlterField("Item", "parent", {key})')
    settings = {"children": ["parts.parts"], "exclude": ["parts.parts.secret"]}
    Source.objects.bulk_create([Source(bus=make_bus().bus, model="host.Item", **settings)])
    call_command("migrate", "exchange", "0008", verbosity=0)
    try:
        said, status = output(host, "migrate", "host")
    finally:
        call_command("migrate", "exchange", verbosity=0)

    assert status == 0
    assert said.count('renames "parts.parts" to "pieces.pieces"') == 2  # Once from the check, and once from migrate.
    assert Source.objects.values_list("children", "exclude").get() == (["pieces.pieces"], ["pieces.pieces.secret"])


@pytest.mark.parametrize(
    ("settings", "operation", "said"),
    [
        ({}, RenameField("Category", "title", "name"), 'renames "title" to "name"'),
        ({"exclude": ["title"]}, RenameField("Category", "title", "name"), None),
        ({"children": ["products"]}, RenameField("Product", "cost", "price"), '"products.cost" to "products.price"'),
        ({"rename": {"title": "title"}}, RenameField("Category", "title", "name"), None),
        (
            {"fields": ["products.kind_id"]},
            RenameField("Product", "kind", "category"),
            (
                'add {"products.kind_id": "kind_id"} to the source\'s "rename" before the migration, or '
                '{"products.category_id": "kind_id"} after it'
            ),
        ),
        (
            {"children": ["products"], "rename": {"products.kind": "k"}},
            RenameField("Product", "kind", "category"),
            None,
        ),
        ({"fields": ["products.name"]}, RemoveField("Product", "old"), None),
        ({"filter": {"products__old": 1}}, RemoveField("Product", "old"), "it stops at the next change"),
        ({}, RemoveField("Category", "old"), 'removes "old"'),
        ({"fields": ["name"]}, RemoveField("Category", "old"), None),
        ({"fields": ["old"]}, RemoveField("Category", "old"), "it stops at the next change"),
        ({"key_fields": ["old"]}, RemoveField("Category", "old"), "it stops at the next change"),
    ],
)
def test_only_what_reaches_the_wire_is_told(idle_cluster, settings, operation, said):
    """The sample's models stand for the code after the migration."""
    bus = Bus.objects.create(name="bus", cluster=idle_cluster, topic="topic")
    Source.objects.bulk_create([Source(bus=bus, model="sample.Category", **settings)])
    step = Migration("step", "sample")
    step.operations = [operation]

    assert [said in notice for notice in notices([(step, False)])] == ([True] if said else [])


def test_a_renamed_model_is_told_to_move_to_another_topic(idle_cluster):
    bus = Bus.objects.create(name="bus", cluster=idle_cluster, topic="shop.*")
    Source.objects.bulk_create([Source(bus=bus, model="sample.Kind")])
    step = Migration("step", "sample")
    step.operations = [RenameModel("Kind", "Category")]

    assert ['"shop.kind" to "shop.category"' in notice for notice in notices([(step, False)])] == [True]


def test_check_names_a_source_that_does_not_fit_its_model(make_bus):
    make_bus(Category, topic="categories")
    Source.objects.update(fields=["id", "gone"])

    call_command("check", "--database=default", stderr=(said := io.StringIO()))

    assert 'sample.Category has no "gone"' in said.getvalue()
