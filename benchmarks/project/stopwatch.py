"""What a process spends on one piece of work."""

import cProfile
import os
import pstats
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path


@contextmanager
def stopwatch() -> Iterator[dict[str, float]]:
    """Gives figures that are filled in on exit. With PROFILE_TO in the environment, it also profiles."""
    figures: dict[str, float] = {}
    target = os.environ.get("PROFILE_TO")
    with _profiling(Path(target)) if target else nullcontext():
        start, cpu = time.perf_counter(), time.process_time()
        yield figures
        figures.update(seconds=time.perf_counter() - start, cpu_seconds=time.process_time() - cpu, peak_mb=_peak_mb())


def _peak_mb() -> float:
    # getrusage() would not do: its peak starts at the parent's.
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6


@contextmanager
def _profiling(target: Path) -> Iterator[None]:
    profiles: list[cProfile.Profile] = []

    def profile_this_thread(*_: object) -> None:
        profiles.append(profile := cProfile.Profile())
        profile.enable()

    if sys.version_info < (3, 12):  # From 3.12 on, one profile sees every thread.
        threading.setprofile(profile_this_thread)
    profile_this_thread()
    yield
    profiles[0].disable()
    with target.with_suffix(".txt").open("w") as text:
        stats = pstats.Stats(*profiles, stream=text)
        stats.dump_stats(target.with_suffix(".prof"))
        stats.sort_stats("tottime").print_stats(40)
        stats.sort_stats("cumulative").print_stats(60)
