"""The speed and memory targets that a run's figures are compared with."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.measures.real_time import RATE
from benchmarks.results import Results

_BOUNDS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


@dataclass(frozen=True)
class Target:
    title: str
    bound: str
    limit: float
    figure: Callable[[Results], float]
    unit: str = "×"
    #: Whether the trials were valid. A latency is not, for example, if the writers fell behind their rate.
    counts: Callable[[Results], bool] = lambda _: True

    def row(self, results: Results) -> list[str]:
        """The target's row in the summary table. Raises KeyError if its figure was not measured."""
        is_met = self.counts(results) and _BOUNDS[self.bound](self.figure(results), self.limit)
        target = f"{self.bound} {self.limit:g}{self.unit}"
        return [self.title, target, self.measured(results), "met" if is_met else "**missed**"]

    def measured(self, results: Results) -> str:
        """The figure as text. Raises KeyError if it was not measured."""
        value = self.figure(results)
        return f"{value:,.{2 if value < 10 else 1}f}{self.unit}" if self.counts(results) else "**void**"


def _ratio(*names: str) -> Callable[[Results], float]:
    return lambda results: results.ratio(*names)


def _median(*names: str) -> Callable[[Results], float]:
    return lambda results: results.median(*names)


def _writers_kept_up(measure: str) -> Callable[[Results], bool]:
    return lambda results: all(
        results.median(measure, name, "write_rate") >= 0.95 * RATE for name in results.measures[measure]["trials"]
    )


TARGETS = [
    Target("Export, hashes off, against Debezium", "at least", 1.5, _ratio("export", "hashes_off", "debezium")),
    Target("Export, hashes on, against Debezium", "at least", 1.1, _ratio("export", "hashes_on", "debezium")),
    Target("Documents against a prefetching handler", "at least", 3, _ratio("documents", "kafkabus", "prefetching")),
    Target("Documents against the floor", "at least", 0.4, _ratio("documents", "kafkabus", "floor")),
    Target("Journal, bytes a message", "at most", 30, _median("export", "hashes_off", "journal_bytes"), ""),
    Target("Time of events with one key against many", "at most", 1.5, _ratio("events", "many_keys", "one_key")),
    Target("Python handler against django-jaiminho", "at least", 25, _ratio("export", "instances", "jaiminho")),
    Target(
        "Commit to consumer, p99, against Debezium",
        "at most",
        1,
        _ratio("latency", "kafkabus", "debezium", "p99_ms"),
        counts=_writers_kept_up("latency"),
    ),
    Target("Idle worker, share of a core", "under", 2, _median("idle", "kafkabus", "worker_percent"), "%"),
    Target("Import against django-kafka", "at least", 10, _ratio("import", "kafkabus", "django-kafka")),
    Target("Time of `save()` against no trigger", "at most", 1.15, _median("writer", "save", "ratio")),
    Target("Time of a bulk `UPDATE` against no trigger", "at most", 1.5, _median("writer", "update", "ratio")),
    Target("Change log against Debezium", "at least", 1.2, _ratio("changes", "kafkabus", "debezium")),
    Target(
        "Change log, inserts only, against Debezium",
        "at least",
        1.2,
        _ratio("changes", "kafkabus_inserts", "debezium_inserts"),
    ),
    Target(
        "Change log, commit to consumer, p99, against Debezium",
        "at most",
        1,
        _ratio("changes_latency", "kafkabus", "debezium", "p99_ms"),
        counts=_writers_kept_up("changes_latency"),
    ),
    Target(
        "Change log, time of `save()` against no trigger", "at most", 1.35, _median("changes_writer", "save", "ratio")
    ),
    Target("Avro against JSON", "at least", 0.5, _ratio("avro", "avro", "json")),
    Target("Ten times the backlog: rate", "at least", 0.8, _ratio("backlog", "large", "small")),
    Target("Ten times the backlog: peak memory", "at most", 1.2, _ratio("backlog", "large", "small", "peak_mb")),
    Target("Ten times the backlog: peak memory in all", "under", 200, _median("backlog", "large", "peak_mb"), " MB"),
    Target("Rows of 900 kB: peak memory", "under", 400, _median("large_rows", "export", "peak_mb"), " MB"),
    Target("Slowest trace by key or id", "under", 1000, _median("pages", "trace", "ms"), " ms"),
    Target("Slowest list page", "under", 1000, _median("pages", "lists", "ms"), " ms"),
]
