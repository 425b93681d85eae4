"""Waiting for a condition instead of sleeping."""

import time

import pytest


def wait_until(condition, timeout=30):
    """Return the condition's first true result, or fail the test after `timeout` seconds."""
    __tracebackhide__ = True
    start, pause = time.monotonic(), 0.005
    while not (result := condition()):
        if (waited := time.monotonic() - start) > timeout:
            pytest.fail(f"The condition still gave {result!r} after {timeout} s")
        time.sleep(pause)
        # Poll less and less often, to leave the processors to the work that is being waited for.
        pause = min(pause * 2, 0.05 if waited < 5 else 0.2)
    return result
