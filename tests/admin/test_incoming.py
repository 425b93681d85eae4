import re

import pytest
from django.contrib.auth.models import Group
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django_q.models import OrmQ

from exchange.admin.shared import bulk
from exchange.handlers import NULL, ImportHandler
from exchange.incoming.inbox import pack_headers
from exchange.models import Attempt, Handler, IncomingMessage, Subscription
from exchange.testing import deliver, run_import
from tests.admin.pages import act, choose, confirm, history, press, text, url

STATUSES = ["new", "processed", "processing_cancelled", "retrying", "dead", "discarded"]


@pytest.fixture
def subscription(cluster):
    parameters = {"topics": {"groups": {"model": "auth.Group"}}}
    handler = Handler.objects.create(name="groups", implementation="models", parameters=parameters)
    return Subscription.objects.create(name="groups", cluster=cluster, topic="groups", handler=handler)


@pytest.fixture
def receive(subscription):
    return lambda value, **options: subscription.messages.get(message_id=deliver("groups", value, **options).id)


@pytest.fixture
def dead(receive):
    return receive(b'{"id": 7, "name": "secret"', key="7", headers={"token": "confidential"})


def statuses():
    return list(IncomingMessage.objects.order_by("pk").values_list("status", flat=True))


def test_the_list_is_searched_and_filtered(admin_client, subscription, receive, dead):
    done = receive({"id": 8, "name": "eight"}, key="8", headers={"ce_id": "order-8"})
    other = Subscription.objects.create(name="other", handler=subscription.handler).messages.create(key="7")

    def found(**query):
        return list(admin_client.get(url(IncomingMessage), query).context["cl"].result_list)

    assert found() == [other, done, dead]
    assert found(q=" 7 ") == [other, dead]
    assert found(q="order-8") == found(status__exact="processed") == [done]
    assert found(q="7", subscription=subscription.pk) == [dead]
    assert "cannot read the value" in text(admin_client.get(url(IncomingMessage)))
    assert dead.message_id in admin_client.get(f"{url(IncomingMessage)}export.csv?q=7").text


def test_the_list_reads_no_body_and_counts_no_whole_table(admin_client, subscription, dead):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            text(admin_client.get(url(IncomingMessage)))
        return [query["sql"] for query in captured if "exchange_incomingmessage" in query["sql"]]

    for_one = queries()
    for status in STATUSES * 10:
        subscription.messages.create(status=status)

    assert len(queries()) == len(for_one)
    assert [sql for sql in queries() if "LIMIT" not in sql or re.search("raw_|corrected_", sql)] == []


@pytest.mark.once
def test_only_some_may_see_headers_and_bodies(staff, dead):
    for page in (url(dead, "change"), url(dead, "status"), url(IncomingMessage)):
        assert not re.search("secret|confidential", text(staff("import_subscription").get(page)))

    page = text(staff("view_bodies").get(url(dead, "change")))

    assert all(part in page for part in ('"secret"', "confidential", "partition 0, offset 0", dead.message_id))


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (b"</textarea><script>alert(1)</script>", "</textarea><script>alert(1)</script>"),
        (b"\xff\x00<", "ff 00 3c"),
        (b"x" * 600_000, "Only the first 20,000 are shown"),
        (None, "Null (tombstone)"),
    ],
    ids=["markup", "binary", "large", "null"],
)
def test_any_bytes_are_shown_as_text(admin_client, subscription, value, shown):
    script = "<script>alert(1)</script>"
    headers = pack_headers([(script, script.encode()), ("binary", b"\xfe"), ("null", None), ("empty", b"")])
    texts = dict.fromkeys(("key", "message_id", "topic", "text"), script)
    message = subscription.messages.create(raw_value=value, raw_headers=headers, status="dead", offset=1, **texts)
    message.history.create(status="dead", text=script)
    message.history.create(status="new", by=script)

    pages = [admin_client.get(page) for page in (url(message, "change"), url(message, "correct"), url(IncomingMessage))]

    assert shown in text(pages[0])
    assert "0xfe" in text(pages[0])
    assert all(page.status_code == 200 and script not in page.text and len(page.text) < 100_000 for page in pages)


