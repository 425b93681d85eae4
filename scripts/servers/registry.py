"""Apicurio Registry, in memory, behind Confluent's API."""

import http.client
import json
import signal
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from scripts.servers.java import QUICK_START, find_java, unpacked
from scripts.servers.server import HOST, Server, ServerError

POM = Path(__file__).with_name("registry-pom.xml")
_API = "/apis/ccompat/v6"


class Registry(Server):
    """A schema registry on a free loopback port. `settings` are Java's system properties. A restart empties it."""

    name = "Apicurio Registry"
    defaults = {
        "quarkus.log.level": "WARN",
        'quarkus.log.category."io.quarkus".level': "INFO",
        # Its storage in memory hands out the same id to concurrent registrations, and then fails one of them.
        "quarkus.thread-pool.max-threads": 1,
    }
    stop_signal = kill_signal = signal.SIGKILL

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        self._java = [find_java(), *QUICK_START, "-XX:-UsePerfData"]
        (self._runner,) = unpacked(POM).glob("*-runner.jar")
        super().__init__(settings)

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}{_API}"

    @property
    def environment(self) -> dict[str, str]:
        return {"SCHEMA_REGISTRY_URL": self.url}

    def start(self) -> None:
        super().start()
        # BACKWARD is the default of Confluent's registry. Apicurio's default is to accept any schema.
        body = json.dumps({"compatibility": "BACKWARD"})
        with closing(http.client.HTTPConnection(HOST, self.port, timeout=60)) as client:
            client.request("PUT", f"{_API}/config", body, {"Content-Type": "application/json"})
            response = client.getresponse()
            if response.status != http.HTTPStatus.OK:
                raise ServerError(f"{self.name} refused its compatibility rule: {response.read().decode()}")

    def _prepare(self) -> None:
        """The registry needs no configuration file."""

    def _command(self) -> Sequence[str | Path]:
        own = {"quarkus.http.host": HOST, "quarkus.http.port": self.port, "java.io.tmpdir": self.folder}
        properties = [f"-D{name}={value}" for name, value in (self.settings | own).items()]
        return [*self._java, *properties, "-jar", self._runner]

    def _is_ready(self, output: str) -> bool:
        return "Listening on" in output
