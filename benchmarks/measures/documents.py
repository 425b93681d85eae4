"""How fast documents of three levels reach Kafka."""

import json
from functools import partial
from typing import Any

from benchmarks.bench import Bench, Database, Figures, Trials
from benchmarks.errors import BenchmarkError
from benchmarks.topics import Topic, item_id

_DIVISOR = 4
_SAMPLE = 500


def throughput(bench: Bench) -> Trials:
    ours = partial(_trial, bench, "ours.export_backlog")
    contenders = {
        "floor": partial(_trial, bench, "catalog.export_by_hand", embeds=False),
        "kafkabus": partial(ours, embeds=True, profile_as="documents"),
        "prefetching": partial(ours, embeds=False, handler="prefetching", batch_size=1000),
    }
    contenders["kafkabus"]()  # This untimed run warms the broker up.
    return bench.take_turns(contenders)


def _trial(bench: Bench, function: str, *, embeds: bool, **arguments: Any) -> Figures:
    count = bench.options.rows // _DIVISOR
    with bench.empty_database() as database, bench.topic() as topic:
        bench.call(database, "catalog.fill", products=count, embeds=embeds)
        database.vacuum_and_checkpoint()
        spent = bench.call(database, function, topic=topic.name, **arguments)
        return {"rate": count / spent["seconds"], "rows": count, **spent, **_check(bench, database, topic, count)}


def _check(bench: Bench, database: Database, topic: Topic, count: int) -> Figures:
    """Raise BenchmarkError unless every key is there, and a sample of values equals what the ORM gives."""
    values = {item_id(message): message.value() for message in topic.messages()}
    if values.keys() != set(range(1, count + 1)):
        raise BenchmarkError(f"The topic should have the keys 1 to {count}. It has {len(values)} distinct keys.")
    ids = list(range(1, count + 1, max(count // _SAMPLE, 1)))
    for key, expected in bench.call(database, "catalog.documents", ids=ids).items():
        if json.loads(values[int(key)]) != expected:
            raise BenchmarkError(f"The topic has {values[int(key)]!r} for the document {expected}.")
    return {"value_bytes": sum(map(len, values.values())) / count}
