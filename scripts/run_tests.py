"""`scripts/test`: pytest on SQLite and then on PostgreSQL, against Apache Kafka."""

import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import ExitStack

from pytest import ExitCode

from scripts.servers import Kafka, NotInstalled, Postgres, Server, ServerError, exit_on_signals
from scripts.servers.postgres import NOT_DURABLE
from scripts.servers.registry import Registry

# The variable that names a server, how to make one, and what is left out without it.
SERVERS: list[tuple[str, Callable[[], Server], str]] = [
    ("DATABASE_URL", lambda: Postgres(NOT_DURABLE), "the PostgreSQL pass"),
    ("KAFKA_BOOTSTRAP_SERVERS", Kafka, "tests that need Apache Kafka (the rest used the built-in broker)"),
    ("SCHEMA_REGISTRY_URL", Registry, "tests that need a schema registry"),
]

# Tests mostly wait for servers and child processes, so there are more workers than cores.
WORKERS = min(2 * (os.cpu_count() or 1), 8)
WHOLE_SUITE = [f"--numprocesses={WORKERS}", "--dist=loadfile", "--no-loadscope-reorder", "--durations=15"]

# The tests that depend most on Django's internals: the SQL compiler, connections, transactions and the schema editor.
DJANGO_INTERNALS = [
    "tests/capture",
    "tests/change_log/test_values.py",
    "tests/change_log/test_writers.py",
    "tests/documents",
    "tests/faults/test_host_settings.py",
    "tests/storage",
    "tests/tables",
]


def start_servers(stack: ExitStack) -> list[str]:
    """Start each server that has no variable in the environment, and set that variable. Returns what is left out."""
    left_out = []
    for variable, make_server, loss in SERVERS:
        if os.environ.get(variable):
            print(f"Using the server in {variable}", flush=True)
            continue
        try:
            server = make_server()
        except NotInstalled as error:
            if os.environ.get("CI") == "true":
                raise ServerError(f"{error}, and under CI=true nothing may be left out.") from error
            left_out.append(f"{loss}: {error}")
        else:
            print(f"Starting {server.name}", flush=True)
            os.environ.update(stack.enter_context(server).environment)
    return left_out


def run_pytest(database: str, url: str, arguments: list[str], python: str) -> int:
    print(f"\nTests on {database}", flush=True)
    with subprocess.Popen([python, "-m", "pytest", *arguments], env=os.environ | {"DATABASE_URL": url}) as pytest:
        try:
            return pytest.wait()
        finally:
            # When this script is ended, pytest still tears its fixtures down before the servers go.
            pytest.terminate()


def run_passes(arguments: list[str], *, postgres_only: bool) -> dict[str, int]:
    url, django6 = os.environ.get("DATABASE_URL", ""), os.environ.get("DJANGO6_PYTHON")
    chosen = arguments or WHOLE_SUITE
    passes = {}
    if not postgres_only:
        passes["SQLite"] = ("", ["--without-once", *chosen] if url else chosen, sys.executable)
    if url and django6:
        passes["PostgreSQL, Django 6"] = (url, chosen, django6)
        short = arguments or ["--without-once", *WHOLE_SUITE, *DJANGO_INTERNALS]
        passes["PostgreSQL, Django 5.2"] = (url, short, sys.executable)
    elif url:
        passes["PostgreSQL"] = (url, chosen, sys.executable)
    return {name: run_pytest(name, *how) for name, how in passes.items()}


def main() -> int:
    exit_on_signals()
    # The JVMs are short-lived: the optimising compiler would take more of the cores than it gives back.
    os.environ.setdefault("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1")
    arguments = [argument for argument in sys.argv[1:] if argument != "--postgres-only"]
    with ExitStack() as stack:
        left_out = start_servers(stack)
        results = run_passes(arguments, postgres_only="--postgres-only" in sys.argv)
    print()
    outcomes: dict[int, str] = {ExitCode.OK: "passed", ExitCode.NO_TESTS_COLLECTED: "no tests selected"}
    for database, code in results.items():
        print(f"{database}: {outcomes.get(code, 'FAILED')}")
    for loss in left_out:
        print(f"LEFT OUT: {loss}")
    # A selection may be empty in one pass, but not in all.
    return 0 if set(results.values()) - {ExitCode.NO_TESTS_COLLECTED} == {ExitCode.OK} else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except ServerError as error:
        sys.exit(str(error))
