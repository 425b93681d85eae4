"""What pages, forms and configuration files make of serdes with schemas."""

import html

import pytest
from django.core.management import call_command
from django.utils.html import strip_tags
from playwright.sync_api import expect

from exchange.edits.review import consequences
from exchange.edits.streams import streams
from exchange.models import Bus, Cluster, IncomingMessage
from exchange.monitoring.setup import setup_problem
from exchange.testing import run_export
from exchange.transfer.lists import list_table
from tests.admin.pages import text, url
from tests.sample.models import Product, Tag
from tests.schemas.conftest import DOWN, WITH_REGISTRY, point_to
from tests.support.browser import page  # noqa: F401


@pytest.mark.once
@pytest.mark.parametrize("serde", WITH_REGISTRY)
def test_a_message_is_shown_found_and_corrected(registered, make_typed, make_copy, admin_client, serde):
    rig = make_typed(serde, (Product, {"fields": ["id", "name"], "rename": {"name": "Name"}}), sends="changes")
    Product.objects.bulk_create(Product(pk=pk, name="Tea") for pk in (7731, 7732))
    rig.export()
    assert '"Name": "Tea"' in text(admin_client.get(url(rig.bus.messages.first(), "body")))
    assert '"Tea"' in text(admin_client.get("/admin/exchange/trace/?q=7731"))

    feed = make_copy(serde, Product, rig.bus.topic)
    feed.consume()
    dead, other = feed.messages().filter(status="dead")
    assert list(admin_client.get(url(IncomingMessage) + "?q=7731").context["cl"].result_list) == [dead]
    assert list_table(feed.messages(), lambda row: None)["key"] == ["7731", "7732"]
    shown = text(admin_client.get(url(dead, "change")))
    assert '"Name": "Tea"' in shown
    assert f"{dead.topic} 7731" in shown

    form = admin_client.get(url(dead, "correct")).context["form"].initial
    assert "not valid JSON" in text(admin_client.post(url(dead, "correct"), form | {"value": "{"}))
    corrected = {name: one.replace("7731", "7732") for name, one in form.items()}
    admin_client.post(
        url(dead, "correct"), corrected | {"value": corrected["value"].replace('"Name":"Tea', '"name":"Mate')}
    )
    feed.consume()
    dead.refresh_from_db()
    assert (dead.status, dead.lane, Product.objects.get(pk=7732).name) == ("processed", other.lane, "Mate")

    point_to(DOWN)
    assert "cannot decode these bytes: The schema registry" in text(admin_client.get(url(other, "change")))
    assert "schema registry" in text(admin_client.post(url(other, "correct"), {"value": "{}"}))


@pytest.mark.once
def test_the_form_shows_the_registrys_verdict(registered, make_typed, admin_client, admin_user, page):  # noqa: F811
    rig = make_typed("avro", (Product, {"fields": ["id", "price", "category_id"]}))
    Product.objects.create(pk=7, price="9.50")
    rig.export()
    page.context.add_cookies(
        [{"name": "sessionid", "value": admin_client.cookies["sessionid"].value, "domain": "localhost", "path": "/"}]
    )
    page.goto(url(rig.bus, "change"))
    source = page.locator("#sources-0")
    source.get_by_text("Fields, key and filter").click()
    expect(source.get_by_text("The registry accepts it")).to_have_count(2)
    expect(source.locator("[data-part=message]")).to_contain_text('Key: {"id":7}')
    source.get_by_label("Mask: category_id").select_option("redact")
    expect(source.locator("[data-part=verdict]")).to_contain_text('the field "category_id" was ')


def test_the_preview_needs_no_registry(make_typed, admin_client, cluster, serde):
    Cluster.objects.update(registry_url=DOWN)
    Tag.objects.create(pk=7, name="a")
    typed = {"model": "sample.Tag", "cluster": cluster.pk, "topic": "t", "key_serde": serde, "value_serde": serde}
    preview, schemas = (
        html.unescape(strip_tags(admin_client.post(url(Bus, "draft"), typed | {asked: ""}).json()["html"]))
        for asked in ("preview", "schemas")
    )
    assert '{"id":7}' in preview
    assert ('"payload"' in preview) == (serde == "connect-json") == ("cannot be used" not in schemas)
    assert "sample.Tag" in schemas


@pytest.mark.parametrize(
    ("source", "bus", "told"),
    [
        ({"rename": {"id": "pk"}}, {}, ["gets other keys", "incompatibly in: the key"]),
        ({"mask": {"price": "redact"}}, {}, ["masks price", "incompatibly in: price"]),
        ({}, {"sends": "changes"}, ["envelope", "incompatibly in: the value"]),
        ({"exclude": ["tags", "price"]}, {}, ["loses price"]),
    ],
)
def test_an_edit_that_breaks_the_schema_is_told(make_typed, source, bus, told):
    rig = make_typed("avro", (Product, {"exclude": ["tags"]}))
    Product.objects.create()
    run_export(rig.bus.name)
    before = streams()
    rig.bus.sources.update(**source)
    rig.set(**bus)
    for part, found in zip(told, consequences(before), strict=True):
        assert part in found.text


def test_a_file_brings_the_cluster_and_asks_no_registry(make_typed, tmp_path):
    bus = make_typed("protobuf", Tag, subject_strategy="record").bus
    assert "needs a cluster with a schema registry" in setup_problem(bus)
    Cluster.objects.update(registry_url=DOWN)
    call_command("exchange_config", "write", tmp_path / "file.json")
    bus.delete()
    for undo in (lambda: Cluster.objects.update(registry_url=""), lambda: Cluster.objects.all().delete()):
        Bus.objects.all().delete()
        undo()
        call_command("exchange_config", "apply", "--dry-run", tmp_path / "file.json")
        call_command("exchange_config", "apply", tmp_path / "file.json")
        assert (Bus.objects.get().subject_strategy, setup_problem(Bus.objects.get())) == ("record", "")
