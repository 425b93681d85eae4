"""What capture costs a writer."""

from benchmarks import items
from benchmarks.bench import Bench, Trials

_SAVES = 1000


def cost(bench: Bench, sends: str = "state") -> Trials:
    rows = bench.options.rows // 2
    with bench.empty_database() as database:
        for table in ("item", "twin"):
            items.insert(database.connection, 1, rows, table)
        bench.call(database, "ours.add_bus", sends=sends)
        database.vacuum_and_checkpoint()
        sizes = {"saves": min(_SAVES, rows), "updated_rows": rows}
        return bench.call(database, "writer.compare", repeats=bench.options.repeats, **sizes)
