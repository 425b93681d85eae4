import datetime as dt

import pytest
from django.contrib.auth.models import Group
from django.utils import timezone

from exchange.models import LoggedChange, Overview, QueueRow
from exchange.monitoring import rollups
from exchange.monitoring.delays import Delays
from exchange.monitoring.metrics import Metrics
from tests.admin.pages import text, url


def test_quantiles_lie_within_their_buckets():
    delays = Delays()
    assert delays.quantile(0.5) is None
    delays.observe(0.07, 98)
    delays.observe(7, 2)
    assert (delays.quantile(0.49), delays.quantile(0.99)) == pytest.approx((0.075, 7.5))
    delays.observe(10**6, 900)
    assert delays.quantile(0.5) == 86400


@pytest.mark.parametrize("what", ["state", "changes", "events"])
def test_the_delay_reaches_the_histogram_and_the_map(make_bus, admin_client, monkeypatch, what):
    monkeypatch.setattr(rollups, "SETTLING", dt.timedelta())
    running = make_bus(Group, sends="changes" if what == "changes" else "state")
    for name in "ab":
        running.bus.events.create(value=b"1") if what == "events" else Group.objects.create(name=name)
    for rows in (QueueRow.objects, LoggedChange.objects, running.bus.events):
        rows.update(created_at=timezone.now() - dt.timedelta(minutes=6))

    running.export()

    [histogram] = [metric for metric in Metrics().collect() if metric.name == "exchange_export_delay_seconds"]
    buckets = {sample.labels.get("le"): sample.value for sample in histogram.samples}
    assert (buckets["300.0"], buckets["900.0"], buckets["+Inf"]) == (0, 2, 2)
    assert "/min median 10 min p99 14 min 54 s" in text(admin_client.get(url(Overview)))
