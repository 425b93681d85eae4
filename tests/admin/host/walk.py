"""Presses buttons and follows every link of the host's site. Runs in `manage.py shell`."""

import html
import re

from django.contrib.admin.models import LogEntry
from django.core.management import call_command
from django.test import Client
from django.test.utils import setup_test_environment
from django_q.models import OrmQ

from exchange.admin.shared import bulk
from exchange.models import Bus, Cluster, ExportRun, MessageHash, OutgoingMessage, Registration
from tests.admin.host.models import Member
from tests.admin.pages import confirm


def walk():
    setup_test_environment()
    call_command("migrate", run_syncdb=True, verbosity=0)
    client = Client()
    client.force_login(Member.objects.create(email="ann@example.com", is_superuser=True))
    cluster = Cluster.objects.create(name="main", bootstrap_servers="127.0.0.1:1")
    # Large enough to be written with a thousands separator, which no link may contain.
    bus = Bus.objects.create(pk=1234, name="members", cluster=cluster, topic="members", idempotent=True)
    source = bus.sources.create(model="host.Member")
    run = ExportRun.objects.create(pk=5678, bus=bus, status="finished", exported=1)
    OutgoingMessage.objects.create(bus=bus, run=run, model="host.Member", key="1", status="exported")
    stored = MessageHash.objects.create(source=source, key="1", digest=b"1")

    assert client.post("/office/exchange/bus/1234/export/").url == "/office/exchange/bus/1234/change/"
    confirm(
        client, client.post("/office/exchange/messagehash/", {"action": "send_again", "_selected_action": stored.pk})
    )
    assert bus.runs.get(status="queued").started_by == "ann@example.com"
    assert LogEntry.objects.filter(user__email="ann@example.com").count() == 2
    assert client.post("/office/exchange/overview/pause/bus/1234/").url == "/office/exchange/overview/"
    assert b"/office/exchange/overview/resume/bus/1234/" in client.get("/office/exchange/overview/").content

    bulk.ROWS_AT_ONCE = 0
    event = bus.events.create()
    confirm(client, client.post("/office/exchange/event/", {"action": "delete_selected", "_selected_action": event.pk}))
    bulk.ROWS_AT_ONCE = 1
    bulk.replay(*OrmQ.objects.last().task["args"])
    assert not bus.events.exists()
    bus.events.create(attempts=1, due_at=Registration.NEVER)

    seen, waiting = set(), {"/office/exchange/"}
    while waiting:
        seen.add(url := waiting.pop())
        response = client.get(url, follow=True)
        page = response.content.decode()
        assert response.status_code == 200, url
        assert '"/admin/' not in page, url
        assert not any("e=1" in target for target, _ in response.redirect_chain), url
        links = re.findall(r'(?:<a [^>]*href|data-live|data-url)="(/office/exchange/[^"]*)"', page)
        waiting |= {html.unescape(link) for link in links if "_changelist_filters" not in link} - seen
    print(*sorted(seen), sep="\n")  # noqa: T201
