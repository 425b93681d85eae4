"""Kafka's Java client reads our messages, and would choose the same partitions for their keys."""

import subprocess
import uuid
from pathlib import Path

import pytest

from exchange.handlers import ExportHandler
from scripts.servers.java import class_path, find_java
from scripts.servers.kafka import POM
from tests.sample.models import Category

PARTITIONS = 7
VALUES = {
    # murmur2 handles the last 0 to 3 bytes separately, so there are keys of each length modulo four.
    "string": ["", "a", "42", "abc", "four", "ключ", "🚌 bus", '["north",3]'],
    "uuid": [uuid.uuid5(uuid.NAMESPACE_OID, str(number)) for number in range(8)],
    "integer": [0, 1, -1, 255, 256, 65536, 2**31 - 1, -(2**31)],
    "long": [0, 1, -1, 2**31, 2**32, 2**53 + 1, 2**63 - 1, -(2**63)],
}


class Listed(ExportHandler):
    def message_key(self, change):
        return VALUES[self.bus.key_serde][change.key]

    def message_value(self, change):
        return VALUES[self.bus.value_serde][-1 - change.key]


@pytest.mark.once
@pytest.mark.kafka
def test_java_reads_our_bytes_and_picks_the_same_partitions(make_bus, make_topic, bootstrap_servers):
    rigs = {
        name: make_bus(Category, handler=Listed, key_serde=name, value_serde=name, topic=make_topic(None, PARTITIONS))
        for name in VALUES
    }
    Category.objects.bulk_create(Category(pk=pk) for pk in range(8))
    for rig in rigs.values():
        rig.export()

    java = [find_java(), "-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "-cp", class_path(POM)]
    topics = [f"{name}={rig.bus.topic}" for name, rig in rigs.items()]
    output = subprocess.check_output([*java, Path(__file__).with_name("ReadTopic.java"), bootstrap_servers, *topics])

    names, keys, values, ours, javas = zip(*(line.split(",") for line in output.decode().split()), strict=True)
    assert sorted(zip(names, map(text, keys), map(text, values), strict=True)) == sorted(
        (name, str(key), str(value))
        for name, items in VALUES.items()
        for key, value in zip(items, reversed(items), strict=True)
    )
    assert ours == javas
    assert len(set(ours)) == PARTITIONS


def text(hexadecimal):
    return bytes.fromhex(hexadecimal).decode("utf-16-be")
