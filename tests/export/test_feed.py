"""From the queue to batches: each key once, and none lost when a part fails."""

from collections import Counter

from django.db import transaction
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

from exchange.capture.registering import register_keys
from exchange.db.outbox import PAGE_ROWS
from exchange.handlers import ExportHandler
from exchange.models import Bus, Registration, RetryRow
from exchange.outgoing.exporter import export
from tests.export.test_runs import categories
from tests.sample.models import Category


def test_keys_are_sent_once_across_pages_and_past_the_memory_limit(make_bus, monkeypatch):
    monkeypatch.setattr("exchange.db.key_set._IN_MEMORY", 10)
    categories(50)
    rig = make_bus((Category, {"batch_size": 7}))
    source = rig.bus.sources.get()
    with transaction.atomic():
        for number in range(PAGE_ROWS + 100):
            register_keys(source.pk, [str(number % 49 + 1)])
        register_keys(source.pk, ["50", "1", "49"])
    run = rig.export()
    assert [key for key, _ in rig.messages()] == [str(pk) for pk in range(1, 51)]
    assert (run.total, rig.waiting()) == (50, 0)


class Picky(ExportHandler):
    failing = frozenset()

    def before_object(self, change):
        if change.key in Picky.failing:
            raise ValueError("Not today")


KEYS = st.integers(1, 12)


@seed(1)
@settings(
    max_examples=20, phases=[Phase.generate], deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    rows=st.lists(st.tuples(st.lists(KEYS, min_size=1, max_size=8), st.booleans()), min_size=1, max_size=6),
    failing=st.frozensets(KEYS, min_size=1, max_size=3),
    batch_size=st.sampled_from([1, 3, 250]),
    threads=st.sampled_from([1, 3]),
    on_error=st.sampled_from(Bus.OnError.values),
    part_bytes=st.sampled_from([50, 2**20]),
)
def test_every_key_is_sent_or_still_registered(
    make_bus, topic, monkeypatch, rows, failing, batch_size, threads, on_error, part_bytes
):
    monkeypatch.setattr("exchange.outgoing.reading.MAX_BYTES", part_bytes)
    Bus.objects.all().delete()
    if not Category.objects.exists():
        categories(10)
    rig = make_bus(
        (Category, {"batch_size": batch_size}), topic=topic, handler=Picky, threads=threads, on_error=on_error
    )
    for keys, forced in rows:
        register_keys(rig.bus.sources.get().pk, map(str, keys), forced=forced)
    registered = {str(key) for keys, _ in rows for key in keys}
    earlier = Counter(key for key, _ in rig.messages())

    def sent():
        return Counter(key for key, _ in rig.messages()) - earlier

    Picky.failing = failing
    export(rig.bus)
    first, waiting = sent(), set(Registration.objects.values_list("key", flat=True))
    assert first.keys() | waiting == registered
    assert registered & set(map(str, failing)) <= waiting
    assert set(first.values()) <= {1}

    Picky.failing = frozenset()
    RetryRow.objects.update(due_at=None)
    export(rig.bus)
    assert (sent().keys(), rig.waiting()) == (registered, 0)
