"""Downloading the admin's lists, and uploading keys to register."""

import datetime as dt

import pytest

from exchange.api import publish
from exchange.models import Bus, IncomingMessage, MessageHash, OutgoingMessage, Registration, Subscription
from exchange.transfer.keys import read_keys
from exchange.transfer.lists import COLUMNS
from exchange.transfer.reading import BadFile, ExpectedColumns, read_rows
from tests.admin.pages import history, text, url
from tests.sample.models import Product, TextKeyed
from tests.transfer.conftest import confirm, download, preview, upload
from tests.transfer.test_files import workbook


@pytest.fixture
def products(configured):
    return configured.sources.get(model="sample.Product")


@pytest.fixture
def filled(configured, products):
    run = configured.runs.create(error="=boom")
    Registration.objects.create(source=products, key="=1")
    products.logged_changes.create(key="=1", op="c", new_row='{"name": "confidential"}', context="confidential")
    MessageHash.objects.create(source=products, key="=1", digest=b"\xab")
    MessageHash.objects.create(source_id=0, key="orphan", digest=b"\xab")
    for status in ("exported", "export_failed"):
        OutgoingMessage.objects.create(bus=configured, run=run, key="=1", status=status, text="\x1b[0m", offset=2**60)
    publish(configured.name, {"card": "confidential"}, key="=1", headers={"token": "confidential"})
    IncomingMessage.objects.create(
        subscription=Subscription.objects.first(), key="=1", raw_value=b"confidential", raw_headers='["confidential"]'
    )


@pytest.mark.parametrize("model", COLUMNS)
def test_a_list_exports_in_every_format_without_bodies(admin_client, user_with, filled, model):
    column, value = ("key", "=1") if "key" in COLUMNS[model] else ("error", "=boom")

    for extension in ("csv", "xlsx", "json"):
        rows = read_rows(f"f.{extension}", download(admin_client, model, extension).content, ExpectedColumns([column]))
        assert len(rows) == model.objects.count()
        assert rows[-1].cells[column] == value
        assert rows[-1].cells.get("bus", "Каталог, весь") == "Каталог, весь"
        assert "confidential" not in str(rows)
    assert download(user_with(), model).status_code == 403


def test_the_filter_applies_and_the_limit_is_stated(admin_client, filled, settings):
    settings.EXCHANGE = {"DOWNLOAD_LIMIT": 1}

    page = text(admin_client.get(download(admin_client, OutgoingMessage).url))
    (row,) = download(admin_client, OutgoingMessage, "json", status__exact="export_failed").json()

    assert "A file holds up to 1 rows, and this list has more" in page
    assert (row["status"], row["offset"]) == ("export_failed", 2**60)


def test_keys_are_previewed_and_registered(admin_client, products):
    product = Product.objects.create(name="there")
    Registration.objects.all().delete()
    content = f"To resend\nKey;Note\n 0{product.pk} ;x\n{product.pk}.0;again\n999999;gone"

    previewed = preview(admin_client, Registration, content, source=products.pk)
    assert "1 key has no object. 999999" in text(previewed)
    assert not Registration.objects.exists()

    assert "were left out: 1." in text(confirm(admin_client, previewed))
    assert list(products.registrations.values_list("key", flat=True)) == [str(product.pk)]
    assert history() == [f'Registered 1 object of sample.Product for export on "{products.bus}".']

    confirm(admin_client, previewed, with_deletions="on")
    assert set(products.registrations.values_list("key", flat=True)) == {str(product.pk), "999999"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("key\n1\nabc", 'Row 3: "abc" is not a key of sample.Product'),
        (f"key\n1\n{10**30}", "is not a key"),
        ("key,note\n1,\n,x", "The key is empty"),
        ("key,model\n1,sample.Category", "This key is of sample.Category"),
        ("bus,model,key,via\nb,sample.Product,1,category_id", 'as the column "via" shows'),
        ("key\n1.23457E+11", "a spreadsheet has turned"),
        ("1\n2", "no header"),
    ],
)
def test_one_bad_key_registers_none(admin_client, products, content, cause):
    assert cause in text(upload(admin_client, Registration, content, source=products.pk))
    assert not Registration.objects.exists()


@pytest.mark.once
def test_registering_keys_needs_its_permission(user_with, products):
    viewer = user_with("view_registration")

    assert preview(viewer, Registration, "key\n1", source=products.pk).status_code == 403
    assert "Import keys" not in text(viewer.get(url(Registration)))
    assert "Import keys" in text(user_with("view_registration", "export_bus").get(url(Registration)))


@pytest.mark.parametrize(
    ("model", "name", "content", "keys"),
    [
        ("Seat", "f.csv", b'key\n"[""A"", 7]"', ['["A",7]']),
        ("Seat", "f.json", b'[{"key": ["A", 7]}]', ['["A",7]']),
        ("DateKeyed", "f.xlsx", workbook([["key"], [dt.date(2026, 1, 2)]]), ["2026-01-02"]),
        ("TextKeyed", "f.csv", b"key\n spaced\n slip \n007", [" spaced", "slip", "007"]),
        ("TextKeyed", "f.csv", b"key\nKEY\n02-Jan", ["KEY", "02-Jan"]),
        ("Tag", "f.csv", b"Key\nkey,model,via\n1,Corolla,post\n2", ["1", "2"]),
        ("Tag", "f.csv", b"key\n1\nkey\n2", ["1", "2"]),
    ],
    ids=["several fields", "as a JSON list", "date", "text", "odd text", "columns of its own", "joined files"],
)
def test_keys_become_canonical(configured, model, name, content, keys):
    TextKeyed.objects.bulk_create([TextKeyed(id=" spaced"), TextKeyed(id="02-Jan")])

    assert read_keys(Bus.objects.get().sources.create(model=f"sample.{model}"), name, content).keys == keys


@pytest.mark.once
def test_a_key_that_a_spreadsheet_has_rounded_is_refused(products):
    with pytest.raises(BadFile, match="format the column as text"):
        read_keys(products, "f.xlsx", workbook([["key"], [1.234567890123456e18]]))
    with pytest.raises(BadFile, match=r"Row 2: .02-Jan. looks like"):
        read_keys(products.bus.sources.create(model="sample.TextKeyed"), "f.csv", b"key\n02-Jan")
