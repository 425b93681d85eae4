"""The editor of a source, in Chromium."""

import pytest
from django.db import connection
from playwright.sync_api import expect

from exchange.capture import triggers
from exchange.models import Source
from tests.admin.pages import url
from tests.admin.test_browser import page  # noqa: F401
from tests.documents.models import Item, Maker, Person
from tests.support.buses import sql
from tests.support.waiting import wait_until

pytestmark = pytest.mark.once


@pytest.fixture
def editor(page, bus):  # noqa: F811
    """`editor(model, **settings)` opens a stored source. The page allows no inline script or style."""

    def with_policy(route):
        response = route.fetch()
        route.fulfill(response=response, headers=response.headers | {"Content-Security-Policy": "default-src 'self'"})

    def open_source(model, **settings):
        Source.objects.update(model=model, **settings)
        page.route(
            "**/change/", lambda route: with_policy(route) if route.request.method == "GET" else route.fallback()
        )
        page.goto(url(bus, "change"))
        source = page.locator("#sources-0")
        source.get_by_text("Fields, key and filter").click()
        return source

    return open_source


def control(source, label):
    return source.get_by_label(label, exact=True)


def typed(source):
    return source.locator("[data-setting]").evaluate_all("inputs => inputs.map(input => input.value)")


def save(source):
    source.page.get_by_role("button", name="Save", exact=True).click()
    source.page.wait_for_load_state()
    if source.page.locator("[name=_reviewed]").count():
        source.page.locator(".exchange-review-buttons button").last.click()
    expect(source.page.locator(".messagelist")).to_contain_text("changed successfully")
    return Source.objects.values(*Source.DOCUMENT_SETTINGS).get()


def test_a_document_is_built_previewed_and_saved(editor):
    ann = Person.objects.create(text="Ann", email="ann@example.org")
    Item.objects.create(text="tea", rank=5, author=ann, maker=Maker.objects.create(code="m"))
    Item.objects.create(text="draft", rank=1)
    source = editor("documents.Item")
    preview = source.locator(".exchange-live")
    expect(preview).to_contain_text("Matching objects: 2")

    control(source, "Send: data").uncheck()
    control(source, "Name in the message: text").fill("title")
    control(source, "Fields of the relation: author").press("Enter")
    expect(control(source, "Fields to send: author")).to_have_value("listed")
    expect(control(source, "Fields of the relation: author")).to_be_focused()
    control(source, "Send: author.last_seen").press("Space")
    control(source, "Mask: author.email").select_option("last4")
    control(source, "Embed: values").check()

    objects = source.locator("[data-kind=objects]")
    objects.get_by_role("button", name="Condition", exact=True).click()
    control(objects, "Field").select_option("rank")
    control(objects, "Operator").select_option("gte")
    expect(preview).to_contain_text('"rank__gte" cannot take this value')
    control(objects, "Value").fill("3")
    objects.get_by_role("button", name="“Not” group").click()
    negated = objects.locator("[data-kind=not]")
    control(negated, "Field").select_option("maker")
    expect(preview).to_contain_text('documents.Maker has no ""')
    control(negated, "Field").nth(1).select_option("text")
    control(negated, "Operator").select_option("in")
    control(negated, "Value 1").fill("a, b")
    control(negated, "Add a value").click()
    source.page.keyboard.type("7")
    source.get_by_role("button", name="Narrow the list “values”").click()
    narrowed = source.locator("[data-kind=list]")
    control(narrowed, "Field").select_option("text")
    control(narrowed, "Operator").select_option("isnull")
    control(narrowed, "Value").select_option("No")

    expect(preview).to_contain_text("Matching objects: 1")
    expect(preview).to_contain_text('"title": "tea"')
    expect(preview).to_contain_text('"email": "***********.org"')
    assert save(source) == {
        "key_fields": [],
        "fields": [
            *("author.id", "author.text", "author.rank", "author.email"),
            *("values.id", "values.item", "values.attribute", "values.text", "values.rank"),
        ],
        "exclude": ["data"],
        "children": ["values"],
        "related": ["author"],
        "watched_fields": [],
        "filter": {"rank__gte": 3, "not": {"maker__text__in": ["a, b", "7"]}, "values.text__isnull": False},
        "mask": {"author.email": "last4"},
        "rename": {"text": "title"},
    }


def test_what_is_not_touched_stays_as_it_is(editor):
    stored = {
        "key_fields": ["id"],
        "fields": ["written.text", "written.maker_id", "notes", "id", "id"],
        "exclude": ["last_seen"],
        "children": ["passport"],
        "related": [],
        "watched_fields": [],
        "filter": {"pk__gt": 0, "last_seen__year": 2020, "rank": 1, "any": [{"written.rank": 1}, {"written.rank": 2}]},
        "mask": {"written.maker": "redact"},
        "rename": {"written.maker": "made_by"},
    }
    source = editor("documents.Person", **stored)
    before = typed(source)
    control(source, "Fields of the relation: written").click()
    expect(control(source, "Send: written.maker_id")).to_be_checked()
    expect(control(source, "Mask: written.maker_id")).to_have_value("redact")
    expect(source.locator(".exchange-filter")).to_contain_text('"last_seen__year": 2020')
    assert typed(source) == before

    control(source, "Value").fill("2")

    assert save(source) == stored | {"filter": stored["filter"] | {"rank": 2}}


