import datetime as dt
import json
import re

import pytest
from confluent_kafka import Producer
from django.contrib.messages import get_messages
from django.test import Client
from django.utils import timezone
from django_q.models import OrmQ

from exchange import handlers, tasks
from exchange.admin.incoming import subscription as screen
from exchange.admin.incoming import subscription_status
from exchange.admin.incoming.subscription_form import FIELDSETS
from exchange.incoming.positions import note
from exchange.incoming.replica.handler import ModelsHandler
from exchange.models import Cluster, Handler, Heartbeat, IncomingMessage, Seek, Subscription, SubscriptionState
from exchange.monitoring import backlog
from tests.admin.pages import choose, history, press, text, url

GROUPS = {"topics": {"*": {"model": "auth.Group"}}}


@pytest.fixture
def handler(db):
    return Handler.objects.create(name="groups", implementation="models", parameters=GROUPS)


@pytest.fixture
def subscription(cluster, handler):
    # Large enough for a thousands separator, which no link may contain.
    return Subscription.objects.create(pk=1234, name="groups", cluster=cluster, topic="groups", handler=handler)


@pytest.fixture
def fed(subscription, make_topic, bootstrap_servers):
    """Its topic has groups 1 to 3 in partition 0, an hour apart, and group 4 in partition 1."""
    subscription.topic = make_topic(partitions=2)
    subscription.save()
    with Producer({"bootstrap.servers": bootstrap_servers}) as producer:
        for n in (1, 2, 3, 4):
            sent = int((timezone.now() - dt.timedelta(hours=5 - n)).timestamp() * 1000)
            value = json.dumps({"id": n, "name": f"group {n}"})
            producer.produce(subscription.topic, value, str(n), partition=n // 4, timestamp=sent)
    return subscription


def form(handler, **fields):
    defaults = Subscription(name="new", handler=handler)
    names = [name for _title, fieldset in FIELDSETS for name in fieldset["fields"] if name != "muted_buses"]
    return {name: value for name in names if (value := defaults.serializable_value(name))} | fields


def fill(subscription, **counts):
    rows = [IncomingMessage(subscription=subscription, status=s) for s, count in counts.items() for _ in range(count)]
    IncomingMessage.objects.bulk_create(rows)


def links(response):
    found = re.findall(r'<a [^>]*href="([^"]*incomingmessage/\?[^"]*)">(.*?)</a>', response.content.decode())
    return {re.sub("<.*?>", "", label): address.replace("&amp;", "&") for address, label in found}


@pytest.mark.once
def test_the_form_has_every_field_and_offers_only_what_can_import(admin_client, cluster, handler):
    Handler.objects.create(name="outgoing", implementation="gated")

    response = admin_client.get(url(Subscription, "add"))

    shown = response.context["adminform"].form
    meta = Subscription._meta
    assert set(shown.fields) == {f.name for f in (*meta.fields, *meta.many_to_many) if f.editable} - {"id"}
    assert list(shown.fields["handler"].queryset) == [handler]
    assert ("ignore", "ignore") in shown.fields["value_serde"].widget.choices
    assert shown.initial["cluster"] == cluster.pk


@pytest.mark.once
def test_the_help_s_parameters_fit_the_built_in_handler(admin_client):
    page = admin_client.get(url(Subscription, "add")).content.decode()

    example = re.search(r'<pre class="exchange-log">(.*?)</pre>', page, re.DOTALL)[1]

    ModelsHandler.check_parameters(json.loads(example.replace("shop.", "sample.")))


def test_a_subscription_and_a_local_queue_are_added(admin_client, handler, bus):
    remote = form(handler, cluster=bus.cluster_id, topic="shop.*", group_id="", muted_buses=[bus.pk])

    assert admin_client.post(url(Subscription, "add"), remote).status_code == 302
    assert admin_client.post(url(Subscription, "add"), form(handler, name="queue")).status_code == 302

    added, queue = Subscription.objects.all()
    assert (added.group_id[:9], added.kafka_options, list(added.muted_buses.all())) == ("kafkabus-", {}, [bus])
    assert queue.is_local
    page = text(admin_client.get(url(queue, "change")))
    assert [word for word in ("Import now", "Rewind…", "Pause receiving", "Lag") if word in page] == ["Import now"]


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"cluster": ""}, "Pick the topic's cluster"),
        ({"topic": ""}, "Name a topic"),
        ({"value_serde": "thrift"}, 'There is no serde "thrift"'),
        ({"kafka_options": "[1]"}, "JSON object"),
    ],
)
@pytest.mark.once
def test_bad_settings_are_explained(admin_client, subscription, fields, complaint):
    data = form(subscription.handler, cluster=subscription.cluster_id, topic="t") | fields

    response = admin_client.post(url(subscription, "change"), data)

    assert complaint in " ".join(e for errors in response.context["adminform"].form.errors.values() for e in errors)


