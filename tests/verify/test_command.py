"""The output and exit codes of exchange_verify."""

import io
import subprocess

import pytest
from django.core.management import CommandError, call_command

from exchange.handlers import ExportHandler
from exchange.models import Bus, Cluster, Installation, Verification
from exchange.verify import report, verifying
from scripts.servers import free_port
from tests.sample.models import Product
from tests.verify.findings import check, products

pytestmark = pytest.mark.once


def command(*arguments):
    """Runs exchange_verify, and returns its exit code and all of its output."""
    output = io.StringIO()
    try:
        call_command("exchange_verify", *arguments, stdout=output)
    except CommandError as error:
        return error.returncode, f"{output.getvalue()}{error}"
    return 0, output.getvalue()


def test_it_exits_1_until_the_differences_are_repaired(make_bus, manage):
    products(*["older than the bus"] * (report.SAMPLE + 5))
    rig = make_bus(Product, name="shop")

    process = manage("exchange_verify", "shop", stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    output, errors = process.communicate()

    assert process.returncode == 1
    assert "25 missing, 0 stale, 0 orphaned" in output
    assert f"{rig.bus.topic}  20  sample.Product 20\n  and 5 more" in output
    assert "Keys that differ: 25. Correct them with --repair." in errors
    code, output = command("shop", "--repair")
    assert code == 0
    assert "Repaired 25 of 25." in output
    code, output = command("shop")
    assert code == 0
    assert "0 missing, 0 stale, 0 orphaned. Objects: 25. Messages: 25." in output


def test_a_failed_repair_exits_1_with_the_runs_error(make_bus):
    products("x" * 2_000_000)
    make_bus(Product, name="shop")

    code, output = command("shop", "--repair")

    assert code == 1
    assert "did not send them all" in output
    assert "Kafka refused the message" in output


def test_it_exits_2_where_it_cannot_tell(make_bus, settings):
    class Fails(ExportHandler):
        def message_value(self, change):
            return None

    products("a")
    bus = make_bus(Product, name="failing", handler=Fails).bus
    closed = Cluster.objects.create(name="closed", bootstrap_servers=f"127.0.0.1:{free_port()}")
    make_bus(name="events", topic=bus.topic)
    make_bus(Product, name="keyless", topic=bus.topic, key_serde="null")
    make_bus(Product, name="paused", topic=bus.topic, paused=True)
    make_bus(Product, name="unreachable", topic=bus.topic, cluster=closed, timeout=1)
    make_bus(Product, name="outdated", topic=bus.topic).bus.sources.update(fields=["dropped"])

    for arguments, cause in [
        (["failing"], "Message value is not defined"),
        (["nameless"], 'no bus named "nameless"'),
        (["events"], "has no sources"),
        (["keyless"], "no keys to compare by"),
        (["paused", "--repair"], "is paused"),
        (["unreachable"], closed.bootstrap_servers),
        (["outdated"], 'has no "dropped"'),
    ]:
        code, output = command(*arguments)
        assert (code, cause in output) == (2, True), output
    assert command("paused")[0] == 1
    Installation.objects.update(environment="somewhere else")
    assert "exchanges nothing" in command("paused")[1]


def test_an_interruption_is_recorded(make_bus):
    class TimesOut(ExportHandler):
        def before_batch(self, batch):
            raise SystemExit

    products("a")
    with pytest.raises(SystemExit):
        verifying.verify(make_bus(Product, handler=TimesOut).bus, "test")

    assert Verification.objects.get(status="failed").error.startswith("The verification was interrupted")


def test_a_bus_keeps_its_last_few_and_takes_them_along(make_bus):
    rig, other = make_bus(Product), make_bus(Product)
    others = other.bus.verifications.create()
    oldest, *_ = (rig.bus.verifications.create() for _ in range(verifying.KEPT))

    check(rig, "matched")

    assert rig.bus.verifications.count() == verifying.KEPT
    assert not Verification.objects.filter(pk=oldest.pk).exists()
    Bus.objects.filter(pk=rig.bus.pk).delete()
    assert list(Verification.objects.all()) == [others]
