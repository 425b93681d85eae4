"""Verifying a bus whose handler builds its own keys and values."""

import uuid
from xml.etree.ElementTree import Element

import pytest

from exchange.errors import ExchangeError
from exchange.handlers import NULL, ExportHandler
from exchange.models import SentKey
from exchange.outgoing.preview import preview
from exchange.verify import cases, flight
from exchange.verify.verifying import verify
from tests.sample.models import Product, Tag
from tests.verify.findings import check, delete, details, lose_changes, products, rename

once = pytest.mark.once


class ByName(ExportHandler):
    def message_key(self, change):
        if change.object.name == "broken":
            raise ValueError("no key")
        return NULL if change.object.name == "keyless" else change.object.name


class Picky(ExportHandler):
    def before_object(self, change):
        return not (change.deleted or change.object.name == "private")

    def message_value(self, change):
        if change.object.name == "broken":
            raise ValueError("no value")
        return NULL if change.object.name == "hidden" else {"name": change.object.name}


class MarksDeletions(ExportHandler):
    def message_value(self, change):
        return {"deleted": change.deleted}


def test_computed_keys_are_traced_by_their_addresses(make_bus):
    rig = make_bus(Product, handler=ByName, idempotent=True)
    products("moved", "deleted", "forgotten", "moving", "keyless")
    rig.export()
    rename(1, "arrived")
    delete(2)
    delete(3)
    lose_changes()
    SentKey.objects.filter(key="3").delete()
    rename(4, "there")

    assert check(rig, "repaired", repair=True) == {
        "missing": ["arrived"],
        "orphaned": ["moved", "deleted", "forgotten"],
        "waiting": ["there", "moving"],
        "keyless": ["sample.Product 5"],
    }
    assert set(rig.state()) == {"arrived", "there", None}


@once
@pytest.mark.parametrize(("serde", "build"), [("binary", lambda name: b"\xff\0" + name.encode()), ("xml", Element)])
def test_serdes_that_only_a_handler_can_feed(make_bus, serde, build):
    class Builds(ExportHandler):
        def message_key(self, change):
            return build(change.object.name)

        def message_value(self, change):
            return NULL if change.deleted else build(f"at{change.object.price}")

    rig = make_bus(Product, handler=Builds, key_serde=serde, value_serde=serde)
    products("kept", "cheap", "deleted")
    rig.export()
    Product.objects.filter(pk=2).update(price=5)
    delete(3)
    lose_changes()

    check(rig, "repaired", repair=True)

    assert rig.bus.verifications.get().counts == {"stale": 1, "orphaned": 1}


@once
def test_objects_may_share_a_key(make_bus):
    rig = make_bus(Product, handler=ByName)
    products("shared", "shared", "shared")
    rig.export()
    assert check(rig, "matched") == {}

    delete(rig.state()["shared"]["id"])
    lose_changes()

    assert check(rig, "repaired", repair=True) == {"stale": ["shared"]}
    assert Product.objects.filter(pk=rig.state()["shared"]["id"]).exists()


@once
def test_a_key_that_may_be_a_failing_objects_gets_no_tombstone(make_bus):
    rig = make_bus(Product, handler=ByName)
    products("alive")
    rig.export()
    rename(1, "broken")
    lose_changes()
    SentKey.objects.all().delete()

    assert check(rig, "incomplete", repair=True) == {"unchecked": ["sample.Product 1"], "unclaimed": ["alive"]}
    assert list(rig.state()) == ["alive"]


@once
def test_computed_topics_are_found_by_their_prefix(make_bus, make_topic):
    class TopicByName(ExportHandler):
        def topic_suffix(self, change):
            return change.object.name

    prefix = uuid.uuid4().hex
    old, new = (make_topic(f"{prefix}.{name}", partitions=1) for name in ("old", "new"))
    rig = make_bus(Product, handler=TopicByName, topic=f"{prefix}.*")
    products("old")
    rig.export()
    rename(1, "new")
    lose_changes()
    SentKey.objects.all().delete()

    assert check(rig, "repaired", repair=True) == {"missing": ["1"], "orphaned": ["1"]}
    assert (list(rig.state(old)), list(rig.state(new))) == ([], ["1"])


def test_skipped_and_failing_objects_are_never_repaired(make_bus):
    rig = make_bus(Product, handler=Picky, on_error="set_aside")
    products("a", "b", "c", "d", "e", "hidden")
    rig.export()
    rename(1, "private")
    delete(2)
    rename(3, "broken")
    rename(5, "hidden")
    lose_changes()
    rename(4, "broken")
    rig.export()

    assert check(rig, "incomplete", repair=True) == {
        "skipped": ["sample.Product 1", "sample.Product 2"],
        "unchecked": ["sample.Product 3"],
        "waiting": ["sample.Product 4"],
        "stale": ["5"],
    }
    assert details(rig, "unchecked") == ["ValueError: no value"]
    assert details(rig, "waiting") == [flight.SET_ASIDE]
    assert set(rig.state()) == {"1", "2", "3", "4"}