@pytest.mark.once
def test_the_form_refuses_a_handler_that_does_not_map_the_topic(admin_client, subscription, handler):
    Handler.objects.update(parameters={"topics": {"auth.group": {"model": "auth.Group"}}})

    def complaints(topic):
        data = form(handler, cluster=subscription.cluster_id if topic else "", topic=topic)
        response = admin_client.post(url(subscription, "change"), data)
        return response.context["adminform"].form.errors if response.status_code == 200 else {}

    assert complaints("groups") == {}  # As it is stored.
    for topic in ("auth.user", "shop.*", ""):
        assert re.search("maps no model to .* which name: auth.group", complaints(topic)["handler"][0])
    assert complaints("auth.group") == complaints("auth.*") == {}

    edited = {"name": "h", "implementation": "models", "parameters": '{"topics": {"users": {"model": "auth.User"}}}'}
    assert "maps no model to" in admin_client.post(url(handler, "change"), edited).text


@pytest.mark.once
def test_saving_says_when_new_messages_cannot_count_from_now(admin_client, fed, django_capture_on_commit_callbacks):
    def warnings(cluster):
        data = form(fed.handler, cluster=cluster.pk, topic=fed.topic, start="latest", timeout=1)
        with django_capture_on_commit_callbacks(execute=True):
            request = admin_client.post(url(fed, "change"), data).wsgi_request
        return [str(one) for one in get_messages(request) if one.level_tag == "warning"]

    assert warnings(fed.cluster) == []
    assert sum(Seek.objects.values_list("offset", flat=True)) == 4
    [warning] = warnings(Cluster.objects.create(name="down", bootstrap_servers="127.0.0.1:1"))
    assert "counts new messages from its first connection" in warning


@pytest.mark.once
def test_a_handler_that_the_code_has_lost_breaks_no_page(admin_client, subscription, monkeypatch):
    monkeypatch.delitem(handlers.registry.classes, "models")

    assert "groups" in text(admin_client.get(url(Subscription)))
    assert f'value="{subscription.handler_id}" selected' in admin_client.get(url(subscription, "change")).text


