"""A browser page, in the Chromium that is on the PATH."""

import shutil

import pytest
from django.db import connections
from playwright.sync_api import sync_playwright

NAMES = ["chromium", "chromium-browser", "google-chrome"]


@pytest.fixture
def page(live_server, monkeypatch):
    """A Playwright page whose relative addresses lead to the live server: `page.goto("/admin/")`."""
    chromium = next(filter(None, map(shutil.which, NAMES)), None)
    if chromium is None:
        pytest.skip("needs chromium on the PATH")
    # Playwright keeps an event loop running in this thread, which Django takes for async code.
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield browser.new_page(base_url=live_server.url, locale="en-US")
        browser.close()
        # Under that loop Django opens separate connections, which are out of reach once it ends.
        connections.close_all()
