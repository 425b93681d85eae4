import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management.base import BaseCommand, CommandError
from django.db import OperationalError, ProgrammingError

from exchange.errors import ExchangeError
from exchange.management import garbage
from exchange.management.progress import Progress, progress_bar

#: Who a run or a backfill was started by, if not by a user of the admin.
COMMAND_LINE = "command line"


class ExchangeCommand(BaseCommand):
    """Ends with the cause and the remedy, not a traceback, where the operator can act."""

    #: What to do when a handler hangs in this thread. Under call_command() the process is not ours to end.
    on_hang: Callable[[ExchangeError], None] | None = None
    _is_on_terminal = False

    def run_from_argv(self, argv: list[str]) -> None:
        self.on_hang = self._exit
        self._is_on_terminal = sys.stderr.isatty()
        garbage.tune()  # call_command() does not come this way, so a host's process is left as it is.
        super().run_from_argv(argv)

    def execute(self, *args: Any, **options: Any) -> Any:
        try:
            return super().execute(*args, **options)
        except ExchangeError as error:
            raise CommandError(str(error)) from error
        except ValidationError as error:
            raise CommandError(" ".join(error.messages)) from error
        except (OperationalError, ProgrammingError) as error:
            raise CommandError(f"The database failed: {error}. Check that it is up and migrated.") from error

    def showing(self, read: Callable[[], Progress], verbosity: int) -> AbstractContextManager[None]:
        """A progress bar during the block, if a person is watching."""
        return progress_bar(read) if self._is_on_terminal and verbosity else nullcontext()

    def _exit(self, error: ExchangeError) -> None:
        if self._is_on_terminal:
            self.stderr.write("")  # Ends the line of a progress bar.
        self.stderr.write(f"CommandError: {error}")
        self.stderr.flush()
        os._exit(1)  # From another thread, sys.exit() would end only that one.