def test_counts_are_capped_and_lead_to_their_messages(admin_client, subscription, handler, monkeypatch, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    fill(subscription, new=3, retrying=1, dead=2, processed=7)
    fill(Subscription.objects.create(name="other", handler=handler), new=1, dead=1)
    monkeypatch.setattr(backlog, "COUNT_CAP", 5)

    found = links(admin_client.get(url(subscription, "change"))) | links(admin_client.get(url(Subscription)))

    wanted = {"New: 3": 3, "Waiting for retry: 1": 1, "Dead letter: 2": 2, "Processed: 5+": 7, "4": 4, "2": 2}
    assert {label: admin_client.get(found[label]).context["cl"].queryset.count() for label in wanted} == wanted
    assert not SubscriptionState.objects.exists()


def test_ended_messages_are_counted_only_among_the_newest(admin_client, subscription, monkeypatch):
    fill(subscription, dead=1, discarded=1, processed=5)
    monkeypatch.setattr(subscription_status, "NEWEST_COUNTED", 3)

    assert {"Dead letter: 1", "Processed: 3+", "Discarded"} <= set(links(admin_client.get(url(subscription, "status"))))


@pytest.mark.once
def test_the_card_shows_the_receiving_error_and_the_partitions_furthest_behind(admin_client, subscription):
    lag = [{"topic": "groups", "partition": n, "offset": 5, "end": 5 + n, "lag": n} for n in range(40)]
    note(subscription, error="<b>No brokers</b>", lag=lag, lag_at=timezone.now())

    card = text(admin_client.get(url(subscription, "status")))

    assert "Receiving failed. <b>No brokers</b>" in card
    assert ("groups3954439" in card, "groups156" in card, "Partitions in all: 40" in card) == (True, False, True)
    assert "780" in text(admin_client.get(url(Subscription)))


@pytest.mark.once
def test_receiving_and_processing_pause_apart(admin_client, subscription):
    def push(label):
        card = admin_client.get(url(subscription, "status")).text
        admin_client.post(re.search(rf'formaction="([^"]*)"[^>]*>{label}<', card)[1])
        subscription.refresh_from_db()
        return subscription.receiving_paused, subscription.processing_paused

    assert push("Pause receiving") == (True, False)
    assert push("Pause processing") == (True, True)
    assert "Requested an import" not in press(admin_client, subscription, "import_now")
    assert push("Resume receiving") == (False, True)
    assert "Requested an import" in press(admin_client, subscription, "import_now")


def test_import_now_tells_how_it_stands_and_ends(admin_client, subscription, django_capture_on_commit_callbacks):
    def card():
        return text(admin_client.get(url(subscription, "status")))

    Subscription.objects.update(cluster=None, topic="")
    subscription.messages.create(raw_value=b"{")
    with django_capture_on_commit_callbacks(execute=True):
        assert "No worker is running, so this import has to wait" in press(admin_client, subscription, "import_now")
    Heartbeat.beat(Heartbeat.QCLUSTER)
    assert "Under way" in card()
    note(subscription, requested_at=timezone.now() - dt.timedelta(minutes=2))
    assert "There is no result yet" in card()

    tasks.perform_import(*OrmQ.objects.get().task["args"])

    assert re.search("Finished Requested import .* Dead letter: 1", card())
    assert history() == ["Requested an import."]
    Subscription.objects.update(enabled=False)
    tasks.perform_import(subscription.pk)
    assert re.search("Failed Requested import .* is disabled", card())


@pytest.mark.once
def test_lag_is_measured_on_request(admin_client, fed):
    assert "Not measured yet" in text(admin_client.get(url(fed, "change")))

    page = press(admin_client, fed, "measure_lag")

    assert f"{fed.topic}0033" in page
    assert f"{fed.topic}1011" in page


@pytest.mark.once
def test_a_cluster_that_is_down_is_an_error_on_the_page(admin_client, subscription, monkeypatch):
    monkeypatch.setattr(screen, "PAGE_TIMEOUT", 1)
    subscription.cluster.bootstrap_servers = "127.0.0.1:1"
    subscription.cluster.save()

    assert "127.0.0.1:1" in press(admin_client, subscription, "measure_lag")
    assert "127.0.0.1:1" in press(admin_client, subscription, "rewind", to="start", confirmed="on")
    assert history() == []


@pytest.mark.once
@pytest.mark.kafka
def test_rewind_goes_to_an_offset_a_time_or_the_start(admin_client, fed):
    def rewind(**data):
        press(admin_client, fed, "rewind", confirmed="on", **data)
        return dict(Seek.objects.values_list("partition", "offset"))

    time = timezone.localtime() - dt.timedelta(hours=3, minutes=30)

    assert "no such topic and partition" in press(admin_client, fed, "rewind", to="start", partition=9, confirmed="on")
    question = press(admin_client, fed, "rewind", to="offset", offset=2, partition=0, confirmed="on", skip=1)
    assert re.search("Nothing was moved yet. This would skip about 2 messages.*Yes, skip 2 messages", question)
    assert not Seek.objects.exists()
    assert rewind(to="offset", offset=2, partition=0, skip=2) == {0: 2}
    assert rewind(to="time", time=f"{time:%Y-%m-%dT%H:%M}", offset="left over") == {0: 1, 1: 0}
    assert rewind(to="start", offset=2) == {0: 0, 1: 0}
    assert history()[::2] == [
        f"Rewound {fed.topic}[0] to offset 2. Messages from there on: about 1. Skipped: at most 2.",
        f"Rewound {fed.topic} to the oldest message. Messages from there on: about 4.",
    ]


@pytest.mark.parametrize(
    ("data", "field"),
    [
        ({"to": "start", "confirmed": ""}, "confirmed"),
        ({"to": "offset"}, "offset"),
        ({"to": "offset", "offset": -1}, "offset"),
        ({"to": "time", "time": "soon"}, "time"),
    ],
)
@pytest.mark.once
def test_a_rewind_needs_its_position_and_a_confirmation(admin_client, subscription, data, field):
    response = admin_client.post(url(subscription, "rewind"), {"confirmed": "on"} | data)

    assert list(response.context["form"].errors) == [field]
    assert not Seek.objects.exists()


@pytest.mark.once
def test_each_button_needs_its_permission(staff, subscription):
    Handler.objects.update(parameters={"topics": {"*": {"model": "sample.Tag"}}})  # Groups are for superusers.
    viewer, importer, rewinder = (
        staff("change_subscription"),
        staff("import_subscription"),
        staff("rewind_subscription"),
    )

    for name in ("import_now", "measure_lag"):
        assert "/login/" in Client().post(url(subscription, name)).url
        assert rewinder.post(url(subscription, name)).status_code == 403
        assert importer.get(url(subscription, name)).status_code == 405
    assert importer.post(url(subscription, "rewind"), {"to": "start", "confirmed": "on"}).status_code == 403
    assert rewinder.get(url(subscription, "rewind"), {"to": "start", "confirmed": "on"}).status_code == 200
    assert staff(view=False).get(url(subscription, "status")).status_code == 403
    for page in (url(Subscription), url(subscription, "change")):
        assert not re.search("formaction|/rewind/", viewer.get(page).text)
    assert history() == []


def test_deleting_warns_of_unprocessed_messages(admin_client, subscription, django_capture_on_commit_callbacks):
    fill(subscription, processed=1, discarded=1)
    assert "Unprocessed" not in text(admin_client.get(url(subscription, "delete")))
    fill(subscription, new=2, dead=1)

    for page in (admin_client.get(url(subscription, "delete")), choose(admin_client, "delete_selected", subscription)):
        assert "Unprocessed messages of “groups”, dead letters included: 3." in text(page)
    with django_capture_on_commit_callbacks(execute=True):
        admin_client.post(url(subscription, "delete"), {"post": "yes"})
    assert not IncomingMessage.objects.exists()
