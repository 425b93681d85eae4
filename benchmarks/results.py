"""The figures of every repeat, kept in one JSON file with how and where they were taken."""

import dataclasses
import datetime as dt
import json
import os
import platform
import re
import statistics
from pathlib import Path
from typing import Any

import confluent_kafka
import django

from benchmarks.bench import Bench, Trials

PUBLISHED = Path(__file__).with_name("results.json")


class Results:
    """The results by measure. Looking up something that was not measured raises KeyError."""

    def __init__(self, measures: dict[str, Any]) -> None:
        self.measures = measures

    @classmethod
    def load(cls, path: Path) -> "Results":
        return cls(json.loads(path.read_text()) if path.exists() else {})

    def save(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(self.measures, indent=1) + "\n")

    def record(self, measure: str, trials: Trials, bench: Bench) -> None:
        """Replaces the whole measure, so that a ratio never mixes two invocations."""
        self.measures[measure] = {
            "date": dt.datetime.now(dt.UTC).date().isoformat(),
            "machine": _machine(bench),
            "options": dataclasses.asdict(bench.options),
            "trials": {
                name: [{figure: round(value, 3) for figure, value in repeat.items()} for repeat in repeats]
                for name, repeats in trials.items()
            },
        }

    def values(self, measure: str, contender: str, figure: str) -> list[float]:
        return [repeat[figure] for repeat in self.measures[measure]["trials"][contender]]

    def median(self, measure: str, contender: str, figure: str = "rate") -> float:
        return statistics.median(self.values(measure, contender, figure))

    def ratio(self, measure: str, contender: str, other: str, figure: str = "rate") -> float:
        return self.median(measure, contender, figure) / self.median(measure, other, figure)


def _machine(bench: Bench) -> str:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    postgres = "{}.{}".format(*divmod(bench.connection.info.server_version, 10000))
    return (
        f"{len(os.sched_getaffinity(0))} cores of {models[0]} with {memory:.0f} GB; PostgreSQL {postgres}, "
        f"Python {platform.python_version()}, Django {django.__version__}, librdkafka {confluent_kafka.libversion()[0]}"
    )
