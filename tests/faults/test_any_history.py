"""Any mix of writes, runs, failures and changed flags ends with the topic equal to the database."""

from contextlib import contextmanager, suppress

import pytest
from django.db import IntegrityError, transaction
from hypothesis import HealthCheck, Phase, example, given, seed, settings
from hypothesis import strategies as st

from exchange.handlers import ExportHandler
from exchange.models import Bus, MessageHash, Registration
from exchange.outgoing.backfill import start_backfill
from exchange.outgoing.exporter import export
from exchange.outgoing.upkeep import tidy_buses
from tests.faults.scenes import let_deadlines_pass
from tests.sample.models import Line, Order
from tests.support.buses import sql


class Fickle(ExportHandler):
    #: The order whose export currently fails.
    failing = None

    def before_object(self, change):
        if change.object and change.object.pk == Fickle.failing:
            raise ValueError("Not today")


class FickleWithOwnKey(Fickle):
    def message_key(self, change):
        return change.object.number


@contextmanager
def commits_fail():
    """Kafka takes a batch, and the database then refuses its commit."""
    sql("ALTER TABLE exchange_outgoingmessage RENAME TO away")
    try:
        yield
    finally:
        sql("ALTER TABLE away RENAME TO exchange_outgoingmessage")


class History:
    """Each method is a step that a history can take."""

    def __init__(self, rig):
        self.rig = rig

    def number(self, pk, number):
        """Gives an order a number. An order that had the number gets the old one in exchange, or is deleted."""
        old = Order.objects.filter(pk=pk).values_list("number", flat=True).first()
        holder = Order.objects.filter(number=number).exclude(pk=pk)
        holder.update(number="-") if old else holder.delete()
        Order.objects.update_or_create(pk=pk, defaults={"number": number})
        Order.objects.filter(number="-").update(number=old or "")

    def line(self, pk, order, quantity):
        with suppress(IntegrityError):
            Line.objects.update_or_create(pk=pk, defaults={"order_id": order, "quantity": quantity})

    def delete(self, model, pk):
        model.objects.filter(pk=pk).delete()

    def roll_back(self):
        with transaction.atomic():
            Order.objects.all().delete()
            transaction.set_rollback(True)

    def run(self, failing=None):
        Fickle.failing = failing
        export(self.rig.bus)

    def run_unsettled(self):
        with commits_fail():
            self.run()

    def set(self, field, value):
        self.rig.set(**{field: value})

    def lapse(self):
        let_deadlines_pass()

    def compact(self):
        tidy_buses()

    def forget_hashes(self):
        MessageHash.objects.all().delete()

    def backfill(self):
        start_backfill(self.rig.bus, "test")


def step(name, *arguments):
    return st.tuples(st.just(name), *arguments)


# There are few ids and values, so that earlier states recur and keys pass from one object to another.
PKS = st.sampled_from([1, 2, 3])
WRITES = st.one_of(
    step("number", PKS, st.sampled_from("abc")),
    step("line", PKS, PKS, st.sampled_from([1, 2])),
    step("delete", st.sampled_from([Order, Line]), PKS),
    step("roll_back"),
)
OPERATIONS = st.one_of(
    step("set", st.just("idempotent"), st.booleans()),
    step("set", st.just("on_error"), st.sampled_from(Bus.OnError.values)),
    step("set", st.just("threads"), st.sampled_from([1, 2])),
    st.tuples(st.sampled_from(["lapse", "compact", "forget_hashes", "backfill"])),
)
RUNS = st.one_of(step("run"), step("run", PKS), step("run_unsettled"))
ROUNDS = st.tuples(st.lists(WRITES, min_size=1, max_size=3), st.lists(OPERATIONS, max_size=1), RUNS)
HISTORIES = st.lists(ROUNDS, min_size=2, max_size=6).map(
    lambda rounds: [one for writes, operations, run in rounds for one in (*writes, *operations, run)]
)
SWAP, SWAP_BACK = ("number", 1, "b"), ("number", 1, "a")


@pytest.mark.parametrize(
    ("handler", "key_fields", "key"),
    [(Fickle, [], "pk"), (Fickle, ["number"], "number"), (FickleWithOwnKey, [], "number")],
    ids=["primary key", "natural key", "handler's key"],
)
@seed(1)
@settings(
    max_examples=8,
    phases=[Phase.explicit, Phase.generate],
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(steps=HISTORIES, batch_size=st.sampled_from([1, 250]))
@example(steps=[SWAP, ("run_unsettled",), SWAP_BACK], batch_size=250)
@example(steps=[("set", "on_error", "set_aside"), SWAP, ("run", 1), SWAP_BACK], batch_size=1)
def test_the_topic_ends_equal_to_the_database(make_bus, handler, key_fields, key, steps, batch_size):
    Bus.objects.all().delete()
    Order.objects.all().delete()
    source = {"children": ["lines"], "key_fields": key_fields, "batch_size": batch_size}
    rig = make_bus((Order, source), handler=handler, idempotent=True)
    history = History(rig)
    for name, *arguments in [("number", 1, "a"), ("number", 2, "b"), ("run",), *steps]:
        getattr(history, name)(*arguments)
    expected = {
        str(getattr(order, key)): (order.pk, order.number, set(order.lines.values_list("pk", "quantity")))
        for order in Order.objects.all()
    }

    # No message arrives late here, so the topic is right both before and after the unconfirmed sends expire.
    Registration.objects.update(due_at=None)
    for _ in range(2):
        history.run()
        assert expected == {
            key: (order["id"], order["number"], {(line["id"], line["quantity"]) for line in order["lines"]})
            for key, order in rig.state().items()
        }
        history.lapse()
    assert (rig.waiting(), rig.bus.runs.filter(status="in_doubt").count()) == (0, 0)