@once
def test_a_deletion_may_be_a_value(make_bus):
    rig = make_bus(Product, handler=MarksDeletions)
    products("marked", "lost")
    rig.export()
    delete(1)
    rig.export()
    delete(2)
    lose_changes()

    assert check(rig, "repaired", repair=True) == {"orphaned": ["2"]}
    assert rig.state() == {"1": {"deleted": True}, "2": {"deleted": True}}


@once
def test_a_made_up_object_never_carries_a_value(make_bus):
    class Both(ByName, MarksDeletions):
        pass

    rig = make_bus(Product, handler=Both)
    products("forgotten")
    rig.export()
    delete(1)
    lose_changes()
    SentKey.objects.all().delete()

    assert check(rig, "different", repair=True) == {"orphaned": ["forgotten"]}
    assert details(rig, "orphaned") == [cases.NO_TOMBSTONE]
    assert (len(rig.records()), rig.waiting()) == (1, 0)


@once
def test_a_value_that_never_repeats_is_not_called_stale(make_bus):
    class Stamps(ExportHandler):
        def message_value(self, change):
            return str(uuid.uuid4())

    rig = make_bus(Product, handler=Stamps)
    products("a")
    rig.export()

    assert check(rig, "incomplete") == {"unchecked": ["1"]}


@once
def test_an_object_that_fails_once_is_still_compared(make_bus):
    failures = [ValueError()]

    class Flaky(ExportHandler):
        def before_object(self, change):
            if failures:
                raise failures.pop()

    products("a")
    assert check(make_bus(Product, handler=Flaky), "repaired", repair=True) == {"missing": ["1"]}


def test_the_hooks_around_a_run_prepare_but_leave_no_trace(make_bus):
    class Prepares(ExportHandler):
        def before_bus(self, run):
            self.context["currency"] = "EUR"
            Tag.objects.create(name=run.started_by)

        def before_source(self, source):
            self.context["model"] = source.model.__name__

        def message_value(self, change):
            return self.context

        def after_object(self, change, metadata):
            Tag.objects.create(name="sent")

    rig = make_bus(Product, handler=Prepares)
    products("a")
    rig.export()

    assert check(rig, "matched") == {}
    assert sorted(Tag.objects.values_list("name", flat=True)) == ["sent", "test"]


@once
@pytest.mark.parametrize(
    ("hook", "act", "cause"),
    [
        ("before_bus", lambda self, run: False, "before_bus refuses"),
        ("before_object", lambda self, change: change.headers.update(ce_source="/mine"), "sets the header ce_source"),
        ("before_batch", lambda self, batch: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_handler_that_prevents_an_answer_fails_it(make_bus, hook, act, cause):
    rig = make_bus(Product, handler=type("Odd", (ExportHandler,), {hook: act}))
    products("a")

    record = verify(rig.bus, "test")

    assert record.status == "failed"
    assert cause in record.error


@once
def test_a_repair_that_the_run_passes_over_is_not_called_done(make_bus):
    class PassesOver(ExportHandler):
        def before_source(self, source):
            return False

    products("a")
    rig = make_bus(Product, handler=PassesOver)

    assert check(rig, "different", repair=True) == {"missing": ["1"]}
    assert rig.waiting() == 1


@once
def test_verify_and_preview_take_the_sources_as_the_handler_gives_them(make_bus, make_topic):
    class Chooses(ExportHandler):
        def sources(self):
            (chosen,) = (source for source in super().sources() if source.model is Product)
            chosen.headers["unit"] = self.context["unit"] = "kg"
            return [chosen]

        def message_value(self, change):
            return [self.context["unit"], change.headers["unit"]]

    prefix = uuid.uuid4().hex
    make_topic(f"{prefix}.product", partitions=1)
    Tag.objects.create(pk=1)
    rig = make_bus(Product, Tag, handler=Chooses, topic=f"{prefix}.*")
    products("a")
    rig.export()

    assert check(rig, "matched") == {"skipped": ["sample.Tag 1"]}
    of_products, of_tags = rig.bus.sources.all()
    assert preview(of_products, "1").value == b'["kg","kg"]'
    with pytest.raises(ExchangeError, match="would leave this model out"):
        preview(of_tags, "1")
