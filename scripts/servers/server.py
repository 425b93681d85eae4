"""The life cycle that all private servers share."""

import os
import pwd
import random
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

HOST = "127.0.0.1"
START_TIMEOUT = 120
STOP_TIMEOUT = 30


class ServerError(Exception):
    """A server could not be set up or started."""


class NotInstalled(ServerError):
    """A program that the server needs is not installed."""


def free_port() -> int:
    """A port below the ephemeral range, so that no client is given it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        with socket.socket() as probe:
            try:
                probe.bind((HOST, port))
            except OSError:
                continue
            return port


def exit_on_signals() -> None:
    """Turn the signals that end a script into SystemExit, so that its `with` blocks stop their servers."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))


class Server(ABC):
    """One server process with its data in a temporary folder.

    After `stop()` or `kill()`, `start()` brings it back on the same port and data, with the present
    `settings`. As a context manager it starts on entry, and on exit ends and deletes its data.
    """

    name: ClassVar[str]
    defaults: ClassVar[Mapping[str, object]]
    stop_signal: ClassVar[signal.Signals]
    kill_signal: ClassVar[signal.Signals]
    refuses_root: ClassVar[bool] = False

    def __init__(self, settings: Mapping[str, object] | None = None) -> None:
        self.settings = {**self.defaults, **(settings or {})}
        self.port = free_port()
        self.folder = Path(tempfile.mkdtemp(prefix="kafkabus-"))
        self.data = self.folder / "data"
        self.log = self.folder / "server.log"
        self._process: subprocess.Popen[bytes] | None = None
        self._account = pwd.getpwnam("nobody") if self.refuses_root and os.geteuid() == 0 else None
        self._hand_over(self.folder)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.destroy()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.destroy()

    @property
    @abstractmethod
    def environment(self) -> dict[str, str]:
        """The variables that point kafkabus at this server."""

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def pid(self) -> int:
        assert self._process
        return self._process.pid

    def start(self) -> None:
        """Block until the server takes clients. Raises ServerError, with its log, if it never does."""
        if self.running:
            return
        self._prepare()
        with self.log.open("ab") as log, self.log.open(errors="replace") as new_lines:
            new_lines.seek(log.tell())
            # The server gets its own process group, so that Ctrl-C ends the clients before their server.
            self._process = subprocess.Popen(
                self._command(), stdout=log, stderr=log, start_new_session=True, **self._process_options()
            )
            deadline = time.monotonic() + START_TIMEOUT
            output = ""
            while not self._is_ready(output):
                if not self.running or time.monotonic() > deadline:
                    self.kill()
                    raise ServerError(f"{self.name} did not start:\n{(output + new_lines.read())[-4000:]}")
                time.sleep(0.05)
                output += new_lines.read()

    def stop(self) -> None:
        """Shut down cleanly, and block until the server has gone."""
        self._end(self.stop_signal)

    def kill(self) -> None:
        """End as in a crash: the next start has to recover."""
        self._end(self.kill_signal)

    def destroy(self) -> None:
        """End the server and delete its data."""
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _end(self, number: signal.Signals) -> None:
        if self._process is None:
            return
        self._process.send_signal(number)
        try:
            self._process.wait(STOP_TIMEOUT)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
        self._process = None

    def _run(self, command: Sequence[str | Path]) -> None:
        result = subprocess.run(command, capture_output=True, text=True, check=False, **self._process_options())
        if result.returncode:
            raise ServerError(f"{self.name} could not be set up:\n{(result.stdout + result.stderr)[-4000:]}")

    def _process_options(self) -> dict[str, Any]:
        options: dict[str, Any] = {"cwd": self.folder, "stdin": subprocess.DEVNULL}
        if self._account:
            options |= {"user": self._account.pw_uid, "group": self._account.pw_gid, "extra_groups": []}
        return options

    def _write(self, name: str, text: str) -> Path:
        """Make a file in the server's folder, which only its account can enter."""
        path = self.folder / name
        path.write_text(text)
        self._hand_over(path)
        return path

    def _hand_over(self, path: Path) -> None:
        if self._account:
            os.chown(path, self._account.pw_uid, self._account.pw_gid)

    @abstractmethod
    def _prepare(self) -> None:
        """Write what the server reads at start. Data from an earlier start stays."""

    @abstractmethod
    def _command(self) -> Sequence[str | Path]: ...

    @abstractmethod
    def _is_ready(self, output: str) -> bool:
        """Whether the server takes clients, given what it has logged since this start."""
