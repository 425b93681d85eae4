"""Each measure takes the bench, and gives its contenders' figures."""

from collections.abc import Callable
from functools import partial

from benchmarks.bench import Bench, Trials
from benchmarks.measures import avro, change_log, documents, exporting, importing, pages, real_time, writing

MEASURES: dict[str, Callable[[Bench], Trials]] = {
    "export": exporting.throughput,
    "documents": documents.throughput,
    "latency": real_time.latency,
    "idle": real_time.idle,
    "writer": writing.cost,
    "changes": change_log.throughput,
    "changes_latency": partial(real_time.latency, sends="changes"),
    "changes_writer": partial(writing.cost, sends="changes"),
    "avro": avro.throughput,
    "import": importing.throughput,
    "backlog": exporting.backlog,
    "events": exporting.events,
    "large_rows": exporting.large_rows,
    "pages": pages.slowest,
}
