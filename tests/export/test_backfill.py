"""Sending the rows that existed before a bus did."""

from django.core.management import call_command

from exchange.handlers import ExportHandler
from exchange.models import Backfill
from exchange.outgoing import backfill
from tests.export.test_runs import Prefixed, categories, elsewhere
from tests.sample.models import Category, Product, Seat, Stock


def test_existing_rows_go_in_source_order_while_live_changes_flow(make_bus, monkeypatch):
    class Busy(Prefixed):
        def before_batch(self, batch):
            elsewhere(lambda: Product.objects.get_or_create(pk=99, name="live"))

    monkeypatch.setattr(backfill, "ROWS_PER_RUN", 3)
    categories(7)
    Product.objects.bulk_create(Product(pk=pk, name="old") for pk in (1, 2, 3))
    rig = make_bus((Product, {"order": 2}), (Category, {"order": 1}), handler=Busy)
    call_command("exchange_backfill", rig.bus.name)
    call_command("exchange_export", rig.bus.name)

    assert [key.replace("Category:", "c").replace("Product:", "p") for key, _ in rig.messages()] == (
        ["c1", "c2", "c3", "c4", "c5", "c6", "p99", "c7", "p1", "p2", "p3", "p99"]
    )
    assert not Backfill.objects.filter(finished_at=None).exists()
    assert Backfill.objects.values_list("registered", "total").get(source__model="sample.Category") == (7, 7)


def test_the_command_counts_every_run_of_a_backfill(make_bus, monkeypatch, capsys):
    monkeypatch.setattr(backfill, "ROWS_PER_RUN", 3)
    rig = make_bus(Category)
    categories(7)
    earlier = rig.export()

    call_command("exchange_backfill", rig.bus.name, "--now")

    first, _, last = rig.bus.runs.filter(pk__gt=earlier.pk).order_by("pk")
    assert capsys.readouterr().out.startswith(f"Runs {first} to {last}, the last finished: 7 exported, 0 cancelled")


def test_repeats_are_included(make_bus):
    rig = make_bus(Category, idempotent=True)
    categories(2)
    rig.export()
    call_command("exchange_backfill", rig.bus.name)
    assert rig.export().exported == 2


def test_composite_keys_and_record_sets_are_walked_to_the_end(make_bus, monkeypatch):
    monkeypatch.setattr(backfill, "ROWS_PER_RUN", 2)
    Seat.objects.bulk_create(Seat(row=row, number=number) for row in "ab" for number in (1, 2, 10))
    Stock.objects.bulk_create(Stock(warehouse=name) for name in "aabbc")
    for source, count in ((Seat, 6), ((Stock, {"key_fields": ["warehouse"]}), 3)):
        rig = make_bus(source)
        call_command("exchange_backfill", rig.bus.name)
        rig.export()
        assert len(rig.state()) == count


def test_a_source_that_is_passed_over_does_not_keep_the_export_going(make_bus, monkeypatch):
    class Refusing(ExportHandler):
        def before_source(self, source):
            return False

    monkeypatch.setattr(backfill, "ROWS_PER_RUN", 2)
    categories(5)
    rig = make_bus(Category, handler=Refusing)
    call_command("exchange_backfill", rig.bus.name)
    rig.export()
    rig.export()
    assert rig.waiting() == 2
