"""PgBouncer in transaction mode, in front of a private PostgreSQL."""

import os
import shutil
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path

from scripts.servers.postgres import USER, Postgres
from scripts.servers.server import HOST, NotInstalled, Server


class PgBouncer(Server):
    """PgBouncer on a free loopback port. `settings` go into pgbouncer.ini."""

    name = "PgBouncer"
    defaults = {
        "pool_mode": "transaction",
        "auth_type": "scram-sha-256",
        "unix_socket_dir": "",
        # Reset the connection after every transaction, so that code which relies on session state fails at once.
        "server_round_robin": 1,
        "server_reset_query": "DISCARD ALL",
        "server_reset_query_always": 1,
    }
    stop_signal = signal.SIGTERM
    kill_signal = signal.SIGKILL
    refuses_root = True

    def __init__(self, postgres: Postgres, settings: Mapping[str, object] | None = None) -> None:
        program = shutil.which("pgbouncer", path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin"]))
        if program is None:
            raise NotInstalled("pgbouncer was not found")
        self._program = program
        self._postgres = postgres
        super().__init__(settings)

    @property
    def url(self) -> str:
        return f"postgres://{USER}:{self._postgres.password}@{HOST}:{self.port}/postgres"

    @property
    def environment(self) -> dict[str, str]:
        return {"DATABASE_URL": self.url}

    def _prepare(self) -> None:
        users = self._write("users", f'"{USER}" "{self._postgres.password}"\n')
        settings = {"listen_addr": HOST, "listen_port": self.port, "auth_file": users, **self.settings}
        lines = ["[databases]", f"* = host={HOST} port={self._postgres.port}", "[pgbouncer]"]
        lines += [f"{name} = {value}" for name, value in settings.items()]
        self._write("pgbouncer.ini", "\n".join(lines) + "\n")

    def _command(self) -> Sequence[str | Path]:
        return [self._program, "pgbouncer.ini"]

    def _is_ready(self, output: str) -> bool:
        return "process up" in output
