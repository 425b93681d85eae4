"""The faults. Each is inflicted only after the exporter has been seen to export something."""

import random
import signal
import subprocess
import time
from collections.abc import Callable

from scripts.chaos_run.site import BUS, LOG_BUS, STEP_TIMEOUT, TIMEOUT, ChaosError, Site
from scripts.servers import Server

WORKER = ("exchange_worker",)
KILL_WORKER, KILL_COMMAND = "kill -9 of exchange_worker", "kill -9 of exchange_export"
FROZEN_WORKER = "frozen exchange_worker"
BROKER_CRASH, BROKER_RESTART = "broker crash", "broker restart"
DATABASE_CRASH, DATABASE_RESTART = "database crash", "database restart"

_JOURNAL_END = "SELECT coalesce(max(id), 0) FROM exchange_outgoingmessage"
_UNFINISHED = """
SELECT (SELECT count(*) FROM exchange_queue)
     + (SELECT count(*) FROM exchange_registration)
     + (SELECT count(*) FROM exchange_change)
     + (SELECT count(*) FROM exchange_exportrun WHERE status IN ('running', 'in_doubt'))
     + (SELECT count(*) FROM exchange_unconfirmedsend)
"""


def plan(count: int, rng: random.Random) -> list[str]:
    """The faults, shuffled, with at least one of each sort. Most are kills, since the others take long to pass."""

    def alternating(first: str, second: str, length: int) -> list[str]:
        return [(first, second)[number % 2] for number in range(length)]

    faults = alternating(BROKER_CRASH, BROKER_RESTART, max(count // 25, 1))
    faults += alternating(DATABASE_CRASH, DATABASE_RESTART, max(count // 12, 1))
    faults += [FROZEN_WORKER] * max(count // 25, 1)
    faults += alternating(KILL_WORKER, KILL_COMMAND, count - len(faults))
    rng.shuffle(faults)
    return faults


class Saboteur:
    """Keeps one exporter running, and inflicts faults on it and on the servers."""

    def __init__(self, site: Site, rng: random.Random) -> None:
        self.site = site
        self.rng = rng
        #: The longest time, in seconds, from freezing a worker to the first commit of its standby.
        self.longest_takeover = 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self._command: tuple[str, ...] = ()

    def inflict(self, fault: str) -> None:
        kafka, postgres = self.site.kafka, self.site.postgres
        if fault == KILL_WORKER:
            self._kill(WORKER, within=0.5)
        elif fault == KILL_COMMAND:
            self._kill(("exchange_export", self.rng.choice((BUS, LOG_BUS))), within=0.1)
        elif fault == FROZEN_WORKER:
            self._freeze()
        else:
            server = kafka if fault in (BROKER_CRASH, BROKER_RESTART) else postgres
            self._restart(server, server.kill if fault in (BROKER_CRASH, DATABASE_CRASH) else server.stop)

    def let_finish(self) -> None:
        """Run a worker until it has nothing left to do. Nothing is repaired or registered by hand."""
        self._wait(WORKER, lambda: not self.site.number(_UNFINISHED), "finish its work")

    def close(self) -> None:
        if self._process:
            self._process.kill()
            self._process.wait()
        self._command = ()

    def _kill(self, command: tuple[str, ...], within: float) -> None:
        # exchange_export may end by itself before the kill. It is then started and killed again.
        while True:
            self._see_at_work(command)
            time.sleep(self.rng.uniform(0, within))
            self.close()
            if self._process and self._process.returncode == -signal.SIGKILL:
                return

    def _freeze(self) -> None:
        """Freeze the worker until a standby has taken over. It wakes before or after its messages' deadline."""
        self._see_at_work(WORKER)
        frozen = self._process
        assert frozen
        try:
            time.sleep(self.rng.uniform(0, 0.5))
            frozen.send_signal(signal.SIGSTOP)
            since = time.monotonic()
            self._process, self._command = None, ()
            time.sleep(1)  # A commit that the frozen worker has already sent may still finish.
            self._see_at_work(WORKER)
            self.longest_takeover = max(self.longest_takeover, time.monotonic() - since)
            time.sleep(self.rng.uniform(0, 4 * TIMEOUT))
            frozen.send_signal(signal.SIGCONT)
            time.sleep(1)
            frozen.terminate()
            frozen.wait(STEP_TIMEOUT)
        finally:
            frozen.kill()

    def _restart(self, server: Server, end: Callable[[], None]) -> None:
        self._see_at_work(WORKER)
        self.site.disconnect()
        end()
        server.start()
        self._see_at_work(WORKER)

    def _see_at_work(self, command: tuple[str, ...]) -> None:
        if command != self._command:
            self.close()
        before = self.site.number(_JOURNAL_END)
        self._wait(command, lambda: self.site.number(_JOURNAL_END) > before, "export anything")

    def _wait(self, command: tuple[str, ...], condition: Callable[[], bool], aim: str) -> None:
        deadline = time.monotonic() + STEP_TIMEOUT
        while not condition():
            ended = self._process is None or self._process.poll() is not None
            if ended and self._command == WORKER:
                raise ChaosError("The worker has ended by itself.")
            if ended:
                self._process, self._command = self.site.manage(*command), command
            if time.monotonic() > deadline:
                raise ChaosError(f"{command[0]} did not {aim} within {STEP_TIMEOUT} s.")
            time.sleep(0.02)
