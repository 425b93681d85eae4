"""Applies EXCHANGE["CONFIGURATION_FILE"] after `migrate`, and after the flush between tests."""

import sys
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError
from django.db import DEFAULT_DB_ALIAS, connection
from django.db.migrations.executor import MigrationExecutor
from django.db.models.signals import post_migrate
from django.dispatch import receiver

from exchange.conf import options
from exchange.errors import ExchangeError
from exchange.transfer.whole import apply_file


@receiver(post_migrate)
def apply_configuration(sender: Any, using: str, verbosity: int = 1, stdout: Any = None, **_: Any) -> None:
    if sender.label != "exchange" or using != DEFAULT_DB_ALIAS or not (path := options().CONFIGURATION_FILE):
        return
    try:
        lines = apply_file(Path(path)) if _is_migrated() else ["not applied, since some migrations are not"]
    except ExchangeError as error:
        raise CommandError(f'EXCHANGE["CONFIGURATION_FILE"]: {error}') from error
    if verbosity:
        (stdout or sys.stdout).write("".join(f"  {Path(path).name}: {line}\n" for line in lines))


def _is_migrated() -> bool:
    """Whether every app is migrated, since a source can watch any app's tables."""
    executor = MigrationExecutor(connection)
    return not executor.migration_plan(executor.loader.graph.leaf_nodes())
