"""Steps that the fault tests share."""

import datetime as dt
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext

from django.db import connection
from django.utils import timezone

from exchange.db import connections
from exchange.models import LeaseRow, LoggedChange, UnconfirmedSend
from exchange.outgoing.exporter import export
from tests.change_log.logs import first_deliveries, replay
from tests.sample.models import Category
from tests.support import wait_until
from tests.support.buses import sql

_SESSIONS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'kafkabus {}%'"


def name_it(name, pk=1):
    Category.objects.update_or_create(pk=pk, defaults={"name": name})


def names(rig):
    """The name in each message, in the topic's order."""
    return [value and value["name"] for _, value in rig.messages()]


def assert_in_step(rig):
    assert rig.state() == {str(row["id"]): row for row in Category.objects.values()}
    assert rig.waiting() == 0


def afters(rig):
    """The name after each change, in the topic's order."""
    return [value and value["after"] and value["after"]["name"] for _, value in rig.messages()]


def sent_names(rig):
    return afters(rig) if rig.bus.sends_changes else names(rig)


def assert_log_is_whole(rig, changes):
    """Asserts that, without repeats, the topic is a chain of `changes` changes, and that each key ends with its row."""
    records, rows = rig.records(), {str(row["id"]): row for row in Category.objects.values()}
    assert len(first_deliveries(records)) == changes
    assert replay(records) == {key: value["after"] for key, value in rig.state().items()} == rows
    assert not LoggedChange.objects.exists()


@contextmanager
def checking_each_send(condition):
    sql(f"ALTER TABLE exchange_unconfirmedsend ADD CONSTRAINT under_test CHECK ({condition}) NOT VALID")
    try:
        yield
    finally:
        sql("ALTER TABLE exchange_unconfirmedsend DROP CONSTRAINT under_test")


def stored_keys():
    """The keys of each unconfirmed send."""
    return list(UnconfirmedSend.objects.order_by("pk").values_list("keys", flat=True))


def let_deadlines_pass():
    """Expires the unconfirmed sends, as if twice the bus's time-out had passed."""
    UnconfirmedSend.objects.exclude(deadline=None).update(deadline=timezone.now() - dt.timedelta(seconds=1))


def status(run):
    run.refresh_from_db()
    return run.status


def cut_the_lock():
    """Ends the connection whose advisory lock tells other processes that the lease's holder is alive."""
    assert sql(f"SELECT pg_terminate_backend(pid, 30000) {_SESSIONS.format('process')}") == [(True,)]


def let_leases_expire():
    LeaseRow.objects.update(expires_at=timezone.now() - dt.timedelta(seconds=1))


def assert_nothing_is_held():
    """No other session has a snapshot, or a lock that would keep a migration waiting."""
    if connection.vendor == "postgresql":
        others = "FROM pg_stat_activity WHERE datname = current_database() AND backend_type = 'client backend'"
        wait_until(lambda: not sql(f"SELECT 1 {others} AND pid <> pg_backend_pid() AND backend_xmin IS NOT NULL"))
        sql("SET LOCAL lock_timeout = '10s'; DO 'BEGIN LOCK sample_category, sample_tag; END'")
    else:
        sql("DELETE FROM sample_tag WHERE false")


def freeze(process):
    """Sends SIGSTOP and waits for it to take effect. Until then, the process's threads may go on running."""
    process.send_signal(signal.SIGSTOP)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])


def kill(process):
    """kill -9, and wait until the database has noticed."""
    process.kill()
    process.wait()
    if connection.vendor == "postgresql":
        # A commit that has reached the server would go on without its client.
        sql(f"SELECT pg_terminate_backend(pid, 30000) {_SESSIONS.format('lease')}")
        wait_until(lambda: not sql(f"SELECT 1 {_SESSIONS.format('process')}"))


def start_run(rig, pool=None):
    """A future of a run in another thread. With a `pool`, the run gets its connections as it would in a worker."""

    def run():
        with connections.as_default(pool.connection(rig)) if pool else nullcontext():
            try:
                return export(rig.bus, started_by="test")
            finally:
                connection.close()

    thread = ThreadPoolExecutor(1)
    future = thread.submit(run)
    thread.shutdown(wait=False)
    return future
