"""Measure kafkabus and its contenders. A full-size run rewrites the figures in docs/performance.md."""

import argparse
import sys
import time
import traceback
from collections.abc import Callable, Collection
from contextlib import ExitStack

from benchmarks import report
from benchmarks.bench import CACHE, PROFILES, Bench, Options
from benchmarks.errors import BenchmarkError
from benchmarks.measures import MEASURES
from benchmarks.results import PUBLISHED, Results
from scripts.servers import ServerError, exit_on_signals

ROWS, REPEATS, SAMPLE, SECONDS = 200_000, 3, 2000, 10
OPTIONAL = ("debezium", "jaiminho", "django-kafka", "floor", "hashes_off", "hashes_on", "as_task", "instances")


def main() -> int:
    arguments = _parser().parse_args()
    if arguments.report:
        report.publish(Results.load(PUBLISHED))
        return 0
    options = Options(
        rows=arguments.rows,
        sample=arguments.rows if arguments.full else min(SAMPLE, arguments.rows),
        repeats=arguments.repeats,
        batch_size=arguments.batch_size,
        threads=arguments.threads,
        seconds=arguments.seconds,
        without=arguments.without,
        debezium=dict(arguments.debezium),
        profile=arguments.profile,
    )
    exit_on_signals()
    return _run(arguments.only, options, publish=arguments.publish or _is_full_size(options))


def _is_full_size(options: Options) -> bool:
    altered = options.without or options.debezium or options.profile
    return options.rows == ROWS and options.repeats >= REPEATS and options.seconds >= SECONDS and not altered


def _run(measures: list[str], options: Options, *, publish: bool) -> int:
    path = PUBLISHED if publish else CACHE / "results.json"
    fresh, failed = Results({}), []
    with ExitStack() as servers:
        bench = Bench(options, servers)
        for name in measures:
            print(name, flush=True)
            start = time.monotonic()
            try:
                fresh.record(name, MEASURES[name](bench), bench)
            except Exception:  # Go on, so that one failure does not cost the other measures' figures.
                traceback.print_exc()
                failed.append(name)
                continue
            saved = Results(Results.load(path).measures | fresh.measures)
            saved.save(path)
            if publish:
                report.publish(saved)
            print(f"  took {time.monotonic() - start:.0f} s", flush=True)
    if fresh.measures:
        print(f"\n{report.tables(fresh)}\n\nSaved in {path}")
    if options.profile:
        print(f"The profiles are in {PROFILES}")
    if failed:
        print(f"Failed, with no new figures: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="scripts/benchmark", description=__doc__)
    add = parser.add_argument
    add("--only", type=_some_of(MEASURES), default=list(MEASURES), help=f"some of {', '.join(MEASURES)}")
    add("--without", type=_some_of(OPTIONAL), default=[], help=f"some of {', '.join(OPTIONAL)}")
    add("--rows", type=_at_least(100), default=ROWS, help="default: %(default)s")
    add("--repeats", type=_at_least(1), default=REPEATS, help="default: %(default)s")
    add("--seconds", type=_at_least(1), default=SECONDS, help="of a latency or idle trial; default: %(default)s")
    add("--batch-size", type=_at_least(1), default=3000, help="of the tuned bus; default: %(default)s")
    add("--threads", type=_at_least(1), default=3, help="of the tuned bus; default: %(default)s")
    add("--debezium", type=_setting, action="append", default=[], metavar="NAME=VALUE", help="a connector setting")
    add("--full", action="store_true", help=f"give django-jaiminho and django-kafka all rows, not {SAMPLE}")
    add("--profile", action="store_true", help=f"write cProfile's output for kafkabus to {PROFILES}")
    add("--publish", action="store_true", help="rewrite the docs although the run is not full-size")
    add("--report", action="store_true", help=f"measure nothing: rewrite the docs from {PUBLISHED.name}")
    return parser


def _some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{', '.join(unknown)} is not one of {','.join(known)}")
        return text.split(",")

    return names


def _at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"give {least} or more")
        return int(text)

    return number


def _setting(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError("write NAME=VALUE")
    return name, value


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (BenchmarkError, ServerError) as error:
        sys.exit(str(error))
