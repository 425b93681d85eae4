"""Previewing an object's message."""

import pytest

from exchange.handlers import ExportHandler
from exchange.outgoing.preview import preview
from tests.sample.models import Category, Tag


def test_an_objects_hooks_see_what_before_bus_wrote(make_bus):
    class Prepares(ExportHandler):
        def before_bus(self, run):
            Tag.objects.create(name=run.started_by)

        def message_value(self, change):
            return Tag.objects.get().name

    source = make_bus(Category, handler=Prepares).bus.sources.get()
    Category.objects.create(name="a")

    assert preview(source, "").value == b'"preview"'
    assert not Tag.objects.exists()


@pytest.mark.parametrize("hook", ["before_bus", "before_source", "before_batch"])
def test_after_bus_hears_of_a_hooks_error(make_bus, hook):
    heard = []
    hooks = {hook: lambda self, _: 1 / 0, "after_bus": lambda self, run, error: heard.append(type(error))}
    source = make_bus(Category, handler=type("Fails", (ExportHandler,), hooks)).bus.sources.get()

    with pytest.raises(ZeroDivisionError):
        preview(source, "1")

    assert heard == [ZeroDivisionError]
