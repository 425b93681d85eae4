"""What Avro costs, for keys and values, against JSON."""

from contextlib import ExitStack
from functools import partial
from typing import Any

from confluent_kafka import Message
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer

from benchmarks import items
from benchmarks.bench import Bench, Figures, Trials
from benchmarks.errors import BenchmarkError
from benchmarks.measures.exporting import warm_broker
from scripts.servers.registry import Registry

_SAMPLE = 1000


def throughput(bench: Bench) -> Trials:
    with ExitStack() as stack:
        url = stack.enter_context(Registry()).url
        read = AvroDeserializer(stack.enter_context(SchemaRegistryClient({"url": url})))
        warm_broker(bench)
        _avro(bench, url, read)  # The registry's first answers take seconds.
        return bench.take_turns({"json": partial(_json, bench), "avro": partial(_avro, bench, url, read)})


def _json(bench: Bench) -> Figures:
    rows = bench.options.rows
    with bench.database_with_backlog(rows) as database, bench.topic() as topic:
        spent = bench.call(database, "ours.export_backlog", topic=topic.name)
        size = topic.check(database.connection, rows)["value_bytes"]
    return {"rate": rows / spent["seconds"], "rows": rows, "value_bytes": size, **spent}


def _avro(bench: Bench, url: str, read: Any) -> Figures:
    rows = bench.options.rows
    with bench.database_with_backlog(rows) as database, bench.topic() as topic:
        spent = bench.call(database, "ours.export_backlog", topic=topic.name, registry_url=url, profile_as="avro")
        messages: dict[bytes | None, Message] = {message.key(): message for message in topic.messages()}
        if len(messages) != rows:
            raise BenchmarkError(f"The topic should have {rows} distinct keys. It has {len(messages)}.")
        sample = list(messages.values())[:: max(rows // _SAMPLE, 1)]
        items.check_values(database.connection, {read(one.key())["id"]: read(one.value()) for one in sample})
    size = sum(map(len, sample)) / len(sample)
    return {"rate": rows / spent["seconds"], "rows": rows, "value_bytes": size, **spent}
