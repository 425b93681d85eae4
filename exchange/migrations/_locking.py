"""Lets a migration wait for its tables without making the host's queries queue behind it."""

import time
from typing import Any

from django.db import OperationalError, migrations, transaction


def lock_tables(*names: str) -> migrations.RunPython:
    """All or none: taken one by one, they deadlock with a running worker."""
    tables = ", ".join(f"exchange_{name}" for name in names)

    def lock(apps: Any, schema_editor: Any) -> None:
        while schema_editor.connection.vendor == "postgresql":
            try:
                with transaction.atomic(schema_editor.connection.alias):
                    schema_editor.execute(
                        f"SET LOCAL lock_timeout = 100; LOCK {tables}; SET LOCAL lock_timeout = DEFAULT"
                    )
                return
            except OperationalError as error:
                if getattr(error.__cause__, "sqlstate", None) not in ("55P03", "40P01"):  # A time-out, a deadlock.
                    raise
                time.sleep(0.3)

    return migrations.RunPython(lock, migrations.RunPython.noop)
