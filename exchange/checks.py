"""System checks, which explain a wrong set-up at start-up instead of letting a run fail."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage, Error, Tags, Warning, register
from django.db import DEFAULT_DB_ALIAS, connection, router

from exchange.conf import Options
from exchange.edits.migrations import pending_notices
from exchange.mapping.topics import TABLE_PREFIX
from exchange.models.client_options import RESERVED
from exchange.transfer.whole import unknown_names

_SHORTEST_KEY = 32
# In seconds. A task must be allowed to outlast the longest time-out for Kafka that a flow can have.
_SHORTEST_TASK = 900
_BROKERS = ("orm", "redis", "django_redis", "sqs", "iron_mq", "mongo", "broker_class")
_CREDENTIALS = ("oauth_cb", "sasl.password", "sasl.oauthbearer.config", "sasl.oauthbearer.client.secret")


def _is_texts(value: Any) -> bool:
    return isinstance(value, list | tuple | set | frozenset) and all(isinstance(item, str) for item in value)


_FORMS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "ENVIRONMENT": (lambda value: isinstance(value, str), "a string"),
    "MONITORING_TOKEN": (lambda value: isinstance(value, str), "a string"),
    "ALLOWED_MODELS": (_is_texts, 'a list, such as ["shop.*"]'),
    "ALLOWED_TABLES": (
        lambda value: _is_texts(value) and all(map(_is_table_pattern, value)),
        'a list of patterns for schema.name, such as ["public.*"]',
    ),
    "KAFKA": (lambda value: isinstance(value, Mapping), 'a dict of librdkafka options, such as {"debug": "broker"}'),
    "SECRET_KEYS": (
        lambda value: isinstance(value, list | tuple) and _is_texts(value) and all(map(_is_long, value)),
        f"a list of random strings of at least {_SHORTEST_KEY} characters, the newest first",
    ),
    "CONFIGURATION_FILE": (lambda value: isinstance(value, str | PathLike | None), "a path"),
    "READ_ONLY_CONFIGURATION": (lambda value: isinstance(value, bool), "True or False"),
    "OPENTELEMETRY": (lambda value: value is None or isinstance(value, bool), "True, False or None"),
    "DOWNLOAD_LIMIT": (lambda value: type(value) is int and value > 0, "a number of rows above 0"),
    "CHANGE_LOG_LIMIT": (lambda value: type(value) is int and value > 0, "a number of changes above 0"),
    "WORKER_CONNECTIONS": (lambda value: type(value) is int and value >= 5, "a number of connections, at least 5"),
}


@register("exchange")
def check_setup(**_: Any) -> list[CheckMessage]:
    given = getattr(settings, "EXCHANGE", {})
    return [*(list(_option_errors(given)) or _value_problems(given)), *_database_errors(), *_queue_problems()]


@register("exchange", deploy=True)
def check_environment(**_: Any) -> list[CheckMessage]:
    given = getattr(settings, "EXCHANGE", {})
    if not isinstance(given, Mapping) or given.get("ENVIRONMENT"):
        return []
    return [
        Warning(
            "The environment has no name, so a restored copy of this database would export as the original.",
            hint='Set EXCHANGE["ENVIRONMENT"], to "production" for instance, and to another name elsewhere.',
            id="exchange.W001",
        )
    ]


@register("exchange", Tags.database)
def check_sources(databases: Sequence[str] | None = None, **_: Any) -> list[CheckMessage]:
    """Only warnings: a stopped bus loses nothing, and its source may be correctable only after the deploy."""
    notices = pending_notices() if DEFAULT_DB_ALIAS in (databases or ()) else []
    return [Warning(notice, id="exchange.W009") for notice in notices]


def _is_table_pattern(pattern: str) -> bool:
    return not pattern.startswith(TABLE_PREFIX) and ("." in pattern or "*" in pattern)


def _is_long(key: str) -> bool:
    return len(key) >= _SHORTEST_KEY


def _option_errors(given: Any) -> Iterator[CheckMessage]:
    if not isinstance(given, Mapping):
        yield Error("EXCHANGE must be a dict.", id="exchange.E002")
        return
    known = [field.name for field in dataclasses.fields(Options)]
    for name, value in given.items():
        if name not in known:
            yield Error(f"EXCHANGE has no option {name!r}.", hint=f"It has: {', '.join(known)}.", id="exchange.E001")
        elif name in _FORMS and not _FORMS[name][0](value):
            yield Error(f'EXCHANGE["{name}"] must be {_FORMS[name][1]}.', id="exchange.E002")


def _value_problems(given: Mapping[str, Any]) -> Iterator[CheckMessage]:
    options = Options(**given)
    for name in sorted(options.KAFKA.keys() & RESERVED):
        yield Error(
            f'EXCHANGE["KAFKA"] cannot set "{name}": the app sets it, and its guarantees rest on that.',
            hint="Remove it. The address, group, start and time-out are fields of clusters and flows.",
            id="exchange.E005",
        )
    for name in sorted(options.KAFKA.keys() & _CREDENTIALS):
        yield Warning(
            f'EXCHANGE["KAFKA"] holds "{name}", so it is used with any address that is entered as a cluster.',
            hint="Set up the login on its cluster's page instead, or let only those who may know it edit clusters.",
            id="exchange.W002",
        )
    # Not an error, which would also stop the command that writes the file.
    if options.CONFIGURATION_FILE and not Path(options.CONFIGURATION_FILE).is_file():
        yield Warning(
            f'EXCHANGE["CONFIGURATION_FILE"] names {options.CONFIGURATION_FILE}, which is missing, so migrate fails.',
            hint='Give an absolute path. "manage.py exchange_config write FILE" makes the file.',
            id="exchange.W003",
        )
    elif path := options.CONFIGURATION_FILE:
        for fault in unknown_names(Path(path)):
            yield Warning(f"{path}: {fault}", hint="migrate fails until the file is corrected.", id="exchange.W008")


def _database_errors() -> Iterator[CheckMessage]:
    if connection.vendor not in ("postgresql", "sqlite"):
        yield Error(f"The default database must be PostgreSQL or SQLite, not {connection.vendor}.", id="exchange.E003")
    if router.db_for_write(apps.get_model("exchange.Registration")) != DEFAULT_DB_ALIAS:
        yield Error(
            "A router sends the app's tables to another database.",
            hint="Changes are registered in the writer's transaction: route exchange to the default database.",
            id="exchange.E004",
        )


def _queue_problems() -> Iterator[CheckMessage]:
    """Only warnings: the host project owns django-q2's settings, and our commands and worker run without it."""
    queue = getattr(settings, "Q_CLUSTER", {})
    remedy = 'Q_CLUSTER = {"orm": "default", "timeout": 3600, "retry": 3660, "catch_up": False} works.'
    # django-q2's defaults: Redis on this machine, no time-out, and a retry after a minute.
    timeout, retry = queue.get("timeout"), queue.get("retry", 60)
    problems = {
        "W004": (
            not any(queue.get(name) for name in _BROKERS) and find_spec("redis") is None,
            "Q_CLUSTER names no broker, so schedules and the admin's buttons cannot start a run.",
        ),
        "W005": (
            retry <= timeout if timeout else retry < _SHORTEST_TASK,
            f'Q_CLUSTER["retry"] is not above "timeout", so a run that takes over {retry} s is started a second time.',
        ),
        "W006": (
            timeout and timeout < _SHORTEST_TASK,
            f'Q_CLUSTER["timeout"] kills a run after {timeout} s, and what it had under way is then sent again.',
        ),
        "W007": (
            queue.get("catch_up", True),
            'Q_CLUSTER["catch_up"] is on, so after a stop every missed minute of every flow is run in turn.',
        ),
    }
    for code, (found, text) in problems.items():
        if found:
            yield Warning(text, hint=remedy, id=f"exchange.{code}")
