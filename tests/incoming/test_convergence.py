"""In whatever order topics and partitions deliver, the replica ends equal to its source."""

import os
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from random import Random

import pytest
from django.db import connection

from exchange.incoming import inbox
from exchange.incoming.claims import due_messages
from exchange.incoming.processing import processor_for
from exchange.kafka.consumer import Received
from exchange.leases.holder import Holder
from exchange.models import Dependency, IncomingMessage
from tests.incoming.histories import Source, definition, random_schema, tables_of
from tests.support.waiting import wait_until

# SEEDS="0 500" tries more seeds. With 72, 79 and 89, an index on an expression blocks several messages at once.
SEEDS = range(*map(int, os.environ["SEEDS"].split())) if "SEEDS" in os.environ else (0, 1, 2, 72, 79, 89)


def shuffled(history, random, *, has_sequence):
    """The history in a random order. Without ce_sequence, a key's messages keep their order, as in a partition."""
    delays = defaultdict(lambda: random.choice([0, 0, 5, 30]) * random.random())
    order = sorted(history, key=lambda one: one[3] + delays[one[0]] + delays[one[:2]] + 8 * random.random())
    if has_sequence:
        return order
    of_key = defaultdict(list)
    for one in history:
        of_key[one[:2]].append(one)
    return [of_key[one[:2]].pop(0) for one in order]


def step(processor, random):
    processor._size = random.choice([1, 2, 5, 20, 200])
    return processor.step()


def by_turns(subscriptions, arrivals, random):
    with Holder() as holder, ExitStack() as stack:
        processors = [stack.enter_context(processor_for(one, holder, threading.Event())) for one in subscriptions]
        for _ in arrivals:
            if random.random() < 0.25:
                step(random.choice(processors), random)
        for _ in range(300):
            if not any(step(processor, random) for processor in processors):
                break


def at_once(subscriptions, arrivals, random):
    def work(subscription, random):
        with closing(connection), processor_for(subscription, holder, stop) as processor:
            while not stop.wait(0.005):
                step(processor, random)

    stop, workers = threading.Event(), (subscriptions * 3)[: max(len(subscriptions), 3)]
    with Holder() as holder, ThreadPoolExecutor(len(workers)) as pool:
        running = [pool.submit(work, one, Random(random.random())) for one in workers]
        try:
            for _ in arrivals:
                time.sleep(0.02 * random.random())
            wait_until(lambda: any(one.done() for one in running) or not due_messages().exists())
        finally:
            stop.set()
        for one in running:
            one.result()


@pytest.mark.parametrize(
    ("seed", "process"),
    [
        *((seed, by_turns) for seed in SEEDS),
        *(pytest.param(seed, at_once, marks=pytest.mark.postgres) for seed in SEEDS[::3]),
    ],
)
def test_the_replica_ends_equal_to_its_source(make_queue, make_handler, cluster, seed, process):
    random = Random(seed)
    kinds = random_schema(random)
    source = Source(kinds, random)
    history, has_sequence = list(source.history(25)), random.random() < 0.5
    lines = {
        kind.topic: {"model": f"sample.{kind.label}", "children": [c.label.lower() for c in kinds if c.owner is kind]}
        for kind in kinds
        if not kind.owner
    }

    def arrivals():
        for offset, (topic, key, value, number) in enumerate(shuffled(history, random, has_sequence=has_sequence)):
            headers = [("ce_sequence", b"%d" % number)] if has_sequence else []
            message = Received(topic, 0, offset, 0, key.encode(), value, headers)
            yield inbox.store(subscriptions.get(topic) or subscriptions["shop.*"], [(message, 0)])

    with tables_of(definition(kind, random) for kind in kinds) as made:
        handler, topics = make_handler("models", topics=lines), random.choice([["shop.*"], list(lines)])
        subscriptions = {topic: make_queue(handler, cluster=cluster, topic=topic).subscription for topic in topics}
        process(list(subscriptions.values()), arrivals(), random)

        left = IncomingMessage.objects.exclude(status__in=("processed", "processing_cancelled"), attempts=0)
        assert not left, "\n".join(map(str, [*kinds, *left.values_list("topic", "key", "status", "text", "raw_value")]))
        assert not Dependency.objects.exists()
        for kind, model in zip(kinds, made, strict=True):
            names = ["id", "name", *(f"{pointer.name}_id" for pointer in kind.pointers)]
            rows = model.objects.order_by("pk")
            assert list(rows.values(*names)) == [source.columns(kind, pk) for pk in sorted(source.rows[kind])]
            for row in rows if kind.links else ():
                assert {one.pk for one in row.links.all()} == source.rows[kind][row.pk]["links"]
