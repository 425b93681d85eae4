"""Exports under faults, checks the topics, and prints the figures."""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from dataclasses import asdict
from pathlib import Path

from scripts.chaos_run import checker, faults, log_checker
from scripts.chaos_run.site import ChaosError, Site
from scripts.chaos_run.writers import Writers
from scripts.servers import Kafka, Postgres, ServerError, exit_on_signals

# The writers are paced as if each fault took this long, which spreads the changes over all faults.
_SECONDS_PER_FAULT = 2
_FEWEST_FAULTS = 5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/chaos", description="Exports under faults, then checks the topics.")
    parser.add_argument("--changes", type=int, default=1_000_000, help="write at least so many rows (%(default)s)")
    parser.add_argument("--faults", type=int, default=200, help="inflict so many faults (%(default)s)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="for the writes and the faults")
    arguments = parser.parse_args()
    if arguments.changes < 1 or arguments.faults < _FEWEST_FAULTS:
        parser.error(f"it takes at least 1 change and {_FEWEST_FAULTS} faults")
    return arguments


def run_faults(site: Site, changes: int, count: int, seed: int) -> dict[str, int]:
    """Inflict `count` faults while the writers write, and let the export finish. Returns the figures to print."""
    rng = random.Random(seed)
    plan = faults.plan(count, rng)
    with closing(faults.Saboteur(site, rng)) as saboteur:
        with Writers(site.postgres.url, seed, changes / (count * _SECONDS_PER_FAULT)) as writers:
            for number, fault in enumerate(plan, 1):
                while writers.changes < changes * number / count:
                    writers.check()
                    time.sleep(0.05)
                saboteur.inflict(fault)
                print(f"{number}/{count} {fault}, after {writers.changes} changes", file=sys.stderr)
        saboteur.let_finish()
    return {
        "changes": writers.changes,
        "faults": count,
        **dict(sorted(Counter(plan).items())),
        "longest takeover, seconds": round(saboteur.longest_takeover),
        "runs left in doubt": site.number("SELECT count(*) FROM exchange_exportrun WHERE log LIKE '%in doubt%'"),
        "batches of short runs": site.number("SELECT count(*) FROM short_batch WHERE NOT of_log"),
        "log batches of short runs": site.number("SELECT count(*) FROM short_batch WHERE of_log"),
        "repeats cancelled": site.number("SELECT sum(cancelled) FROM exchange_exportrun"),
    }


def main() -> int:
    arguments = parse_arguments()
    exit_on_signals()
    print(f"seed: {arguments.seed}", flush=True)
    started = time.monotonic()
    with tempfile.NamedTemporaryFile(prefix="kafkabus-chaos-", suffix=".log", delete=False) as log:
        print(f"The exporters' output is in {log.name}, which is kept if the run fails.", file=sys.stderr)
        with Postgres() as postgres, Kafka() as kafka:
            site = Site(postgres, kafka, log)
            site.set_up()
            done = run_faults(site, arguments.changes, arguments.faults, arguments.seed)
            verdict = checker.check(postgres.url, kafka.bootstrap_servers)
            of_log = log_checker.check(postgres.url, kafka.bootstrap_servers)
    done |= asdict(verdict) | {f"log {name}": figure for name, figure in asdict(of_log).items()}
    for name, figure in (done | {"seconds": round(time.monotonic() - started)}).items():
        print(f"{name}: {figure}")
    if not (verdict.passed and of_log.passed):
        raise ChaosError("The topics do not match the database.")
    Path(log.name).unlink()
    return 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ChaosError, ServerError) as error:
        sys.exit(str(error))