def test_the_page_tells_each_attempt_and_decision_newest_first(admin_client, receive, make_handler):
    class Creating(ImportHandler):
        def handle(self, message):
            Group.objects.create(**message.value)

    Subscription.objects.update(handler=make_handler(Creating))
    rival = Group.objects.create(name="taken")
    message = receive({"id": rival.pk + 1, "name": "taken"}, key="2")
    run_import("groups")
    assert re.search("Failed attempts ?2 Next attempt", text(admin_client.get(url(message, "change"))))
    press(admin_client, message, "discard")
    press(admin_client, message, "requeue")
    rival.delete()
    run_import("groups")

    page = text(admin_client.get(url(message, "status")))

    steps = [
        "Processed",
        "Requeued By admin.",
        "Discarded By admin.",
        *["Attempt failed IntegrityError"] * 2,
        "Received",
    ]
    assert re.search(".*".join(rf"\d\d:\d\d:\d\d {step}" for step in steps), page)
    assert "Traceback" in page
    assert "Requeued 1 message." in text(admin_client.get(url(message, "history")))


@pytest.mark.parametrize(
    ("decision", "changed", "outcome"),
    [
        ("requeue", {"retrying": "new", "dead": "new", "discarded": "new"}, "Requeued 3 messages."),
        ("process_again", {"processed": "new", "processing_cancelled": "new"}, "2 messages will be processed again."),
        ("discard", dict.fromkeys(("new", "retrying", "dead"), "discarded"), "Discarded 3 messages."),
    ],
)
def test_a_decision_changes_only_the_messages_that_it_fits(admin_client, subscription, decision, changed, outcome):
    rows = [subscription.messages.create(status=status) for status in STATUSES]
    unfit = next(row for row in rows if row.status not in changed)
    offered = [row.status for row in rows if url(row, decision) in admin_client.get(url(row, "status")).text]
    assert offered == list(changed)
    assert "Nothing " in press(admin_client, unfit, decision)
    assert "Nothing " in act(admin_client, decision, unfit)

    question = choose(admin_client, decision, *rows)
    assert (question.context["count"], statuses(), history()) == (len(changed), STATUSES, [])

    assert outcome in text(confirm(admin_client, question))
    assert statuses() == [changed.get(status, status) for status in STATUSES]
    assert list(Attempt.objects.values_list("by", flat=True)) == ["admin"] * len(changed)
    assert history()[0].startswith(outcome)


@pytest.mark.once
def test_a_large_filter_is_requeued_in_the_background(
    admin_client, subscription, monkeypatch, django_capture_on_commit_callbacks
):
    monkeypatch.setattr(bulk, "ROWS_AT_ONCE", 2)
    rows = [subscription.messages.create(status=status) for status in ["dead"] * 5 + ["retrying"]]

    with django_capture_on_commit_callbacks(execute=True):
        assert "in the background" in act(
            admin_client, "requeue", rows[0], query="?status__exact=dead", select_across=1
        )
    bulk.replay(*OrmQ.objects.get().task["args"])

    assert statuses() == ["new"] * 5 + ["retrying"]
    assert history()[-1].startswith("Requeued 5 messages.")


def test_a_dead_letter_is_corrected_and_keeps_its_original(admin_client, dead):
    form = choose(admin_client, "correct_selected", dead).context["form"]
    assert form.initial == {"key": "7", "value": '{"id": 7, "name": "secret"'}
    assert "cannot read the value" in press(admin_client, dead, "correct", value="{")
    assert (statuses(), history()) == (["dead"], [])

    page = press(admin_client, dead, "correct", value='{"id": 7,\r\n"name": "mended"}')

    assert re.search('Corrected and requeued By admin.* Corrected body: .*"mended".* Original body: .*"secret"', page)
    assert bytes(IncomingMessage.objects.get().corrected_value) == b'{"id": 7,\n"name": "mended"}'
    assert history() == ["Corrected and requeued the message."]
    run_import("groups")
    assert Group.objects.get(pk=7).name == "mended"
    assert "Only a message that has failed" in press(admin_client, dead, "correct", value="{}")


