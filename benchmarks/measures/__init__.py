"""Each measure takes the bench, and gives its contenders' figures."""

from collections.abc import Callable

from benchmarks.bench import Bench, Trials
from benchmarks.measures import documents, exporting, importing, pages, real_time, writing

MEASURES: dict[str, Callable[[Bench], Trials]] = {
    "export": exporting.throughput,
    "documents": documents.throughput,
    "latency": real_time.latency,
    "idle": real_time.idle,
    "writer": writing.cost,
    "import": importing.throughput,
    "backlog": exporting.backlog,
    "events": exporting.events,
    "large_rows": exporting.large_rows,
    "pages": pages.slowest,
}
