"""Alerts by mail and by signal when a health check changes."""

import datetime as dt
import subprocess

import pytest
from aiosmtpd.controller import Controller
from aiosmtpd.handlers import Mailbox
from aiosmtpd.smtp import AuthResult
from django.utils import timezone
from django_q.models import Schedule

from exchange.models import CheckState, Heartbeat, Subscription
from exchange.monitoring import alerts, tasks
from exchange.monitoring.check import Check
from exchange.monitoring.tasks import watch
from scripts.servers import free_port

pytestmark = pytest.mark.usefixtures("db", "offline")


@pytest.fixture(autouse=True)
def admins(settings):
    settings.ADMINS = [("Ann", "ann@example.com")]


def test_the_watch_is_scheduled():
    assert Schedule.objects.get(func="exchange.monitoring.tasks.watch").minutes == 1


def test_a_failure_and_its_recovery_are_told_once_each(signals, mailoutbox):
    watch()
    watch()
    Heartbeat.beat(Heartbeat.QCLUSTER)
    watch()
    watch()

    assert signals == [("scheduler", "failing"), ("scheduler", "ok")]
    failure, recovery = mailoutbox
    assert failure.to == recovery.to == ["ann@example.com"]
    assert failure.subject.endswith("Check failed: The scheduler is running")
    assert "Start manage.py qcluster" in failure.body
    assert recovery.subject.endswith("Recovered: The scheduler is running")


def test_an_owner_hears_only_of_their_subscription(subscription, mailoutbox):
    Subscription.objects.update(owner="bob@example.com", name="two\nlines")
    subscription.messages.create(status="dead")

    watch()

    mails = {tuple(mail.to): mail.body for mail in mailoutbox}
    assert "Dead letters: 1." in mails["ann@example.com", "bob@example.com"]
    assert "scheduler" not in mails["ann@example.com", "bob@example.com"]
    assert "Dead letters" not in mails["ann@example.com",]


def test_a_mail_that_failed_is_sent_later_without_another_signal(signals, mailoutbox, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(alerts, "send_mail", lambda *_: 1 / 0)
        watch()
    watch()

    assert (len(signals), len(mailoutbox)) == (1, 1)


def test_of_two_processes_that_see_the_same_news_one_tells_it(signals, mailoutbox, monkeypatch):
    check = Check("scheduler", problem="Silent.")
    check.store(timezone.now())
    read_by_both = list(CheckState.objects.all())
    monkeypatch.setattr(CheckState.objects, "order_by", lambda *_: read_by_both)

    alerts.announce([check])
    alerts.announce([check])

    assert (len(signals), len(mailoutbox)) == (1, 1)


def test_a_slow_process_does_not_bring_an_old_failure_back():
    Check("scheduler", problem="").store(timezone.now())
    Check("scheduler", problem="Silent.").store(timezone.now() - dt.timedelta(seconds=5))

    assert CheckState.objects.get().problem == ""


def test_a_deleted_flow_does_not_recover(scheduler, subscription, signals):
    subscription.messages.create(status="dead")
    watch()
    subscription.delete()
    watch()

    assert signals == [("dead", "failing")]
    assert not CheckState.objects.filter(key__contains="subscription").exists()


def test_alerts_go_out_although_the_slow_checks_broke(signals, monkeypatch):
    monkeypatch.setattr(tasks, "examine", lambda: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        watch()

    assert signals == [("scheduler", "failing")]


@pytest.mark.once
@pytest.mark.filterwarnings("ignore:Requiring AUTH", "ignore:Session.login_data")
def test_a_mail_waits_for_the_smtp_server_and_arrives_once(manage, tmp_path):
    def authenticate(_server, _session, _envelope, _mechanism, login):
        return AuthResult(success=login == (b"bus", b"p@ss"), handled=False)

    port = free_port()
    env = {
        "EMAIL_URL": f"smtp://bus:p%40ss@127.0.0.1:{port}",
        "ADMINS": "ann@example.com",
        "FROM_EMAIL": "bus@example.com",
    }
    env["PYTHONWARNINGS"] = "error:The EMAIL_"
    server = Controller(
        Mailbox(tmp_path / "mail"),
        "127.0.0.1",
        port,
        authenticator=authenticate,
        auth_required=True,
        auth_require_tls=False,
    )

    def watch_twice():
        script = "from exchange.monitoring.tasks import watch; watch(); watch()"
        process = manage("shell", "-v0", "-c", script, env=env, stderr=subprocess.PIPE)
        _, log = process.communicate()
        assert process.returncode == 0, log
        return log

    log = watch_twice()
    assert log.count("An alert was not mailed") == 2
    assert "ConnectionRefusedError" in log

    server.start()
    try:
        watch_twice()
    finally:
        server.stop()
    [mail] = server.handler.mailbox
    assert (mail["X-MailFrom"], mail["X-RcptTo"]) == ("bus@example.com", "ann@example.com")
    assert mail["Subject"] == "[kafkabus] Check failed: The scheduler is running"
    assert b"Start manage.py qcluster" in mail.get_payload(decode=True)
