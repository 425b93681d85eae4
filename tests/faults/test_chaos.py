"""A short run of scripts/chaos, and the checkers that judge it."""

import subprocess
import sys

import pytest

from scripts.chaos_run.checker import Verdict
from scripts.chaos_run.log_checker import Change, LogVerdict
from scripts.chaos_run.writers import NEVER_COMMITTED

pytestmark = pytest.mark.once


@pytest.mark.postgres
@pytest.mark.kafka
@pytest.mark.timeout(400)
def test_the_short_form_loses_nothing(spawn):
    arguments = ["--changes", "4000", "--faults", "6", "--seed", "1"]
    chaos = spawn(sys.executable, "-m", "scripts.chaos_run", *arguments, stdout=subprocess.PIPE)
    try:
        report = dict(line.split(": ") for line in chaos.communicate()[0].splitlines())
    finally:
        chaos.terminate()  # Unlike a kill, this lets it stop its servers.
        chaos.wait()
    assert (chaos.returncode, report["lost"], report["stale"]) == (0, "0", "0")
    assert int(report["changes"]) >= 4000
    assert int(report["messages"]) > int(report["objects"]) > 100
    assert int(report["log messages"]) > int(report["log changes"]) > 1000


A, B = {"name": "A"}, {"name": "B"}


@pytest.mark.parametrize(
    ("values", "row", "finding"),
    [
        ([A, B, A], A, None),
        ([A, None], None, None),
        ([A, A], A, "duplicates"),
        ([], A, "lost"),
        ([A, None], A, "lost"),
        ([A, B], A, "stale"),
        ([A], None, "stale"),
        ([{"name": NEVER_COMMITTED}, A], A, "uncommitted"),
    ],
)
def test_the_checker_finds_what_is_wrong(values, row, finding):
    verdict = Verdict()
    verdict.add({"other": B} | ({"1": row} if row else {}), [("other", B), *(("1", value) for value in values)])
    found = [name for name in ("lost", "stale", "uncommitted", "duplicates") if getattr(verdict, name)]
    assert found == ([finding] if finding else [])
    assert verdict.passed is (finding in (None, "duplicates"))


HISTORY = [(1, "c", None, A), (2, "u", A, A), (3, "u", A, A), (4, "u", A, B)]
C, U1, U2, U3 = ((change, number) for number, change in enumerate(HISTORY))


@pytest.mark.parametrize(
    ("sent", "findings"),
    [
        ([C, U1, U2, U3], set()),
        ([C, U1, C, U1, U2, U3, U1, U3, ((None, "r", None, B), 9)], set()),
        ([C, U2, U3], {"lost"}),
        ([U1, U2, U3], {"lost", "broken"}),
        ([C, U2, U1, U3], {"broken"}),
        ([C, U1, (HISTORY[1], 9), U2, U3], {"uncommitted"}),
        ([C, ((None, "r", None, {"name": NEVER_COMMITTED}), 9), U1, U2, U3], {"uncommitted"}),
        ([C, U1, U2, (HISTORY[0], 1), U3], {"altered"}),
        ([C, U1, U2, U3, U2], {"stale"}),
        ([C, U1, U2, U3, (None, 9)], {"stale"}),
    ],
)
def test_the_log_s_checker_finds_what_is_wrong(sent, findings):
    def envelope(transaction, op, before, after):
        return {"source": {"txId": transaction}, "op": op, "before": before, "after": after}

    verdict, messages = LogVerdict(), [("1", change and envelope(*change), number) for change, number in sent]
    verdict.judge({"1": [Change.of(*change) for change in HISTORY]}, {"1": B}, messages)
    assert {
        name for name in ("lost", "uncommitted", "broken", "altered", "stale") if getattr(verdict, name)
    } == findings
    assert verdict.passed is not bool(findings)
