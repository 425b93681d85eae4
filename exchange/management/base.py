"""The base class of the app's management commands."""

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

#: The `started_by` of a run or a backfill that a command has started.
COMMAND_LINE = "command line"


class ExchangeCommand(BaseCommand):
    """Reports an error that the operator can act on by its cause and remedy, without a traceback."""

    #: Called when a handler hangs in this thread. None under call_command(), where the process is the host's to end.
    on_hang: Callable[[ExchangeError], None] | None = None
    _is_on_terminal = False

    def run_from_argv(self, argv: list[str]) -> None:
        self.on_hang = self._exit
        self._is_on_terminal = sys.stderr.isatty()
        garbage.tune()  # call_command() skips this method, so a host's own process is not tuned.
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
