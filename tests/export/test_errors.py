"""Where several things fail in one run, none hides another."""

import threading

import pytest
from django.db import ProgrammingError

from exchange.db.snapshot import Rewritten
from exchange.errors import KafkaUnavailable
from exchange.handlers import ExportHandler
from exchange.kafka.producer import Producer
from exchange.models import UnconfirmedSend
from exchange.outgoing.encoder import Encoder
from exchange.outgoing.exporter import Exporter, export
from tests.export.test_runs import categories
from tests.faults.scenes import let_deadlines_pass
from tests.sample.models import Category, Tag
from tests.support import wait_until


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


@pytest.mark.postgres
@pytest.mark.parametrize(
    "cause", [Rewritten("sample_category"), ProgrammingError("No such column")], ids=["rewrite", "column"]
)
def test_a_restart_forgets_no_other_threads_unconfirmed_send(make_bus, monkeypatch, cause):
    sending, threads, encode, send = threading.Event(), [], Encoder.encode, Producer.send

    def meet_a_changed_table(self, source, keys, *arguments, **options):
        if keys == ["2"] and not threads:
            threads.append(threading.current_thread())
            sending.wait(30)
            raise cause
        return encode(self, source, keys, *arguments, **options)

    def time_out_later(self, records, *arguments):
        if sending.is_set():
            return send(self, records, *arguments)
        wait_until(lambda: threads)
        sending.set()
        threads[0].join(30)
        records[0].unconfirmed = True
        raise KafkaUnavailable("The delivery timed out")

    monkeypatch.setattr(Encoder, "encode", meet_a_changed_table)
    monkeypatch.setattr(Producer, "send", time_out_later)
    monkeypatch.setattr(Exporter, "_has_lost_column", lambda _self, error: isinstance(error, ProgrammingError))
    rig = make_bus((Category, {"batch_size": 1}), threads=2)
    categories(2)
    export(rig.bus, started_by="test")
    let_deadlines_pass()
    rig.export()
    assert not UnconfirmedSend.objects.exists()
    assert [key for key, _ in rig.messages()].count("1") == (1 if isinstance(cause, Rewritten) else 2)
