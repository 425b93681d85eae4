"""The editor of a source on a bus that sends changes, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.admin.conftest import bus  # noqa: F401
from tests.admin.test_browser import page  # noqa: F401
from tests.admin.test_source_editor import control, editor  # noqa: F401
from tests.sample.models import Product

pytestmark = pytest.mark.once


def test_a_change_log_offers_watching_instead_of_embedding(editor, page):  # noqa: F811
    Product.objects.create(name="lamp")
    source = editor("sample.Product")
    expect(control(source, "Embed: category")).to_be_visible()
    expect(control(source, "Watch: name")).to_be_hidden()

    page.select_option("#id_sends", "changes")
    control(source, "Watch: name").check()

    expect(control(source, "Embed: category")).to_have_count(0)
    expect(source.locator("[data-setting=watched_fields]")).to_have_value("name")
    expect(source.locator(".exchange-live")).to_contain_text('"op": "r"')
