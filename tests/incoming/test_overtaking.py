"""Old states from a producer that sends no `ce_sequence`."""

import datetime as dt

import pytest
from django.utils import timezone

from exchange.incoming import decisions
from exchange.incoming.batch import REPEATS_WAITING
from exchange.incoming.register import OLDER
from exchange.operations.cleanup import clean_up
from tests.incoming.fussy import Fussy, put, stop_failing
from tests.sample.models import Category, Order, Product


def requeue(feed):
    stop_failing()
    decisions.requeue(feed.messages(), "operator")
    feed.consume()


@pytest.mark.parametrize("mode", ["key_shared", "failover"])
def test_a_requeued_message_that_a_later_one_has_passed_is_old_until_it_is_forced(make_queue, mode):
    feed = make_queue(Fussy, mode=mode)
    put(feed, "9", 1, fail="dead")
    put(feed, "8", 2, fail="dead")
    put(feed, "8", 3, fail="dead")
    put(feed, "9", 4)
    put(feed, "8", 5, fail="decline")
    feed.consume()

    requeue(feed)

    assert (feed.effects(), feed.messages().first().text) == ([4, 2, 3], OLDER)
    decisions.process_again(feed.messages().filter(text=OLDER), "operator")
    feed.consume()
    assert feed.effects() == [4, 2, 3, 1]


def test_shared_mode_has_no_order_to_keep_until_it_is_changed(make_queue):
    feed = make_queue(Fussy, mode="shared")
    put(feed, "a", 1, fail="dead")
    put(feed, "a", 2, fail="retry")
    put(feed, "a", 3)
    feed.consume()
    stop_failing()
    decisions.requeue(feed.messages().filter(status="dead"), "operator")
    feed.consume()
    feed.set(mode="key_shared")
    feed.make_due()
    feed.consume()
    assert (feed.effects(), feed.messages()[1].text) == ([3, 1], OLDER)


def test_another_subscription_s_message_makes_nothing_old(make_queue):
    feed, other = make_queue(Fussy), make_queue()
    put(feed, "a", 1, fail="dead")
    put(other, "a", 2)
    feed.consume()
    other.consume()
    requeue(feed)
    assert feed.effects() == [1]


@pytest.mark.parametrize("fate", ["removed", "reopened"])
def test_it_stays_old_once_the_later_one_is_no_longer_there_as_processed(make_queue, fate):
    feed = make_queue(Fussy)
    put(feed, "a", 1, fail="dead")
    put(feed, "a", 2)
    feed.consume()
    later = feed.messages().filter(pk=feed.messages().last().pk)
    if fate == "removed":
        later.update(finished_at=timezone.now() - dt.timedelta(days=8))
        clean_up()
        assert feed.statuses() == ["dead"]
    else:
        decisions.process_again(later, "operator")

    requeue(feed)

    assert 1 not in feed.effects()
    assert feed.messages().first().text == OLDER


def test_a_repeat_is_a_later_state_too(make_queue):
    feed = make_queue(Fussy, idempotent=True)
    put(feed, "a", 1)
    put(feed, "a", 2, fail="dead")
    put(feed, "a", 1)
    feed.consume()
    requeue(feed)
    assert feed.effects() == [1]


def test_the_repeat_of_a_blocked_message_does_not_make_that_one_old(make_replica, monkeypatch):
    # This puts both twins into the second batch.
    monkeypatch.setattr("exchange.incoming.processing._BATCH_SECONDS", 1000)
    replica = make_replica(Category, Product, idempotent=True)
    twin = (Product, {"id": 2, "name": "Tea", "category_id": 1})
    replica.deliver((Category, {"id": 9, "name": "Other"}), twin, twin)

    decisions.requeue(replica.subscription.messages.all(), "operator")
    replica.deliver()
    replica.deliver((Category, {"id": 1, "name": "Drinks"}))

    assert Product.objects.get(pk=2).category_id == 1
    assert replica.subscription.messages.get(status="processing_cancelled").text == REPEATS_WAITING


def test_a_correction_brings_no_deleted_row_back(make_replica):
    replica = make_replica(Order)
    replica.deliver((Order, {"id": 9, "number": "A"}), (Order, 9, "broken"), (Order, 9))
    dead = replica.subscription.messages.get(status="dead")

    decisions.correct(dead, b'{"id": 9, "number": "B"}', "operator")
    replica.deliver()

    dead.refresh_from_db()
    assert (dead.text, Order.objects.exists()) == (OLDER, False)


def test_a_corrected_key_is_judged_among_the_messages_of_the_new_key(make_queue):
    feed = make_queue(Fussy)
    put(feed, "typo", 1, fail="dead")
    put(feed, "typo", 2, fail="dead")
    put(feed, "typo", 3)
    put(feed, "busy", 4)
    feed.consume()
    clean_up()
    stop_failing()

    for message, key in zip(feed.messages(), (b"quiet", b"busy"), strict=False):
        decisions.correct(message, None, "operator", key=key)
    feed.consume()

    assert (feed.effects(), feed.messages()[1].text) == ([3, 4, 1], OLDER)
