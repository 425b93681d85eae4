"""The runs of a continuous bus, performed one call at a time, so that a test decides what happens between them."""

import json
import threading
from contextlib import ExitStack, closing

import pytest

from exchange.db import connections
from exchange.kafka.producer import Producer
from exchange.leases.holder import Holder
from exchange.models import ExportRun
from exchange.outgoing import exporter
from exchange.outgoing.run import Run
from exchange.outgoing.shared_log import SharedLog
from exchange.outgoing.short import policy, runs
from tests.sample.models import Category


class Series:
    def __init__(self, rig, stack, pool):
        self._own = connections.current()
        self.connection = stack.enter_context(closing(pool.connection(self))) if pool else self._own
        holder, self.stop = stack.enter_context(Holder()), threading.Event()
        with connections.as_default(self.connection):
            self.exporter = stack.enter_context(
                closing(exporter.Exporter(rig.bus, holder, stop=self.stop, is_continuous=True))
            )
        self.lease = stack.enter_context(self.exporter.turn(wait=False))
        self.log = SharedLog(rig.bus, ExportRun(bus_id=rig.bus.pk, started_by="worker"))
        self.full_runs = 0
        self._produced = []
        #: Each is called once, after one of the next produces, while that batch is not yet committed.
        self.after_produces = []

    def run(self, *after_produces):
        """Returns the error, if any. Short runs follow one another until they find nothing."""
        self.after_produces = list(after_produces)
        with connections.as_default(self.connection):
            return self.exporter.run(self.lease, self.log).error

    def kind_of_run(self, *after_produces):
        """Runs, and says whether that took a "full" run or only "short" ones."""
        before = self.full_runs
        assert self.run(*after_produces) is None
        assert not self.after_produces
        return "short" if self.full_runs == before else "full"

    def reconnect(self):
        self.connection.close()
        self.connection.lender.close()

    @property
    def values(self):
        """The JSON values that were produced, to any topic, in order."""
        return [value and json.loads(value) for value in self._produced]

    def names(self):
        return [value.get("after", value)["name"] for value in self.values]

    def produced(self, records):
        self._produced += [record.value for record in records]
        if self.after_produces:
            with connections.as_default(self._own):
                self.after_produces.pop(0)()


@pytest.fixture
def make_series(transactional_db, pool, monkeypatch):
    """`make_series(rig)` takes the bus's lease, and performs a first run, which is always a full one."""
    # No pause or interval may depend on how fast the test is.
    monkeypatch.setattr(policy, "_SHORTEST_PAUSE", 0)
    monkeypatch.setattr(policy, "_BUSY_FOR", 600)
    monkeypatch.setattr(runs, "_COMMIT_EVERY", 600)
    monkeypatch.setattr(exporter, "_RECOVERY_EVERY", 600)
    send_run, produce = Run.send, Producer.send

    def make(rig, *, is_pooled=True):
        series = Series(rig, stack, pool if is_pooled else None)

        def counted(*arguments):
            series.full_runs += 1
            return send_run(*arguments)

        monkeypatch.setattr(Run, "send", counted)
        monkeypatch.setattr(Producer, "send", lambda *arguments: (produce(*arguments), series.produced(arguments[1])))
        assert (series.kind_of_run(), series.run()) == ("full", None)
        return series

    with ExitStack() as stack:
        yield make


@pytest.fixture
def start_series(make_bus, make_series, make_topic):
    """`start_series(*sources, **fields)` gives a Rig and its series, which has sent the category 1 as "first"."""

    def start(*sources, is_pooled=True, **fields):
        if len(sources) > 1:
            fields["topic"] = f"{(prefix := make_topic(partitions=1))}.*"
            for model in sources:
                make_topic(f"{prefix}.{model._meta.model_name}", partitions=1)
        rig = make_bus(*sources or [Category], **fields)
        Category.objects.create(pk=1, name="first")
        return rig, make_series(rig, is_pooled=is_pooled)

    return start
