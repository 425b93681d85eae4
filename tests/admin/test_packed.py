"""The pages of the queue and the journal, where many keys share a stored row."""

import datetime as dt
import uuid

import pytest
from django.utils import timezone
from django_q.models import OrmQ

from exchange.admin.shared import bulk
from exchange.models import JournalRow, OutgoingMessage, Registration, RetryRow, Tally
from exchange.monitoring import backlog, rollups
from exchange.monitoring.backlog import Backlog
from tests.admin.pages import act, choose, confirm, text, url
from tests.admin.test_lists import listed
from tests.admin.test_trace import steps
from tests.support.packed import journal_row, queue_row

ODD_KEYS = ["1", "11", "a", "A", ",", 'x"1', '[1,"a"]', "back\\slash", "tab\t\x01\x7f/", "я😀", "%", "_", "k" * 3000]


@pytest.fixture(params=[Registration, OutgoingMessage])
def model(request):
    return request.param


@pytest.fixture
def pack(model, bus):
    return lambda keys: queue_row(bus.sources.get(), keys) if model is Registration else journal_row(bus, keys)


def resent():
    return sorted(Registration.objects.filter(forced=True).values_list("key", flat=True))


def test_the_newest_come_first_and_each_has_a_page(admin_client, model, pack):
    pack([f"key-{n}" for n in range(40)])
    pack([f"key-{n}" for n in range(40, 70)])

    entries = listed(admin_client, model) + listed(admin_client, model, p=2)

    assert [entry.key for entry in entries] == [f"key-{n}" for n in reversed(range(70))]
    assert "key-66" in text(admin_client.get(url(entries[3], "change")))
    assert admin_client.get(f"{url(model)}{'9' * 30}/change/").status_code == 302


def test_a_search_finds_the_key_and_none_of_its_neighbours(admin_client, model, pack):
    pack(ODD_KEYS)
    pack(['x"1', "z"])

    for key in ODD_KEYS:
        assert [entry.key for entry in listed(admin_client, model, q=key)] == [key] * (1 + (key == 'x"1'))


def test_every_match_of_a_busy_key_can_be_reached(admin_client, model, pack):
    pack(["7"] * 260)
    pack(["7", "8"] * 60)

    assert "There are more than 250. The last page leads" in text(admin_client.get(url(model), {"q": "7"}))
    assert len(listed(admin_client, model, q="7", all="")) == 50
    assert [len(listed(admin_client, model, q="7", p=page)) for page in (5, 7)] == [50, 20]


def test_a_filter_reaches_matches_that_newer_ones_would_hide(admin_client, bus, monkeypatch, settings):
    monkeypatch.setattr(backlog, "COUNT_CAP", 2)
    settings.EXCHANGE = {"DOWNLOAD_LIMIT": 2}
    for status in ["export_failed"] + ["exported"] * 4:
        journal_row(bus, "78", status=status)

    [found] = listed(admin_client, OutgoingMessage, q="7", status__exact="export_failed")

    assert found.status == "export_failed"


@pytest.mark.parametrize("ids", [None, [uuid.UUID(int=n << 70) for n in (5, 3, 9)]], ids=["numbered", "listed"])
def test_a_message_is_traced_by_its_id(admin_client, bus, subscription, ids):
    journal_row(bus, "abc", ids)
    journal_row(bus, "def")
    message = bus.messages.get(key="c")
    subscription.messages.create(topic=bus.topic, key="renamed", message_id=message.message_id)

    assert listed(admin_client, OutgoingMessage, q=str(message.message_id).upper()) == [message]
    for term in ("c", "renamed", message.message_id):
        assert steps(admin_client, term) == ["Exported", "Received"]
    assert steps(admin_client, "b") == ["Exported"]


def test_a_waiting_change_is_traced(admin_client, bus):
    queue_row(bus.sources.get(), "787")
    queue_row(bus.sources.get(), "7", via="permissions")

    assert steps(admin_client, "7") == ["Registered"] * 2


def test_send_again_takes_only_the_chosen_keys_whole(admin_client, bus):
    journal_row(bus, ["1", "2", "a" * 500, "b" * 600], status="export_failed")
    bus.messages.create(run_id=1, model="auth.Group", status="export_failed", key="c" * 3000)

    assert "sends 4 objects again" in act(admin_client, "resend", *bus.messages.exclude(key="1"))
    assert resent() == ["2", "a" * 500, "b" * 600, "c" * 3000]


def test_a_key_that_the_first_release_cut_is_completed_or_left_out(admin_client, bus):
    for letter in "ab":
        JournalRow.objects.create(bus=bus, run_id=1, model="auth.Group", status="export_failed", key=letter * 500)
    RetryRow.objects.create(source=bus.sources.get(), key="a" * 600, attempts=5, due_at=Registration.NEVER)

    assert "sends 1 object again" in act(admin_client, "resend", *bus.messages.all())
    assert resent() == ["a" * 600]


def test_a_large_action_takes_each_message_once(admin_client, bus, monkeypatch, django_capture_on_commit_callbacks):
    monkeypatch.setattr(bulk, "ROWS_AT_ONCE", 4)
    for keys in ("abc", "def", "ghi"):
        journal_row(bus, keys)
    question = choose(admin_client, "resend", bus.messages.first(), select_across="1")
    journal_row(bus, "xyz")

    with django_capture_on_commit_callbacks(execute=True):
        confirm(admin_client, question)
    bulk.replay(*OrmQ.objects.get().task["args"])

    assert "This applies to 9 rows." in text(question)
    assert resent() == list("abcdefghi")


def test_the_backlog_counts_keys(admin_client, bus, monkeypatch):
    source, start = bus.sources.get(), timezone.now() - dt.timedelta(hours=1)
    queue_row(source, "abcde", created_at=start)
    queue_row(source, "fg")
    RetryRow.objects.create(source=source, key="h", attempts=1, due_at=timezone.now())

    found = Backlog.of(bus)
    assert (found.waiting, found.retrying, found.oldest) == (8, 1, start)
    assert found.queue is found.failed_queue is Registration._meta
    assert "8 Set aside 1" in text(admin_client.get(url(bus, "change")))

    monkeypatch.setattr(backlog, "COUNT_CAP", 3)
    assert (Backlog.of(bus).waiting, Backlog.of(bus).estimate()) == (5, 8)


def test_roll_ups_count_messages(bus):
    settled = timezone.now() - dt.timedelta(minutes=1)
    JournalRow.objects.create(bus=bus, run_id=1, status="exported", created_at=settled)
    journal_row(bus, "abc", created_at=settled)
    journal_row(bus, "de", created_at=settled, status="skipped")

    rollups.roll_up([])

    assert Tally.objects.get(kind="bus").totals == {str(bus.pk): 4}
