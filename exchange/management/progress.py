"""A progress bar for long commands. It polls the counts that they store anyway, so it adds nothing to their work."""

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr
from typing import Any, NamedTuple

from django.db import Error, connection
from tqdm import tqdm
from tqdm.contrib import DummyTqdmFile

_REDRAW_SECONDS = 0.5


class Progress(NamedTuple):
    stage: str
    done: int = 0
    #: 0 if it is unknown.
    total: int = 0


@contextmanager
def progress_bar(read: Callable[[], Progress]) -> Iterator[None]:
    """Shows a bar on stderr until the block ends.

    `read` is called in another thread, which has its own database connection.
    """
    stop = threading.Event()
    tqdm.set_lock(threading.RLock())  # tqdm's default lock can start a helper process.
    with tqdm(file=sys.stderr, leave=False, dynamic_ncols=True, unit="") as bar, _logs_above_bar():
        thread = threading.Thread(target=_follow, args=(bar, read, stop), name="progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join(_REDRAW_SECONDS)  # A database that hangs must not hold up Ctrl-C.


def _follow(bar: tqdm, read: Callable[[], Progress], stop: threading.Event) -> None:
    while not stop.wait(_REDRAW_SECONDS):
        try:
            stage, done, total = read()
        except Error:  # The work itself reports a database that has failed.
            connection.close()
            continue
        if stage != bar.desc:
            bar.set_description_str(stage, refresh=False)
            bar.reset()
            bar.initial = done  # The rate leaves out what was done before the bar's clock started.
        bar.n, bar.total = done, total and max(total, done)
        bar.refresh()
    connection.close()


@contextmanager
def _logs_above_bar() -> Iterator[None]:
    # tqdm's logging_redirect_tqdm() replaces handlers, and so would lose the levels that the host has given them.
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    with ExitStack() as stack:
        for handler in {handler for logger in loggers for handler in getattr(logger, "handlers", ())}:
            if type(handler) is logging.StreamHandler and handler.stream in (sys.stdout, sys.stderr):
                stack.callback(handler.setStream, handler.setStream(DummyTqdmFile(handler.stream)))
        stderr: Any = DummyTqdmFile(sys.stderr)
        with redirect_stderr(stderr):  # For warnings, and for a host that has no handler.
            yield
