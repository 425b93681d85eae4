"""A handler finds the embedded rows prefetched."""

import pickle

from django.db import connection
from django.db.models import Prefetch, prefetch_related_objects
from django.test.utils import CaptureQueriesContext

from exchange.handlers import ExportHandler
from tests.documents.models import Item, Offer, Partner, Passport, Person, Section, Value
from tests.documents.test_paths import fill

SOURCE = {
    "children": ["sections.items", "remarks", "offer_set"],
    "related": ["values.attribute", "author.passport", "offer_set.partner"],
    "filter": {"offer_set.rank": 1},
}


def test_embedded_rows_take_no_query(make_bus):
    class Walking(ExportHandler):
        def before_batch(self, batch):
            with CaptureQueriesContext(connection) as queries:
                assert all(change.object.sections.count() == 1 for change in batch.changes)
            assert not queries

        def message_value(self, change):
            item = change.object
            with CaptureQueriesContext(connection) as queries:
                value = {
                    "beside": [[other.pk for other in section.items.all()] for section in item.sections.all()],
                    "labels": [(one.attribute.text, one.item is item) for one in item.values.all()],
                    "remarks": [note.text for note in item.remarks.all()],
                    "partners": [offer.partner.text for offer in item.offer_set.all()],
                    "passport": item.author and item.author.passport.text,
                }
            assert not queries
            assert pickle.loads(pickle.dumps(item)).sections.all()[0].text == "Tea"
            return value

    rig = make_bus((Item, SOURCE), handler=Walking)
    ann, _, colour = fill()
    Passport.objects.create(holder=ann, text="P1")
    Item.objects.get(pk=1).remarks.create(text="Good")
    Value.objects.create(item_id=1, attribute=colour, rank=100)  # Its default manager hides it.
    for rank in (1, 2):
        Offer.objects.create(item_id=1, partner=Partner.objects.create(text=f"Partner {rank}"), rank=rank)
    rig.export()
    shared = {"beside": [[1, 2, 3]], "labels": [["Colour", True]]}
    assert rig.state()["1"] == {**shared, "remarks": ["Good"], "partners": ["Partner 1"], "passport": "P1"}
    assert rig.state()["3"] == {**shared, "remarks": [], "partners": [], "passport": None}


def test_a_handlers_own_prefetch_and_writes_count(make_bus):
    seen = []

    class Own(ExportHandler):
        def before_batch(self, batch):
            objects = [change.object for change in batch.changes]
            prefetch_related_objects(objects, Prefetch("sections", Section.objects.filter(text="Coffee")))

        def message_value(self, change):
            return [section.text for section in change.object.sections.all()]

        def after_object(self, change, metadata):
            change.object.remarks.add(change.object.remarks.create(text="Sent"))
            seen.extend(note.text for note in change.object.remarks.all())

    rig = make_bus((Item, SOURCE), handler=Own)
    fill(1)
    rig.export()
    assert (rig.messages(), seen) == ([("1", [])], ["Sent"])


def test_a_foreign_key_that_a_hook_changes_leads_to_its_new_row(make_bus):
    class Reassigning(ExportHandler):
        def message_value(self, change):
            change.object.author_id = bob.pk
            return change.object.author.text

    rig = make_bus((Item, SOURCE), handler=Reassigning)
    fill(1)
    bob = Person.objects.create(text="Bob")
    rig.export()
    assert rig.messages() == [("1", "Bob")]
