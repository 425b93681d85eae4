"""A private PostgreSQL cluster."""

import os
import secrets
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from scripts.servers.server import HOST, NotInstalled, Server

USER = "postgres"

# For data that is thrown away. Benchmarks and crash tests should keep PostgreSQL's own values.
NOT_DURABLE = {"fsync": "off", "full_page_writes": "off"}


def find_programs() -> Path:
    """The folder of the server's programs. Debian and Red Hat keep it off the PATH."""
    if named := os.environ.get("POSTGRES_PROGRAMS"):
        return Path(named)
    on_path = shutil.which("initdb")
    candidates = [Path(on_path).resolve().parent] if on_path else []
    for pattern in ("lib/postgresql/*/bin", "pgsql-*/bin"):
        candidates += sorted(Path("/usr").glob(pattern), reverse=True)
    for folder in candidates:
        if all((folder / program).exists() for program in ("initdb", "postgres", "pg_isready")):
            return folder
    raise NotInstalled("PostgreSQL's initdb was not found")


class Postgres(Server):
    """PostgreSQL on a free loopback port. `settings` are parameters, as in postgresql.conf."""

    name = "PostgreSQL"
    defaults = {"max_connections": 200, "unix_socket_directories": "", "wal_level": "logical"}
    stop_signal = signal.SIGINT
    # SIGQUIT is an immediate shutdown. SIGKILL would leave the back ends alive, holding the shared memory.
    kill_signal = signal.SIGQUIT
    refuses_root = True

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        self.programs = find_programs()
        # A superuser can run programs as the server's account, so other local users must not get in.
        self.password = secrets.token_hex(12)
        super().__init__(settings)

    @property
    def url(self) -> str:
        return f"postgres://{USER}:{self.password}@{HOST}:{self.port}/postgres"

    @property
    def environment(self) -> dict[str, str]:
        return {"DATABASE_URL": self.url}

    def _prepare(self) -> None:
        if self.data.exists():
            return
        password_file = self._write("password", self.password)
        login = [f"--username={USER}", f"--pwfile={password_file}", "--auth=scram-sha-256"]
        self._run([self.programs / "initdb", *login, "--encoding=UTF8", "--locale=C", "--no-sync", self.data])

    def _command(self) -> Sequence[str | Path]:
        settings = {"listen_addresses": HOST, "port": self.port, **self.settings}
        options = [f"--{name}={value}" for name, value in settings.items()]
        return [self.programs / "postgres", "-D", self.data, *options]

    def _is_ready(self, output: str) -> bool:
        probe = [str(self.programs / "pg_isready"), "-q", "-h", HOST, "-p", str(self.port), "-U", USER]
        return subprocess.run(probe, check=False).returncode == 0