def test_no_tick_lets_more_flow_than_it_says(editor):
    source = editor("documents.Item", fields=["text", "author.text"], filter={"rank": 1}, mask={"author_id": "redact"})
    preview = source.locator(".exchange-live")

    control(source, "Send: text").uncheck()
    control(source, "Fields of the relation: author").click()
    control(source, "Fields to send: author").select_option("all")
    expect(control(source, "Send: author.password")).to_be_disabled()
    expect(control(source, "Send: author.email")).not_to_be_checked()
    control(source, "Fields to send: author").select_option("listed")
    control(source, "Send: author.rank").check()
    control(source, "Send: author.text").uncheck()
    source.get_by_label("Keep today's names").check()
    control(source, "Key: rank").check()
    # The same lookup twice cannot be two keys of one object.
    source.get_by_role("button", name="Condition", exact=True).click()
    control(source, "Field").nth(1).select_option("rank")
    control(source, "Value").nth(1).fill("2")

    expect(preview).to_contain_text("Matching objects: 0")
    saved = save(source)
    assert Source.objects.get().document().paths() == {"author.rank": "author.rank"}
    assert saved["rename"] == {"author": "author", "author.rank": "rank"}
    assert (saved["key_fields"], saved["filter"]) == (["rank"], {"rank": 1, "any": [{"rank": 2}]})


def test_a_broken_source_says_what_is_wrong_and_is_mended_on_a_phone(editor, page):  # noqa: F811
    page.set_viewport_size({"width": 360, "height": 700})
    source = editor("documents.Item", related=["auhtor", "maker"], filter={"id": 2**60}, mask={"maker.text": "redact"})
    page.get_by_role("button", name="Save", exact=True).click()
    expect(source.locator(".errorlist")).to_be_visible()
    expect(source.locator(".exchange-live")).to_contain_text('Did you mean "author"?')
    assert typed(source)[4] == "auhtor, maker"
    assert page.evaluate("document.documentElement.scrollWidth") <= 360

    source.get_by_role("button", name="Remove them").click()
    control(source, "Embed: maker").uncheck()

    saved = save(source)
    assert (saved["related"], saved["mask"], saved["filter"]) == ([], {}, {"id": 2**60})


@pytest.fixture
def odd_table(transactional_db, settings):
    settings.EXCHANGE = {"ALLOWED_TABLES": ["*.odd"]}
    sql('CREATE TABLE odd (id integer NOT NULL, "zip code" text, "home phone" text, "Password" text, note text)')
    sql("INSERT INTO odd VALUES (1, '10115', '5550101', 'secret', 'hello')")
    yield "table:public.odd" if connection.vendor == "postgresql" else "table:main.odd"
    triggers.remove_all()
    sql("DROP TABLE odd")


def test_a_tables_columns_go_by_their_own_names(odd_table, editor):
    source = editor(odd_table, exclude=["zip code"], mask={"home phone": "last4"})
    expect(control(source, "Mask: home_phone")).to_have_value("last4")
    for unticked in ("Send: zip_code", "Send: Password", "Key: id"):
        expect(control(source, unticked)).not_to_be_checked()
    expect(source.get_by_role("button", name="Remove them")).to_be_hidden()

    control(source, "Key: id").check()
    control(source, "Send: note").uncheck()
    source.get_by_label("Keep today's names").check()

    assert save(source)["exclude"] == ["zip code", "note"]
    assert Source.objects.get().document().paths() == {"id": "id", "home_phone": "home phone"}


def test_a_choice_is_picked_by_its_label_and_a_stale_preview_is_never_shown(editor, page, monkeypatch):  # noqa: F811
    monkeypatch.setattr(Item._meta.get_field("rank"), "choices", [(1, "Low"), (2, "High")])
    Item.objects.bulk_create(Item(rank=rank) for rank in (1, 2, 2))
    source = editor("documents.Item", filter={"rank": 7})
    preview, held = source.locator(".exchange-live"), []
    expect(preview).to_contain_text("Matching objects: 0")
    expect(control(source, "Value").locator("option")).to_have_text(["Low", "High", "7"])
    page.route("**/draft/", lambda route: held.append(route))  # noqa: PLW0108 Playwright cannot wrap a built-in

    def wait_for_requests(count):
        wait_until(lambda: page.evaluate("true") and len(held) == count)

    control(source, "Value").select_option(label="Low")
    wait_for_requests(1)
    control(source, "Value").select_option(label="High")
    held[0].continue_()
    wait_for_requests(2)  # It is sent only once the first has been answered.
    expect(preview).to_contain_text("Matching objects: 0")
    held[1].continue_()

    expect(preview).to_contain_text("Matching objects: 2")
    assert save(source)["filter"] == {"rank": 2}


def test_a_half_written_condition_stays_when_a_list_is_embedded(editor):
    source = editor("documents.Item")
    objects = source.locator("[data-kind=objects]")
    objects.get_by_role("button", name="Condition", exact=True).click()
    expect(control(objects, "Field")).to_be_visible()
    control(source, "Embed: values").check()
    expect(source.get_by_role("button", name="Narrow the list “values”")).to_be_visible()
    expect(control(objects, "Field")).to_be_visible()