def test_binary_is_corrected_in_hexadecimal_or_from_a_file(admin_client, receive, dead):
    message = receive(b"{\xff}")

    def corrected(**data):
        IncomingMessage.objects.update(status="dead")
        press(admin_client, message, "correct", **data)
        return bytes(IncomingMessage.objects.get(pk=message.pk).corrected_value)

    assert admin_client.get(url(message, "correct")).context["form"].initial == {
        "value": "7b ff 7d",
        "hexadecimal": True,
    }
    assert "pairs of hexadecimal digits" in press(admin_client, message, "correct", value="{}", hexadecimal="on")
    assert "Write the corrected value" in press(admin_client, message, "correct", value="")
    assert corrected(value="7b 7d", hexadecimal="on") == b"{}"
    assert corrected(value="ignored", file=SimpleUploadedFile("value", b"[]")) == b"[]"
    assert "Select one message" in act(admin_client, "correct_selected", message, dead)


def test_a_dead_letter_s_key_is_corrected(admin_client, receive):
    Group.objects.create(pk=7, name="to be deleted")
    message = receive(NULL, key=b"\xff7")
    assert admin_client.get(url(message, "correct")).context["form"].initial["key"] == "ff 37"
    assert "cannot read the key" in press(admin_client, message, "correct", key="fe 37", key_hexadecimal="on")
    assert statuses() == ["dead"]

    page = press(admin_client, message, "correct", key="7")

    assert re.search(r"Key: 7 Original key: \\xff7", page)
    assert list(admin_client.get(url(IncomingMessage), {"q": "7"}).context["cl"].result_list) == [message]
    run_import("groups")
    assert (statuses(), Group.objects.filter(pk=7).exists()) == (["processed"], False)


def test_a_numeric_key_is_corrected_as_a_number(admin_client, subscription, receive):
    Subscription.objects.update(key_serde="integer")
    message = receive(b"{", key=7)
    assert admin_client.get(url(message, "correct")).context["form"].initial["key"] == "7"
    for unfit in ("seven", str(2**31)):
        assert "Write a whole number" in press(admin_client, message, "correct", key=unfit, value="{}")

    press(admin_client, message, "correct", key="8", value='{"id": 8, "name": "eight"}')

    message.refresh_from_db()
    assert (message.key, bytes(message.corrected_key), bytes(message.raw_key)) == ("8", b"\0\0\0\x08", b"\0\0\0\x07")


@pytest.mark.once
def test_deciding_and_correcting_need_their_permissions(staff, dead):
    reader, decider = staff("view_bodies", "change_incomingmessage"), staff("import_subscription")

    for name in ("requeue", "process_again", "discard"):
        assert reader.post(url(dead, name)).status_code == 403
        assert decider.get(url(dead, name)).status_code == 405
    for client in (reader, decider, staff("view_bodies", "import_subscription", view=False)):
        assert client.get(url(dead, "correct")).status_code == 403
        assert client.post(url(dead, "correct"), {"value": "{}"}).status_code == 403
    assert reader.get(url(IncomingMessage)).context["action_form"] is None
    assert "formaction" not in reader.get(url(dead, "change")).text
    assert "Correct and requeue" not in text(decider.get(url(dead, "change"))) + text(decider.get(url(IncomingMessage)))
    assert statuses() == ["dead"]
    assert "Requeued 1 message." in press(decider, dead, "requeue")


@pytest.mark.once
def test_a_message_whose_subscription_is_gone_breaks_no_page(admin_client, dead):
    IncomingMessage.objects.update(subscription_id=987_654)

    assert "Dead letter" in text(admin_client.get(url(dead, "change")))
    assert "Dead letter" in text(admin_client.get(url(IncomingMessage)))
    assert admin_client.get(url(dead, "correct")).status_code == 404
