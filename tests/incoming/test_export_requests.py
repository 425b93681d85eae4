"""Messages that ask a bus to send objects again."""

import json

import pytest
from django.contrib.auth.models import User
from django.core.exceptions import ValidationError
from django.core.management import CommandError, call_command

from exchange.api import enqueue
from exchange.models import Backfill, Handler
from exchange.operations.privileged import privileged
from tests.sample.models import Article, Product, Seat, Tag


@pytest.fixture
def ask(make_queue, make_handler):
    """Gives the text of each request's outcome, which is empty for one that was granted."""
    feed = make_queue(make_handler("export-requests", buses=["shop", "gone"]))

    def send(*requests):
        for request in requests:
            enqueue(feed.subscription.name, request)
        feed.consume()
        assert set(feed.statuses()) <= {"processed", "dead"}
        return [message.text for message in feed.messages()][-len(requests) :]

    return send


def test_objects_are_sent_again_but_only_those_of_the_source(make_bus, ask):
    rig = make_bus((Tag, {"filter": {"name__startswith": "open"}}), name="shop", idempotent=True)
    Tag.objects.bulk_create(Tag(pk, name) for pk, name in enumerate(["open a", "open b", "secret", "open c"]))
    rig.export()

    assert ask({"bus": "shop", "keys": [0, "1", 1, 2, 99]}) == [""]
    rig.export()
    assert sorted(key for key, _value in rig.messages()[3:]) == ["0", "1"]

    assert ask({"bus": "shop", "source": "sample.tag", "filter": {"id__gt": 1}}) == [""]
    rig.export()
    assert rig.messages()[5:] == [("3", {"id": 3, "name": "open c"})]


def test_a_composite_key_is_a_list(make_bus, ask):
    Seat.objects.bulk_create(Seat(row="A", number=number) for number in range(3))
    rig = make_bus(Seat, name="shop")
    assert ask({"bus": "shop", "keys": [["A", 0], '["A",2]']}) == [""]
    assert "does not fit row, number" in ask({"bus": "shop", "keys": [["A"]]})[0]
    rig.export()
    assert rig.state().keys() == {'["A",0]', '["A",2]'}


def test_a_bad_request_is_a_dead_letter_and_registers_nothing(make_bus, ask):
    Product.objects.create(pk=1)
    rig = make_bus((Product, {"mask": {"name": "redact"}}), (Article, {"exclude": ["title"]}), name="shop")
    other = make_bus(Product, name="other")
    product = {"bus": "shop", "source": "sample.Product"}
    causes = [
        ([1], "is a JSON object"),
        ({"bus": "other", "keys": [1]}, "do not list 'other'"),
        ({"bus": "gone", "keys": [1]}, "no bus"),
        ({"bus": "shop", "keys": [1]}, 'Give a "source"'),
        (product | {"source": "auth.User", "keys": [1]}, "auth.User"),
        (product, 'either "keys" or "filter"'),
        (product | {"keys": [1], "fields": ["name"]}, "has no 'fields'"),
        (product | {"keys": [1] * 10_001}, "1 to 10000"),
        (product | {"keys": [1, "x"]}, "'x' does not fit id"),
        (product | {"keys": [None]}, "does not fit id"),
        (product | {"filter": {}}, "at least one lookup"),
        (product | {"filter": {"name__startswith": "a"}}, "masks or excludes"),
        (product | {"filter": {"category__name": "a"}}, "neither sends nor filters"),
        (product | {"source": "sample.Article", "filter": {"title": "a"}}, "masks or excludes"),
    ]
    for (_request, cause), text in zip(causes, ask(*(request for request, _cause in causes)), strict=True):
        assert cause in text
    assert (rig.waiting(), other.waiting(), Backfill.objects.count()) == (0, 0, 0)


@pytest.mark.parametrize("parameters", [{}, {"buses": "a"}, {"buses": ["a", 1]}, {"buses": ["a"], "all": True}])
def test_the_parameters_are_a_list_of_buses(db, parameters):
    with pytest.raises(ValidationError, match="names of the buses"):
        Handler(name="h", implementation="export-requests", parameters=parameters).full_clean()


def test_the_form_and_a_file_refuse_an_unknown_bus(make_bus, admin_client, tmp_path):
    rig = make_bus(Tag, name="shop")
    for name, status in (("shpo", 200), ("shop", 302)):
        form = {"name": "h", "implementation": "export-requests", "parameters": json.dumps({"buses": [name]})}
        assert admin_client.post("/admin/exchange/handler/add/", form).status_code == status
    file = tmp_path / "exchange.json"
    call_command("exchange_config", "write", file)
    rig.bus.delete()
    Handler.objects.all().delete()
    call_command("exchange_config", "apply", file)

    content = json.loads(file.read_text())
    content["handlers"][0]["parameters"] = {"buses": ["shpo"]}
    file.write_text(json.dumps(content))
    with pytest.raises(CommandError, match='no bus "shpo"'):
        call_command("exchange_config", "apply", file)


def test_only_a_superuser_may_open_a_bus_that_sends_passwords(make_bus, make_handler, make_queue):
    make_bus((User, {"fields": ["username", "password"]}), name="users")
    make_bus(Tag, name="tags")
    guarded, usual = (make_queue(make_handler("export-requests", buses=[n])).subscription for n in ("users", "tags"))
    assert privileged() & {guarded, guarded.handler, usual, usual.handler} == {guarded, guarded.handler}
