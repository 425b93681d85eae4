"""The hooks of an export handler: their order, and what each may do."""

import pytest

from exchange.handlers import NULL, ExportHandler
from exchange.models import OutgoingMessage
from tests.sample.models import Category, Product, Tag


@pytest.fixture
def two_models(make_bus, make_topic):
    """A bus of categories and tags, each with a topic."""

    def make(handler, **fields):
        prefix = make_topic()
        for suffix in ("category", "tag"):
            make_topic(f"{prefix}.{suffix}", partitions=1)
        rig = make_bus(Category, Tag, handler=handler, topic=f"{prefix}.*", **fields)
        rig.of = lambda suffix: rig.records(f"{prefix}.{suffix}")
        return rig

    return make


def test_hooks_are_called_in_order_and_not_for_a_source_without_changes(two_models):
    calls = []

    def recording(name):
        def hook(self, *arguments):
            calls.append(name)
            return getattr(ExportHandler, name)(self, *arguments)

        return hook

    order = [
        *("sources", "before_bus", "before_source", "before_batch", "before_object", "message_key", "topic_suffix"),
        *("message_value", "after_object", "after_batch", "after_source", "after_bus"),
    ]
    rig = two_models(type("Recording", (ExportHandler,), {name: recording(name) for name in order}))
    Tag.objects.create(name="t")
    rig.export()
    assert calls == order
    assert len(rig.of("tag")) == 1


def test_sources_can_be_reordered_resized_and_left_out(two_models):
    batches = []

    class Choosing(ExportHandler):
        def sources(self):
            categories, tags = super().sources()
            tags.order, tags.batch_size = 0, 2
            return [categories, tags] if batches else [tags]

        def before_batch(self, batch):
            batches.append((batch.source.model, len(batch.changes)))

    rig = two_models(Choosing)
    Category.objects.create(name="c")
    Tag.objects.bulk_create(Tag(name="t") for _ in range(3))
    rig.export()
    assert rig.waiting() == 1
    Tag.objects.create(name="t")
    rig.export()
    assert batches == [(Tag, 2), (Tag, 1), (Tag, 1), (Category, 1)]


def test_before_bus_can_cancel_the_run(make_bus):
    ended = []

    class Refusing(ExportHandler):
        def before_bus(self, run):
            return False

        def after_bus(self, run, error):
            ended.append(error)

    rig = make_bus(Category, handler=Refusing)
    Category.objects.create(name="c")
    rig.export(expect="cancelled")
    assert (rig.waiting(), rig.messages(), len(ended)) == (1, [], 1)


def test_a_refused_source_stays_and_a_refused_object_goes(two_models):
    class Refusing(ExportHandler):
        def before_source(self, source):
            return source.model is not Category

        def before_object(self, change):
            return change.object.name != "private"

    rig = two_models(Refusing)
    Category.objects.create(name="c")
    Tag.objects.create(name="private")
    Tag.objects.create(name="public")
    run = rig.export()
    assert (rig.waiting(), len(rig.of("category")), len(rig.of("tag"))) == (1, 0, 1)
    assert (run.skipped, sorted(rig.statuses())) == (1, ["exported", "skipped"])


def test_after_bus_hears_of_the_error(make_bus):
    errors = []

    class Failing(ExportHandler):
        def before_batch(self, batch):
            raise KeyError("prefetch")

        def after_bus(self, run, error):
            errors.append(error)

    rig = make_bus(Category, handler=Failing)
    Category.objects.create(name="c")
    rig.export(expect="failed")
    assert [type(error) for error in errors] == [KeyError]


def test_after_object_follows_the_commit_and_its_writes_do_not_echo(make_bus):
    seen = []

    class Marking(ExportHandler):
        def after_object(self, change, metadata):
            seen.append((metadata, OutgoingMessage.objects.get().offset))
            Category.objects.filter(pk=change.key).update(name="sent")

    rig, other = make_bus(Category, handler=Marking), make_bus(Category)
    Category.objects.create(pk=12, name="c")
    rig.export()
    [record], [(metadata, journalled)] = rig.records(), seen
    assert (metadata.topic, metadata.partition) == (rig.bus.topic, record.partition)
    assert metadata.offset == journalled == record.offset
    assert round(metadata.timestamp.timestamp() * 1000) == record.timestamp
    assert (metadata.serialized_key_size, metadata.serialized_value_size) == (2, len(record.value))
    assert (Category.objects.get().name, rig.waiting(), other.waiting()) == ("sent", 0, 2)


def test_hooks_in_the_snapshot_cannot_write_and_fail_alone(make_bus):
    class Writing(ExportHandler):
        def message_value(self, change):
            if change.key == 1:
                Product.objects.create(name="smuggled")
            return Product.objects.count()

    rig = make_bus(Category, handler=Writing, on_error="set_aside")
    Category.objects.create(pk=1, name="c")
    Category.objects.create(pk=2, name="c")
    rig.export()
    assert rig.state() == {"2": 0}
    assert "readonly" in rig.bus.messages.get(status="export_failed").text.replace("-", "")


def test_headers_are_layered_and_leak_to_no_sibling(two_models, make_handler):
    class Layering(ExportHandler):
        def before_bus(self, run):
            run.headers |= {"site": self.parameters["site"], "level": "run"}

        def before_source(self, source):
            if source.model is Category:
                source.headers["level"] = "source"

        def before_object(self, change):
            if change.object.name == "special":
                change.headers |= {"level": "объект", "none": None, "null": NULL, "empty": ""}

    rig = two_models(make_handler(Layering, site="north"), cloud_events=False)
    Category.objects.create(name="special")
    Category.objects.create(name="plain")
    Tag.objects.create(name="plain")
    rig.export()
    assert [record.headers for record in rig.of("category") + rig.of("tag")] == [
        {"site": b"north", "level": "объект".encode(), "none": None, "null": None, "empty": b""},
        {"site": b"north", "level": b"source"},
        {"site": b"north", "level": b"run"},
    ]


@pytest.mark.parametrize(
    ("hook", "result", "message"),
    [
        ("message_key", None, "Message key is not defined"),
        ("message_value", None, "Message value is not defined"),
        ("message_key", 5, '"string" takes str, not int'),
        ("message_value", {"row": Category()}, "cannot hold a value of type Category"),
        ("topic_suffix", "", "needs a suffix"),
        ("topic_suffix", "a b", "does not allow"),
    ],
)
def test_a_hooks_bad_result_is_named(make_bus, hook, result, message):
    rig = make_bus(Category, topic="unused.*", handler=type("Bad", (ExportHandler,), {hook: lambda *_: result}))
    Category.objects.create(name="c")
    assert message in rig.export(expect="failed").error
    assert rig.waiting() == 1


def test_a_handler_that_is_no_longer_in_the_code_is_named(make_bus, make_handler):
    rig = make_bus(Category, handler=make_handler("removed"))
    assert 'No handler is registered as "removed"' in rig.export(expect="failed").error
