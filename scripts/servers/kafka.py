"""One Apache Kafka node. It is its own KRaft controller, unless it joins others."""

import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

from scripts.servers.java import class_path, find_java
from scripts.servers.server import HOST, Server, free_port

POM = Path(__file__).with_name("pom.xml")


class Kafka(Server):
    """Apache Kafka on free loopback ports. `settings` go into server.properties.

    `listeners` maps the names of further listeners to their security protocols. `addresses` has each one's address.
    `scram` gives the passwords of users for both SCRAM mechanisms. `jvm` are further options for Java.
    """

    name = "Apache Kafka"
    defaults = {
        "auto.create.topics.enable": "false",
        # Under group.protocol=consumer, each step of a rebalance waits for a heartbeat: 5 s by default.
        "group.consumer.heartbeat.interval.ms": 500,
        "group.consumer.min.heartbeat.interval.ms": 500,
        "group.initial.rebalance.delay.ms": 0,
        # The default of 128 MB would take a quarter of the heap.
        "log.cleaner.dedupe.buffer.size": 8 * 2**20,
        "offsets.topic.num.partitions": 1,
        "offsets.topic.replication.factor": 1,
        "share.coordinator.state.topic.min.isr": 1,
        "share.coordinator.state.topic.replication.factor": 1,
        "transaction.state.log.min.isr": 1,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
    }
    stop_signal = signal.SIGTERM
    kill_signal = signal.SIGKILL

    def __init__(
        self,
        settings: Mapping[str, object] | None = None,
        *,
        heap: str = "512m",
        listeners: Mapping[str, str] | None = None,
        scram: Mapping[str, str] | None = None,
        jvm: Sequence[str] = (),
    ) -> None:
        self._java = [
            find_java(),
            f"-Xmx{heap}",
            "-XX:+UseSerialGC",
            # Otherwise a killed JVM leaves a file in the temporary folder.
            "-XX:-UsePerfData",
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
            *jvm,
            "-cp",
            class_path(POM),
        ]
        super().__init__(settings)
        self._controller_port = free_port()
        self.node_id = 1
        self._voters = [self]
        self._properties = self.folder / "server.properties"
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._scram = scram or {}
        self.addresses = {"PLAINTEXT": self.bootstrap_servers}
        self.addresses |= {name: f"{HOST}:{free_port()}" for name in listeners or ()}

    @property
    def bootstrap_servers(self) -> str:
        return f"{HOST}:{self.port}"

    @property
    def environment(self) -> dict[str, str]:
        return {"KAFKA_BOOTSTRAP_SERVERS": self.bootstrap_servers}

    def join(self, nodes: Sequence["Kafka"]) -> None:
        """Make this node one of `nodes`, which form a cluster. No node is ready until a majority has been started."""
        self.node_id, self._voters = nodes.index(self) + 1, list(nodes)

    def _prepare(self) -> None:
        controller = f"{HOST}:{self._controller_port}"
        listeners = ",".join(f"{name}://{address}" for name, address in self.addresses.items())
        voters = [f"{node.node_id}@{HOST}:{node._controller_port}" for node in self._voters]
        settings = {
            "node.id": self.node_id,
            "process.roles": "broker,controller",
            "listeners": f"{listeners},CONTROLLER://{controller}",
            "advertised.listeners": listeners,
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": ",".join(voters),
            "log.dirs": self.data,
            **self.settings,
        }
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
        if not self.data.exists():
            options = [f"--cluster-id=kafkabus{self._voters[0].port:013}A", f"--config={self._properties}"]
            options += [
                f"--add-scram=SCRAM-SHA-{bits}=[name={user},password={password}]"
                for user, password in self._scram.items()
                for bits in (256, 512)
            ]
            self._run([*self._java, "kafka.tools.StorageTool", "format", *options])

    def _command(self) -> Sequence[str | Path]:
        return [*self._java, "kafka.Kafka", self._properties]

    def _is_ready(self, output: str) -> bool:
        # The port opens well before the node can serve.
        return "Kafka Server started" in output
