"""How long the admin takes over a large journal."""

import json
import subprocess
import sys

from benchmarks.admin_pages import FEWEST_ENTRIES
from benchmarks.bench import ROOT, Bench, Trials


def slowest(bench: Bench) -> Trials:
    """Times the slowest trace page, and the slowest other page. A page's figure is the median of its repeats."""
    entries = max(bench.options.rows * 50, FEWEST_ENTRIES)
    command = [sys.executable, "-m", "benchmarks.admin_pages", str(entries), f"--repeats={bench.options.repeats}"]
    figures = json.loads(subprocess.run([*command, "--json"], cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout)
    traces = {page: ms for page, ms in figures["ms"].items() if page.startswith("trace/")}
    others = {page: ms for page, ms in figures["ms"].items() if page not in traces}
    return {
        name: [{"ms": max(pages.values()), "entries": entries, "bytes": figures["bytes"]}]
        for name, pages in (("trace", traces), ("lists", others))
    }
