"""Finds the faults of EXCHANGE["CONFIGURATION_FILE"] in `check`, and before `migrate` changes anything."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from django.core.checks import CheckMessage, Warning, register
from django.core.management.base import CommandError
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from exchange.capture.renames import Plan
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


@register("exchange")
def check_file(**_: Any) -> list[CheckMessage]:
    """Warnings, since an error would also stop the command that writes the file."""
    path = None
    with suppress(TypeError):  # Other checks report wrong options, and a missing file.
        path = Path(options().CONFIGURATION_FILE or "")
    hint = "migrate fails until the file is corrected."
    faults = unknown_names(path) if path and path.is_file() else []
    return [Warning(f"{path}: {fault}", hint=hint, id="exchange.W008") for fault in faults]
