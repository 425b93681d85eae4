"""What every measure works with: the servers, fresh databases and fresh processes."""

import hashlib
import itertools
import json
import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import psycopg

from benchmarks import items
from benchmarks.debezium import WarmConnect
from benchmarks.errors import BenchmarkError
from benchmarks.topics import Topic, new_topic
from benchmarks.waiting import wait_until
from scripts.servers import Kafka, Postgres

ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kafkabus"
PROFILES = CACHE / "profiles"

# fsync, synchronous_commit, full_page_writes and autovacuum stay on. No checkpoint falls inside a trial.
_POSTGRES = {"wal_level": "logical", "shared_buffers": "1GB", "max_wal_size": "8GB", "checkpoint_timeout": "1h"}
# A deleted topic's pages would otherwise be written out during a later trial.
_KAFKA = {"log.segment.delete.delay.ms": 0}
_SITE = {
    "DJANGO_SETTINGS_MODULE": "benchmarks.project.settings",
    "DEBUG": "false",
    "EXTRA_APPS": "",
    "LOG_LEVEL": "WARNING",
    "SECRET_KEY": secrets.token_hex(32),
}
_LONGEST_TRIAL = 3600

Figures = dict[str, float]
#: The figures of each repeat, by contender.
Trials = dict[str, list[Figures]]


@dataclass(frozen=True)
class Options:
    rows: int
    #: How many rows are given to the slow contenders, which take a transaction for each row.
    sample: int
    repeats: int
    batch_size: int
    threads: int
    seconds: int
    without: list[str]
    debezium: dict[str, str]
    profile: bool


@dataclass
class Database:
    name: str
    url: str
    connection: psycopg.Connection

    def vacuum_and_checkpoint(self) -> None:
        """Do this before a trial, so that PostgreSQL does not start it in the middle of one."""
        self.connection.execute("VACUUM ANALYZE")
        self.connection.execute("CHECKPOINT")


class Bench:
    def __init__(self, options: Options, servers: ExitStack) -> None:
        self.options = options
        self._servers = servers
        self._postgres = servers.enter_context(Postgres(_POSTGRES))
        self._kafka = servers.enter_context(Kafka(_KAFKA, heap="1g"))
        self.connection = servers.enter_context(psycopg.connect(self._postgres.url, autocommit=True))
        self._numbers = itertools.count()
        self._backlogs: dict[int, str] = {}

    @cached_property
    def connect(self) -> WarmConnect:
        return self._servers.enter_context(WarmConnect(self._kafka.bootstrap_servers))

    @property
    def tuning(self) -> dict[str, int]:
        return {"batch_size": self.options.batch_size, "threads": self.options.threads}

    def take_turns(self, contenders: Mapping[str, Callable[[], Figures]]) -> Trials:
        """Run the contenders in turn, round by round, so that a slow minute of the machine does not hit only one."""
        trials: Trials = {name: [] for name in contenders if name not in self.options.without}
        for _, name in itertools.product(range(self.options.repeats), trials):
            figures = contenders[name]()
            trials[name].append(figures)
            print(f"  {name:20}", *(f"{figure}={value:,.2f}" for figure, value in figures.items()), flush=True)
        return trials

    def topic(self) -> AbstractContextManager[Topic]:
        return new_topic(self._kafka.bootstrap_servers)

    def empty_database(self) -> AbstractContextManager[Database]:
        """A migrated database with no bus, and so with no trigger."""
        return self._copy(self._migrated)

    def database_with_backlog(self, rows: int) -> AbstractContextManager[Database]:
        """A database with a new bus, whose queue holds `rows` inserted rows."""
        if rows not in self._backlogs:
            with self._copy(self._migrated, keep=True) as database:
                self.call(database, "ours.add_bus")
                items.insert(database.connection, 1, rows)
                database.vacuum_and_checkpoint()
            self._backlogs[rows] = database.name
        return self._copy(self._backlogs[rows])

    def call(self, database: Database, function: str, *, app: str = "", profile_as: str = "", **arguments: Any) -> Any:
        """Call a function of benchmarks.project in a new process. `app` is a contender's Django app."""
        environment = {"EXTRA_APPS": app, "PYTHONPATH": str(_contender_packages())} if app else {}
        if profile_as and self.options.profile:
            PROFILES.mkdir(parents=True, exist_ok=True)
            environment["PROFILE_TO"] = str(PROFILES / profile_as)
        output = self._python(database, ["-m", "benchmarks.project", function, json.dumps(arguments)], environment)
        return json.loads(output.splitlines()[-1])

    @contextmanager
    def worker(self, database: Database, topic: Topic, sends: str = "state") -> Iterator[int]:
        """The process id of an `exchange_worker` that has exported a first row through a new bus."""
        self.call(database, "ours.add_bus", topic=topic.name, sends=sends)
        command = [sys.executable, "-m", "django", "exchange_worker"]
        with subprocess.Popen(command, cwd=ROOT, env=self._environment(database), stdout=subprocess.DEVNULL) as worker:
            try:
                items.insert(database.connection, 0, 0)
                wait_until(lambda: topic.size() or worker.poll() is not None, "the worker's first message")
                if worker.poll() is None:
                    yield worker.pid
                if worker.poll() is not None:
                    raise BenchmarkError(f"exchange_worker ended with the status {worker.returncode}.")
            finally:
                worker.kill()

    @cached_property
    def _migrated(self) -> str:
        with self._copy("template0", keep=True) as database:
            self._python(database, ["-m", "django", "migrate", "--run-syncdb"], {})
        return database.name

    @contextmanager
    def _copy(self, template: str, *, keep: bool = False) -> Iterator[Database]:
        name = f"trial{next(self._numbers)}"
        # Copying files writes no WAL, and ends with a checkpoint. Before version 15, PostgreSQL always copies files.
        strategy = "STRATEGY FILE_COPY" if self.connection.info.server_version >= 150000 else ""
        self.connection.execute(f"CREATE DATABASE {name} TEMPLATE {template} {strategy}")
        url = f"{self._postgres.url.rpartition('/')[0]}/{name}"
        try:
            with psycopg.connect(url, autocommit=True) as connection:
                yield Database(name, url, connection)
        finally:
            if not keep:
                self.connection.execute(f"DROP DATABASE {name} WITH (FORCE)")

    def _environment(self, database: Database) -> dict[str, str]:
        return {**os.environ, **_SITE, **self._kafka.environment, "DATABASE_URL": database.url}

    def _python(self, database: Database, arguments: list[str], environment: dict[str, str]) -> str:
        result = subprocess.run(
            [sys.executable, *arguments],
            cwd=ROOT,
            env=self._environment(database) | environment,
            stdout=subprocess.PIPE,
            text=True,
            timeout=_LONGEST_TRIAL,
            check=False,
        )
        if result.returncode:
            raise BenchmarkError(f"{' '.join(arguments[1:3])} failed; its error is above.")
        return result.stdout


def cpu_seconds(pid: int) -> float:
    """The processor time of all of the process's threads, in user and kernel mode."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _contender_packages() -> Path:
    requirements = Path(__file__).with_name("requirements.txt")
    digest = hashlib.sha256(requirements.read_bytes() + sys.version.encode()).hexdigest()[:12]
    packages = CACHE / f"contenders-{digest}"
    if not packages.exists():
        print(f"Installing the contenders to {packages}", file=sys.stderr)
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as folder:
            target = Path(folder, "packages")
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
            subprocess.run([*pip, f"--target={target}", f"--requirement={requirements}"], check=True)
            target.rename(packages)
    return packages
