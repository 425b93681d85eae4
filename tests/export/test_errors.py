"""Where several things fail in one run, none hides another."""

import threading

from exchange.handlers import ExportHandler
from tests.export.test_runs import categories
from tests.sample.models import Category, Tag


def test_every_threads_error_is_kept(make_bus):
    all_three = threading.Barrier(3)

    class Failing(ExportHandler):
        def before_batch(self, batch):
            all_three.wait(30)
            raise ValueError(f"No price for {batch.changes[0].key}")

    rig = make_bus((Category, {"batch_size": 1}), handler=Failing, threads=3)
    categories(3)
    error = rig.export(expect="failed").error
    assert [f"No price for {pk}" in error for pk in (1, 2, 3)] == [True] * 3


def test_a_failing_after_object_skips_no_other_and_hides_no_failed_object(make_bus):
    class Failing(ExportHandler):
        def before_object(self, change):
            if change.key == 5:
                raise ValueError("No price for 5")

        def after_object(self, change, metadata):
            Tag.objects.create(name=change.key)
            if change.key in (1, 3):
                raise ValueError(f"No receipt for {change.key}")

    rig = make_bus(Category, handler=Failing)
    categories(5)
    error = rig.export(expect="failed").error
    assert sorted(Tag.objects.values_list("name", flat=True)) == ["2", "4"]
    assert [text in error for text in ("No receipt for 1", "No receipt for 3", "No price for 5")] == [True] * 3
    assert rig.waiting() == 1
