"""Turns the results into the tables and the chart of docs/performance.md."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from benchmarks import chart
from benchmarks.bench import ROOT
from benchmarks.errors import BenchmarkError
from benchmarks.results import Results
from benchmarks.targets import TARGETS

PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "images" / "performance.svg"
_BETWEEN_MARKERS = re.compile(r"(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)", re.DOTALL)


@dataclass(frozen=True)
class Table:
    measure: str
    title: str
    contenders: dict[str, str]
    #: The heading and decimal places of each figure. For the first figure, the range of its repeats is shown too.
    columns: dict[str, tuple[str, int]]


_RATE = {"rate": ("Rows a second", 0), "rows": ("Rows", 0)}
_EXPORTERS = {
    "floor": "The floor",
    "hashes_off": "kafkabus",
    "hashes_on": "kafkabus, hashes on",
    "as_task": "kafkabus, as a django-q2 task",
    "instances": "kafkabus, Python handler",
    "debezium": "Debezium",
    "jaiminho": "django-jaiminho",
}
_IMPORTERS = {"kafkabus": "kafkabus", "django-kafka": "django-kafka"}
_FOLLOWERS = {"kafkabus": "kafkabus", "debezium": "Debezium"}
_DELAYS = {"p99_ms": ("p99, ms", 1), "p50_ms": ("p50, ms", 1), "write_rate": ("Commits a second", 0)}
_WRITES = {"save": "`save()`", "save_in_transaction": "`save()`, many in one transaction", "update": "Bulk `UPDATE`"}
_COSTS = {"ratio": ("Ratio", 2), "captured_ms": ("Captured, ms", 2), "plain_ms": ("No trigger, ms", 2)}
_TABLES = [
    Table(
        "export",
        "Export",
        _EXPORTERS,
        _RATE
        | {
            "append_rate": ("By the broker's clock", 0),
            "second_half_rate": ("Its second half", 0),
            "value_bytes": ("Bytes a value", 0),
        },
    ),
    Table(
        "documents",
        "Documents of three levels",
        {"floor": "The floor", "kafkabus": "kafkabus", "prefetching": "A handler with `prefetch_related`"},
        {"rate": ("Documents a second", 0), "rows": ("Documents", 0), "value_bytes": ("Bytes a value", 0)},
    ),
    Table("import", "Import", _IMPORTERS, _RATE),
    Table("latency", "Commit to consumer", _FOLLOWERS, _DELAYS),
    Table(
        "idle",
        "Idle",
        {"kafkabus": "`exchange_worker`"},
        {"worker_percent": ("% of a core", 1), "postgres_percent": ("Its PostgreSQL sessions, %", 1)},
    ),
    Table("writer", "Cost to the writer", _WRITES, _COSTS),
    Table(
        "changes",
        "Change log",
        _FOLLOWERS | {"kafkabus_inserts": "kafkabus, inserts only", "debezium_inserts": "Debezium, inserts only"},
        {
            "rate": ("Changes a second", 0),
            "rows": ("Changes", 0),
            "append_rate": ("By the broker's clock", 0),
            "value_bytes": ("Bytes a key's last value", 0),
        },
    ),
    Table("changes_latency", "Change log: commit to consumer", _FOLLOWERS, _DELAYS),
    Table("changes_writer", "Change log: cost to the writer", _WRITES, _COSTS),
    Table("avro", "Format", {"json": "JSON", "avro": "Avro"}, _RATE | {"value_bytes": ("Bytes a value", 0)}),
    Table("backlog", "Backlog", {"small": "Small", "large": "Large"}, _RATE | {"peak_mb": ("Peak memory, MB", 0)}),
    Table("events", "Events", {"one_key": "One key", "many_keys": "A key for each"}, _RATE),
    Table(
        "large_rows", "Large rows", {"export": "Export"}, {"peak_mb": ("Peak memory, MB", 0), "seconds": ("Seconds", 1)}
    ),
    Table(
        "pages",
        "Slowest admin page",
        {"trace": "Trace by key or id", "lists": "Any other"},
        {"ms": ("Time, ms", 0), "entries": ("Journal entries", 0), "bytes": ("Bytes an entry", 1)},
    ),
]
_PANELS = [
    ("Export: rows a second", "export", "rate", _EXPORTERS),
    ("Import: rows a second", "import", "rate", _IMPORTERS),
    ("Commit to consumer: p99 in milliseconds (shorter is better)", "latency", "p99_ms", _FOLLOWERS),
]


def publish(results: Results) -> None:
    page = PAGE.read_text()
    if not results.measures:
        raise BenchmarkError("There are no results to report. Run the benchmark first.")
    if not _BETWEEN_MARKERS.search(page):
        raise BenchmarkError(f"{PAGE} has lost <!-- figures --> or <!-- end of figures -->. Put them back.")
    parts = [tables(results, with_targets=False)]
    if panels := {title: bars for title, *source in _PANELS if (bars := list(_bars(results, *source)))}:
        CHART.parent.mkdir(exist_ok=True)
        CHART.write_text(chart.draw(panels))
        parts.insert(0, f"![The medians of the tables below, as bars]({CHART.relative_to(PAGE.parent)})")
    PAGE.write_text(_BETWEEN_MARKERS.sub(lambda _: "\n" + "\n\n".join(parts) + "\n\n", page))


def tables(results: Results, *, with_targets: bool = True) -> str:
    """The results as Markdown. Targets are shown to whoever runs the benchmark, and left out of the manual."""
    summary = []
    for target in TARGETS:
        with suppress(KeyError):
            summary.append(target.row(results) if with_targets else [target.title, target.measured(results)])
    headings = ["Measure", "Target", "Measured", "Result"] if with_targets else ["In brief", "Measured"]
    parts = [_markdown(headings, summary)] if summary else []
    parts += [_table(results, table) for table in _TABLES if table.measure in results.measures]
    return "\n\n".join([*parts, *_conditions(results)])


def _table(results: Results, table: Table) -> str:
    (first, (_, places)), *_ = table.columns.items()
    rows = []
    for name, label in table.contenders.items():
        with suppress(KeyError):
            cells = [f"{results.median(table.measure, name, f):,.{p}f}" for f, (_, p) in table.columns.items()]
            values = results.values(table.measure, name, first)
            rows.append([label, cells[0], f"{min(values):,.{places}f} to {max(values):,.{places}f}", *cells[1:]])
    headings = [heading for heading, _ in table.columns.values()]
    return _markdown([table.title, headings[0], "Range", *headings[1:]], rows)


def _markdown(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [headings, rule, *rows])


def _conditions(results: Results) -> Iterator[str]:
    alike = defaultdict(list)
    for name, measure in results.measures.items():
        template = "median of {repeats}; {rows:,} rows; tuned means batch size {batch_size:,} and threads {threads}."
        alike[f"{template.format(**measure['options'])} Taken on {measure['date']} on {measure['machine']}"].append(
            name
        )
    for text, names in alike.items():
        yield f"{', '.join(names).capitalize()}: {text}."


def _bars(results: Results, measure: str, figure: str, labels: dict[str, str]) -> Iterator[chart.Bar]:
    for name, label in labels.items():
        with suppress(KeyError):
            yield chart.Bar(label, results.median(measure, name, figure), ours=label.startswith("kafkabus"))
