"""Modes, retries and decisions, on local queues."""

import datetime as dt
import enum
import uuid
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import pytest
from django.db import IntegrityError, transaction
from django.utils import timezone

from exchange.api import ExchangeError, enqueue
from exchange.errors import FlowHeld
from exchange.handlers import NULL, ImportHandler
from exchange.incoming import decisions
from exchange.incoming.claims import claim_batch
from exchange.incoming.positions import state_of
from exchange.incoming.requests import perform_requested, request_import
from exchange.leases.holder import Holder, Role
from exchange.models import Attempt, IncomingMessage, MessageHash, Retention, Version
from exchange.operations.cleanup import clean_up
from tests.incoming.exchange_handlers import Effects
from tests.incoming.fussy import Fussy, put, stop_failing
from tests.sample.models import Line, Stock


def test_a_message_is_queued_in_the_callers_transaction_and_handled_once(make_queue):
    seen = []

    class Seeing(ImportHandler):
        def handle(self, message):
            seen.append(message)

    feed = make_queue(Seeing, name="emails")
    with transaction.atomic():
        enqueue("emails", "lost")
        transaction.set_rollback(True)
    message_id = enqueue("emails", {"order": 42}, key="42", type="welcome", headers={"язык": "русский", "none": None})
    feed.consume()
    feed.consume()
    [message] = seen
    assert (message.id, message.key, message.value, message.attempt) == (message_id, "42", {"order": 42}, 1)
    assert message.headers == {"ce_type": "welcome", "язык": "русский", "none": None}
    assert feed.statuses() == ["processed"]


def test_a_bad_call_raises_at_once(make_queue, make_feed):
    make_queue(name="local")
    make_feed(name="remote")
    for name, value, cause in [
        ("nowhere", 1, "no subscription named"),
        ("remote", 1, "no local queue"),
        ("local", Stock(), "type Stock"),
        ("local", {"call": lambda: 1}, "type function"),
        ("local", None, "not defined"),
    ]:
        with pytest.raises(ExchangeError, match=cause):
            enqueue(name, value)
    assert not IncomingMessage.objects.exists()


class Size(enum.Enum):
    BIG = "big"


@dataclass
class Part:
    price: Decimal
    size: Size


@dataclass
class Parcel:
    id: uuid.UUID
    sent: dt.datetime
    takes: dt.timedelta
    label: bytes
    parts: list[Part]
    note: str | None = None


def test_a_dataclass_comes_back_rebuilt(make_queue):
    seen = []

    class Parcels(ImportHandler):
        value_type = Parcel

        def handle(self, message):
            seen.append(message.value)

    feed = make_queue(Parcels, name="parcels")
    parts = [Part(Decimal("0.10"), Size.BIG)]
    parcel = Parcel(uuid.uuid4(), timezone.now(), dt.timedelta(days=1, microseconds=5), b"\xff\xfe\0>?", parts)
    for value in (parcel, NULL, {"id": "x"}):
        enqueue("parcels", value)
    feed.consume()
    assert seen == [parcel, NULL]
    assert "The value is no Parcel. id: " in feed.messages().get(status="dead").text


@pytest.mark.parametrize(
    ("mode", "while_it_waits", "in_the_end"),
    [
        ("exclusive", [0], [0, 1, 2, 3]),
        ("failover", [0], [0, 1, 2, 3]),
        ("key_shared", [0, 3], [0, 3, 1, 2]),
        ("shared", [0, 2, 3], [0, 2, 3, 1]),
    ],
)
def test_what_a_retry_holds_back(make_queue, mode, while_it_waits, in_the_end):
    feed = make_queue(Fussy, mode=mode)
    put(feed, "z", 0)
    put(feed, "a", 1, fail="retry")
    put(feed, "a", 2)
    put(feed, "b", 3)
    feed.consume()
    feed.consume()
    assert feed.effects() == while_it_waits
    stop_failing()
    feed.make_due()
    feed.consume()
    assert feed.effects() == in_the_end


def test_retries_back_off_and_end_in_a_dead_letter_that_releases_its_key(make_queue):
    feed = make_queue(Fussy, max_attempts=3)
    put(feed, "a", 1, fail="retry")
    put(feed, "a", 2)
    waits = []
    for _ in range(3):
        feed.make_due()
        feed.consume()
        message = feed.messages().first()
        waits.append(
            message.due_at and round((message.due_at - message.history.latest("pk").created_at).total_seconds())
        )
    assert waits == [10, 40, None]
    assert feed.statuses() == ["dead", "processed"]
    assert feed.effects() == [2]
    history = message.history.order_by("pk")
    assert [line.status for line in history] == ["retrying", "retrying", "dead"]
    assert all("ValueError: not today" in line.text and "Traceback" in line.text for line in history)


@pytest.mark.parametrize("decide", [decisions.discard, decisions.requeue])
def test_a_dead_letter_can_hold_its_key_until_someone_decides(make_queue, decide):
    feed = make_queue(Fussy, dead_holds_key=True)
    put(feed, "z", 0)
    put(feed, "a", 1, fail="dead")
    put(feed, "a", 2)
    put(feed, "b", 3)
    feed.consume()
    assert feed.statuses() == ["processed", "dead", "new", "processed"]
    stop_failing()
    assert decide(feed.messages().filter(status="dead"), "operator") == 1
    feed.consume()
    assert feed.effects() == ([0, 3, 2] if decide is decisions.discard else [0, 3, 1, 2])
    assert Attempt.objects.latest("pk").by == "operator"


def test_declining_undoes_the_writes(make_queue):
    feed = make_queue(Fussy)
    put(feed, "a", 1, fail="decline")
    feed.consume()
    assert list(feed.messages().values_list("status", "text")) == [("processing_cancelled", "not today")]
    assert feed.effects() == []


