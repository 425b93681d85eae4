"""Finds the faults of EXCHANGE["CONFIGURATION_FILE"] before `migrate` changes anything."""

from pathlib import Path

from django.core.management.base import CommandError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from exchange.capture.history import Plan
from exchange.conf import options
from exchange.transfer.whole import unknown_names


def require_usable_file(plan: Plan) -> None:
    if not (plan and (path := options().CONFIGURATION_FILE)):
        return
    executor = MigrationExecutor(connection)
    # The file is applied only after a plan that leaves no migration pending.
    is_whole = set(plan) == set(executor.migration_plan(executor.loader.graph.leaf_nodes()))
    if is_whole and (faults := unknown_names(Path(path))):
        title = f'EXCHANGE["CONFIGURATION_FILE"]: Nothing was migrated. Correct {path} first.'
        raise CommandError("\n  ".join([title, *faults]))
