"""Waiting for a condition, with a time-out."""

import time
from collections.abc import Callable

from benchmarks.errors import BenchmarkError


def wait_until(condition: Callable[[], object], what: str, *, timeout: float = 120, every: float = 0.05) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"Waited {timeout:.0f} s in vain for {what}.")
        time.sleep(every)