def test_a_correction_keeps_the_original(make_queue):
    feed = make_queue(Fussy)
    message_id = put(feed, "a", 1, fail="dead")
    feed.consume()
    message = feed.messages().get()
    with pytest.raises(ExchangeError, match="cannot read the value"):
        decisions.correct(message, b"{", "operator")
    decisions.correct(message, b'{"n": 7}', "operator")
    feed.consume()
    message.refresh_from_db()
    assert (message.status, message.message_id, feed.effects()) == ("processed", message_id, [7])
    assert b"dead" in bytes(message.raw_value)
    with pytest.raises(ExchangeError, match="has failed"):
        decisions.correct(message, b"1", "operator")


def test_a_broken_foreign_key_fails_alone_and_nobody_is_handled_twice(make_queue):
    calls = []

    class Orphans(Effects):
        def handle(self, message):
            calls.append(message.value["n"])
            super().handle(message)
            if message.value["n"] == 3:
                Line.objects.create(order_id=404)

    feed = make_queue(Orphans)
    for n in range(5):
        put(feed, str(n), n)
    feed.consume()
    assert (calls, feed.effects()) == ([0, 1, 2, 3, 4], [0, 1, 2, 4])
    assert "IntegrityError" in feed.messages().get(status="retrying").text


def test_a_swallowed_database_error_does_not_pass_for_processed(make_queue):
    class Swallowing(Effects):
        def handle(self, message):
            super().handle(message)
            try:
                Stock.objects.create(warehouse=None)
            except IntegrityError:
                return

    feed = make_queue(Swallowing)
    put(feed, "a", 1)
    feed.consume()
    assert (feed.statuses(), feed.effects()) == (["retrying"], [])


def test_one_failing_commit_callback_spares_the_others(make_queue):
    called = []

    def divide(n):
        called.append(6 // n)

    class Calling(ImportHandler):
        def handle(self, message):
            transaction.on_commit(partial(divide, message.value["n"]))

    feed = make_queue(Calling)
    for n in (1, 2, 0, 3):
        put(feed, None, n)
    feed.consume()
    assert (called, set(feed.statuses())) == ([6, 3, 2], {"processed"})


def test_a_hot_key_does_not_starve_the_others(make_queue):
    feed = make_queue()
    with transaction.atomic():
        for n in range(200):
            put(feed, "hot", n)
        put(feed, "cold", -1)
    feed.consume()
    effects = feed.effects()
    assert effects.index(-1) < 10
    assert [n for n in effects if n >= 0] == list(range(200))


@pytest.mark.postgres
@pytest.mark.parametrize(("mode", "second"), [("key_shared", [2]), ("shared", [1, 2]), ("failover", None)])
def test_what_a_second_worker_may_claim(make_queue, mode, second):
    feed = make_queue(mode=mode)
    for n, key in enumerate("aab"):
        put(feed, key, n)
    ids = list(feed.messages().values_list("pk", flat=True))
    lease = partial(Holder.lease, role=Role.PROCESSING, flow=feed.subscription, slots=2)
    with Holder() as holder, lease(holder) as first, lease(holder) as other:
        assert claim_batch(feed.subscription, first, 1).messages == ids[:1]
        claim = claim_batch(feed.subscription, other, 2)
    assert (claim and [ids.index(pk) for pk in claim.messages]) == second


def test_an_import_does_not_answer_a_request_made_while_it_ran(make_queue):
    class Impatient(Effects):
        def handle(self, message):
            if message.value["n"] == 1:
                put(feed, "a", 2)
                request_import(self.subscription)

    feed = make_queue(Impatient)
    put(feed, "a", 1)
    request_import(feed.subscription)
    perform_requested(feed.subscription)
    assert (feed.statuses(), state_of(feed.subscription).finished_at) == (["processed", "new"], None)
    perform_requested(feed.subscription)
    assert state_of(feed.subscription).result["counts"] == {"processed": 1}


def test_pauses_and_the_copy_guard_hold_processing(make_queue, settings):
    feed = make_queue(processing_paused=True)
    put(feed, "a", 1)
    with pytest.raises(FlowHeld, match="paused"):
        feed.consume()
    feed.set(processing_paused=False)
    settings.EXCHANGE = {"ENVIRONMENT": "production"}
    feed.consume()
    put(feed, "a", 2)
    settings.EXCHANGE = {"ENVIRONMENT": "staging"}
    with pytest.raises(FlowHeld, match="production"):
        feed.consume()
    assert feed.effects() == [1]


def test_clean_up_keeps_what_is_unprocessed_and_dead_letters(make_queue):
    feed = make_queue()
    long_ago = timezone.now() - dt.timedelta(days=8)
    for status in IncomingMessage.Status:
        message = feed.subscription.messages.create(status=status, created_at=long_ago, finished_at=long_ago)
        message.history.create(status=status)
    feed.subscription.messages.create(status="processed", created_at=long_ago, finished_at=timezone.now())
    clean_up()
    assert feed.statuses() == ["new", "retrying", "dead", "processed"]
    assert Attempt.objects.count() == 3
    Retention.objects.update(dead_days=7)
    clean_up()
    assert feed.statuses() == ["new", "retrying", "processed"]


def test_a_deleted_subscription_leaves_nothing(make_queue):
    feed = make_queue(Fussy, idempotent=True)
    put(feed, "a", 1, sequence=1)
    put(feed, "b", 1, fail="dead")
    feed.consume()
    models = (IncomingMessage, Attempt, MessageHash, Version)
    assert all(model.objects.exists() for model in models)
    feed.subscription.delete()
    assert not any(model.objects.exists() for model in models)
