"""A standalone Kafka Connect worker, and Debezium's PostgreSQL connector on it."""

import http.client
import json
import signal
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from scripts.servers.java import QUICK_START, class_path, find_java
from scripts.servers.server import HOST, START_TIMEOUT, Server, ServerError

if TYPE_CHECKING:  # CI fetches the jars before any package is installed.
    import psycopg

POM, SINK_POM = (Path(__file__).with_name(f"{name}-pom.xml") for name in ("connect", "sink"))


class Connect(Server):
    """Kafka Connect on a free loopback port. `settings` are the worker's, and `jvm` are Java's options."""

    name = "Kafka Connect"
    pom = POM
    defaults = {
        "key.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "plugin.discovery": "service_load",
        "connector.client.config.override.policy": "All",
        "producer.acks": "all",
    }
    stop_signal = kill_signal = signal.SIGKILL

    def __init__(
        self, bootstrap_servers: str, settings: Mapping[str, object] | None = None, *, jvm: Sequence[str] = QUICK_START
    ) -> None:
        self._java = [find_java(), *jvm, "-XX:-UsePerfData", "-cp", class_path(self.pom)]
        super().__init__({"bootstrap.servers": bootstrap_servers, **(settings or {})})
        self._properties = self.folder / "worker.properties"

    @property
    def environment(self) -> dict[str, str]:
        return {}

    def call(self, method: str, path: str, body: object = None) -> Any:
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=120)) as client:
            client.request(method, path, json.dumps(body) if body else None, {"Content-Type": "application/json"})
            response = client.getresponse()
            text = response.read().decode()
        if response.status >= 400:
            raise ServerError(f"Kafka Connect refused {method} {path}: {text}")
        return text and json.loads(text)

    def _prepare(self) -> None:
        own = {"listeners": f"http://{HOST}:{self.port}", "offset.storage.file.filename": self.folder / "offsets"}
        self._properties.write_text("".join(f"{name}={value}\n" for name, value in (self.settings | own).items()))

    def _command(self) -> Sequence[str | Path]:
        logging = [
            "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
            "-Dorg.slf4j.simpleLogger.log.org.apache.kafka.connect.runtime.Connect=info",
        ]
        return [*self._java, *logging, "org.apache.kafka.connect.cli.ConnectStandalone", self._properties]

    def _is_ready(self, output: str) -> bool:
        return "Kafka Connect started" in output


class SinkConnect(Connect):
    """Kafka Connect with Debezium's JDBC sink in place of its source connector."""

    pom = SINK_POM


class Connector:
    """A connector on a Connect worker. As a context manager, it is created on entry and deleted on exit."""

    def __init__(self, connect: Connect, name: str, config: Mapping[str, object]) -> None:
        self.connect = connect
        self.name = name
        self.config = config
        self._path = f"/connectors/{name}"

    def __enter__(self) -> Self:
        try:
            self.create()
        except BaseException:
            self.delete()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.delete()

    def create(self) -> None:
        self.connect.call("PUT", f"{self._path}/config", {name: str(value) for name, value in self.config.items()})

    def delete(self) -> None:
        if self.name in self.connect.call("GET", "/connectors"):
            self.connect.call("DELETE", self._path)

    def wait_until(
        self, condition: Callable[[], object], what: str, *, timeout: float = START_TIMEOUT, every: float = 0.05
    ) -> None:
        """Raises ServerError at the time-out, or as soon as a task has failed: the worker outlives its tasks."""
        deadline = time.monotonic() + timeout
        while not condition():
            for task in self.connect.call("GET", f"{self._path}/status")["tasks"]:
                if task["state"] == "FAILED":
                    raise ServerError(f"The connector {self.name} failed: {task['trace'][:3000]}")
            if time.monotonic() > deadline:
                raise ServerError(f"Waited {timeout:.0f} s in vain for {what}.")
            time.sleep(every)


class Debezium(Connector):
    """Streams `tables`, such as "public.item", to the topics "<name>.public.item", which must exist.

    `database` is in autocommit, on a server with wal_level=logical. `options` add to Debezium's defaults.
    """

    def __init__(
        self,
        connect: Connect,
        database: "psycopg.Connection[Any]",
        name: str,
        tables: Sequence[str],
        options: Mapping[str, object] | None = None,
    ) -> None:
        login = database.info
        config = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": login.host,
            "database.port": login.port,
            "database.user": login.user,
            "database.password": login.password,
            "database.dbname": login.dbname,
            "plugin.name": "pgoutput",
            "slot.name": name,
            "topic.prefix": name,
            "table.include.list": ",".join(tables),
            "publication.name": name,
            "publication.autocreate.mode": "filtered",
        }
        super().__init__(connect, name, config | dict(options or {}))
        self.database = database

    def create(self) -> None:
        """Blocks until the snapshot is over and changes are streamed."""
        super().create()
        query = """
            SELECT FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
            WHERE slot_name = %s AND state = 'streaming'
        """
        self.wait_until(lambda: self.database.execute(query, [self.name]).rowcount, "Debezium to stream")

    def delete(self) -> None:
        """Deletes the connector. Its replication slot stays until the database is dropped."""
        super().delete()
        self._wait_for_release()

    @contextmanager
    def stopped(self) -> Iterator[None]:
        """Stops the connector for the block. A paused connector would go on reading ahead."""
        self.connect.call("PUT", f"{self._path}/stop")
        self._wait_for_release()
        yield
        self.connect.call("PUT", f"{self._path}/resume")

    def _wait_for_release(self) -> None:
        query = "SELECT FROM pg_replication_slots WHERE slot_name = %s AND active"
        deadline = time.monotonic() + START_TIMEOUT
        while self.database.execute(query, [self.name]).rowcount:
            if time.monotonic() > deadline:
                raise ServerError("Debezium did not let go of its slot.")
            time.sleep(0.05)
