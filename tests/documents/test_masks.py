"""A hidden value shows nowhere."""

import hmac

import pytest

from exchange.handlers import ExportHandler
from exchange.outgoing.preview import preview
from tests.documents.models import Item, Maker, Offer, Partner, Person
from tests.documents.randomly import MASK_KEY
from tests.sample.models import Everything
from tests.support.buses import sql

EMAIL = "ann@example.org"


def hashed(text):
    return hmac.new(MASK_KEY.encode(), text.encode(), "sha256").hexdigest()


class InPython(ExportHandler):
    def before_object(self, change):
        return None


@pytest.mark.parametrize("handler", [None, InPython])
def test_each_mask_gives_its_form(make_bus, handler):
    masks = {"email": "hash", "text": "last4", "rank": "hash", "last_seen": "redact"}
    rig = make_bus((Person, {"fields": list(masks), "mask": masks}), handler=handler)
    Person.objects.create(pk=1, email=EMAIL, text="555-0123", rank=7, last_seen="2030-01-02T00:00Z")
    Person.objects.create(pk=2, text="ключ")
    rig.export()
    assert rig.state() == {
        "1": {"email": hashed(EMAIL), "text": "****0123", "rank": hashed("7"), "last_seen": "***"},
        "2": {"email": None, "text": "****", "rank": hashed("0"), "last_seen": None},
    }
    assert EMAIL.encode() not in preview(rig.bus.sources.get(), "1").value


@pytest.mark.parametrize("path", ["maker.code", "maker_id"])
def test_a_mask_covers_both_ends_of_a_join(make_bus, path):
    rig = make_bus((Item, {"fields": ["maker", "maker.code"], "mask": {path: "hash"}}))
    Item.objects.create(pk=1, maker=Maker.objects.create(code="secret code"))
    rig.export()
    assert rig.state() == {"1": {"maker_id": hashed("secret code"), "maker": {"code": hashed("secret code")}}}


@pytest.mark.parametrize("hook", ["before_batch", "message_value", "after_object", "after_batch"])
def test_a_handlers_error_does_not_quote_a_hidden_value(make_bus, caplog, hook):
    def fail(self, given, *_):
        author = getattr(given, "changes", [given])[0].object.author
        raise ValueError(f"cannot reach {author.text}: {author.email!r}, {author.password}")

    options = {"related": ["author"], "mask": {"author.email": "redact"}}
    rig = make_bus((Item, options), handler=type("Failing", (ExportHandler,), {hook: fail}))
    Item.objects.create(author=Person.objects.create(text="Annie", email=EMAIL, password="hunter2"))
    run = rig.export(expect="failed")
    assert "cannot reach Annie: '***', ***" in run.error
    shown = " ".join([run.error, run.log, caplog.text, *rig.bus.messages.values_list("text", flat=True)])
    assert EMAIL not in shown
    assert "hunter2" not in shown


@pytest.mark.parametrize("options", [{"mask": {"colour": "redact"}}, {"exclude": ["colour"]}])
def test_a_hidden_value_that_cannot_be_read_is_not_quoted(make_bus, options):
    rig = make_bus((Everything, options), handler=InPython)
    Everything.objects.create()
    sql("UPDATE sample_everything SET colour = 'confidential'")
    error = rig.export(expect="failed").error
    assert ("ValueError in sample.Everything.colour" in error, "confidential" in error) == (True, False)


def test_a_process_without_the_key_sends_nothing(make_bus, settings):
    rig = make_bus((Person, {"mask": {"email": "hash"}}))
    Person.objects.create(email=EMAIL)
    settings.EXCHANGE = {}
    assert "MASK_KEY" in rig.export(expect="failed").error
    assert (rig.records(), rig.waiting()) == ([], 1)


def test_a_mask_on_an_heirs_id_covers_its_link_to_the_parent(make_bus):
    rig = make_bus((Offer, {"related": ["partner"], "mask": {"partner.id": "redact"}}))
    Offer.objects.create(item=Item.objects.create(), partner=Partner.objects.create(id=987654321))
    rig.export()
    assert b"987654321" not in rig.records()[0].value
