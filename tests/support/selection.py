"""Which tests a pass runs: the markers `postgres`, `sqlite`, `kafka` and `once`."""

import os

import pytest
from django.db import connection

from tests.support.kafka import apache_kafka

# These take minutes, and their names would put them near the end.
LONGEST_FILES = ("test_upgrade.py", "test_demo.py")


def pytest_addoption(parser):
    parser.addoption("--without-once", action="store_true", help="leave tests marked `once` to another pass")


def pytest_report_header():
    return f"database: {connection.display_name}; broker: {apache_kafka() or 'built into librdkafka'}"


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    unwanted = {"sqlite" if connection.vendor == "postgresql" else "postgres"}
    if config.getoption("--without-once"):
        unwanted.add("once")
    kept, deselected = [], []
    for item in items:
        markers = {marker.name for marker in item.iter_markers()}
        (deselected if markers & unwanted else kept).append(item)
        if "kafka" in markers and not apache_kafka():
            item.add_marker(pytest.mark.skip(reason="needs Apache Kafka in KAFKA_BOOTSTRAP_SERVERS"))
    config.hook.pytest_deselected(items=deselected)
    items[:] = kept
    if hasattr(config, "workerinput"):
        # Parallel workers take one file at a time. Starting with the slow files lets the workers end together.
        slow = {item.path for item in items if item.get_closest_marker("once")}
        items.sort(key=lambda item: (item.path.name not in LONGEST_FILES, item.path not in slow))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))


def _fail_if_skipped_in_ci(report):
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"Under CI=true nothing may be left out. {report.longrepr[-1]}"
    return report
