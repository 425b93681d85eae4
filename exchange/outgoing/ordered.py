"""Produces messages that may share a key, so that none is written unless the earlier ones of its key are."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from exchange.kafka.producer import Record, RecordRefused
from exchange.outgoing.pipeline import Pipeline


def produce_in_order(pipeline: Pipeline, records: Sequence[Record], deadline: float) -> None:
    """When this returns, each record is acknowledged, refused, or held back behind a refused record of its key."""
    try:
        pipeline.produce(records, deadline, ordered=True)
    except RecordRefused:
        pipeline.producers.close()
        _find_refused(pipeline, [record for record in records if record.partition is None])


def _find_refused(pipeline: Pipeline, records: list[Record]) -> None:
    """Find out which records the broker refused, since it does not say.

    They are sent in rounds of one record for each key, so that none can overtake a refused one.
    """
    rounds, seen = defaultdict(list), Counter[tuple[str, bytes | None]]()
    for record in records:
        record.refusal = ""
        rounds[0 if record.key is None else seen[record.topic, record.key]].append(record)
        seen[record.topic, record.key] += 1
    held: set[tuple[str, bytes | None]] = set()
    for some in rounds.values():
        if free := [record for record in some if (record.topic, record.key) not in held]:
            pipeline.produce(free, pipeline.write_ahead(free))
            held.update((record.topic, record.key) for record in free if record.refusal)
    for record in records:
        if (record.topic, record.key) in held:
            record.unconfirmed = False  # An ordered producer writes nothing behind a refused record.
