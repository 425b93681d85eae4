import pytest
from django.contrib.auth.models import User
from django_q.models import OrmQ

from exchange.admin.shared import bulk
from exchange.models import Event, MessageHash, Registration
from exchange.monitoring import backlog
from tests.admin.pages import act, choose, confirm, history, text, url


@pytest.fixture
def events(bus):
    """Seven that are set aside, then two that wait."""
    aside = {"attempts": 5, "due_at": Registration.NEVER}
    return [Event.objects.create(bus=bus, type="paid", key=b"%d" % n, **aside if n < 7 else {}) for n in range(9)]


@pytest.fixture
def in_background(events, monkeypatch, django_capture_on_commit_callbacks):
    """`in_background(client)` confirms the deletion of all set-aside events, and gives the queued task."""
    monkeypatch.setattr(bulk, "ROWS_AT_ONCE", 3)

    def start(client):
        question = choose(client, "delete_selected", events[0], query="?state=set_aside", select_across="1")
        with django_capture_on_commit_callbacks(execute=True):
            assert "Started in the background" in text(confirm(client, question))
        task = OrmQ.objects.get().task
        assert task["func"] == "exchange.admin.bulk.replay"
        return lambda: bulk.replay(*task["args"])

    return start


def test_the_confirmation_gives_the_real_count_and_changes_nothing(admin_client, events, monkeypatch):
    monkeypatch.setattr(backlog, "COUNT_CAP", 3)

    question = choose(admin_client, "delete_selected", events[0], query="?state=set_aside", select_across="1")

    assert "This applies to 7 rows." in text(question)
    assert "never reaches Kafka" in text(question)
    assert (Event.objects.count(), history()) == (9, [])


def test_rows_that_arrive_after_the_question_are_left_alone(admin_client, bus, events):
    question = choose(admin_client, "delete_selected", events[0], select_across="1")
    late = Event.objects.create(bus=bus, type="paid")

    assert "Deleted 9 events." in text(confirm(admin_client, question))
    assert Event.objects.get() == late


def test_a_damaged_confirmation_is_refused(admin_client, events):
    assert choose(admin_client, "delete_selected", events[0], _up_to="x").status_code == 400


def test_a_large_action_runs_in_the_background_on_the_same_filter(admin_client, events, in_background):
    task = in_background(admin_client)
    assert Event.objects.count() == 9

    task()

    assert list(Event.objects.order_by("pk")) == events[7:]
    assert history()[0] == "Started in the background: Delete selected events. Rows: 7."
    assert history()[1].startswith("Deleted 7 events. (paid 6, ")


def test_the_worker_checks_the_permission_again(staff, in_background):
    task = in_background(staff("delete_event"))
    User.objects.update(is_active=False)

    task()

    assert Event.objects.count() == 9
    assert "lost the permission" in history()[-1]


def test_a_failure_in_the_background_says_how_far_it_came(admin_client, in_background, monkeypatch):
    task, steps = in_background(admin_client), bulk._steps

    def one_step(selection):
        yield next(steps(selection))
        raise SystemExit("timed out")

    monkeypatch.setattr(bulk, "_steps", one_step)
    with pytest.raises(SystemExit):
        task()

    assert Event.objects.count() == 6
    assert history()[-1] == "Stopped part-way: Delete selected events. Done: 3. SystemExit: timed out"


def test_events_are_retried(admin_client, events):
    assert "tries 1 event afresh" in act(admin_client, "retry", events[0], events[8])
    assert Event.objects.filter(attempts=0, due_at=None).count() == 3


def test_events_are_found_by_key_and_id(admin_client, events):
    for term in ("3", events[3].message_id):
        assert list(admin_client.get(url(Event), {"q": term}).context["cl"].result_list) == [events[3]]


def test_events_count_as_unsent(admin_client, bus, events):
    assert "Unsent changes and events on “groups”: 9." in text(admin_client.get(url(bus, "delete")))
    assert "Events waiting 9 Set aside 7" in text(admin_client.get(url(bus, "change")))


def test_an_events_body_needs_its_own_permission(staff, bus):
    page = url(Event.objects.create(bus=bus, value=b'{"card":"<b>4111</b>"}', headers='{"pin":"9876"}'), "change")

    assert not any(secret in text(staff().get(page)) for secret in ("4111", "pin 9876", "pin9876"))
    assert "&lt;b&gt;4111" in staff("view_bodies").get(page).content.decode()


@pytest.mark.parametrize("lookup", ["value__startswith", "headers__contains"])
def test_a_body_cannot_be_guessed_through_a_filter(staff, lookup):
    assert staff().get(url(Event), {lookup: "4"}).status_code == 400


def test_a_subscriptions_hash_is_listed_and_cannot_be_sent(admin_client, subscription):
    stored = MessageHash.objects.create(subscription=subscription, key="42", digest=bytes(32))

    assert "42—stock" in text(admin_client.get(url(MessageHash), {"subscription": subscription.pk}))
    assert "Nothing was registered" in act(admin_client, "send_again", stored)
    assert "stock" in text(admin_client.get(url(stored, "change")))
