"""Three Apache Kafka nodes, of which any one may be lost."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from scripts.servers.kafka import Kafka

_SETTINGS = {
    "default.replication.factor": 3,
    "min.insync.replicas": 2,
    "offsets.topic.replication.factor": 3,
    # The cluster notices a killed node after 3 s instead of 9.
    "broker.heartbeat.interval.ms": 300,
    "broker.session.timeout.ms": 3000,
}


@contextmanager
def kafka_cluster() -> Iterator[list[Kafka]]:
    """The running nodes. Each is a broker and a controller."""
    with ExitStack() as stack:
        nodes = []
        for _ in range(3):
            nodes.append(Kafka(_SETTINGS, heap="256m"))
            stack.callback(nodes[-1].destroy)
        for node in nodes:
            node.join(nodes)
        with ThreadPoolExecutor(len(nodes)) as pool:
            list(pool.map(Kafka.start, nodes))
        yield nodes
