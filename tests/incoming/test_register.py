"""Repeats and old states."""

import datetime as dt

import pytest
from django.utils import timezone

from exchange.api import enqueue
from exchange.incoming import decisions
from exchange.models import MessageHash
from tests.incoming.fussy import Fussy, put, stop_failing


def test_repeats_are_cancelled_per_key_and_can_be_forced(make_queue):
    feed = make_queue(idempotent=True)

    def handled(key, n):
        put(feed, key, n)
        feed.consume()
        return feed.statuses()[-1] == "processed"

    assert [handled("a", 1), handled("a", 1), handled("b", 1)] == [True, False, True]
    assert feed.messages()[1].text == "Message already processed"
    assert [handled("a", 2), handled("a", 1), handled(None, 1), handled(None, 1)] == [True] * 4
    MessageHash.objects.filter(key="a").delete()
    assert handled("a", 1)
    MessageHash.objects.update(created_at=timezone.now() - dt.timedelta(days=3, seconds=1))
    assert [handled("a", 1), handled("a", 1)] == [True, False]
    feed.set(idempotent=False)
    assert handled("a", 5)
    feed.set(idempotent=True)
    assert [handled("a", 1), handled("a", 1)] == [True, False]
    decisions.process_again(feed.messages().filter(pk=feed.messages().last().pk), "operator")
    assert feed.consume().counts == {"processed": 1}


def test_a_failed_message_leaves_no_hash(make_queue):
    feed = make_queue(Fussy, idempotent=True)
    put(feed, "a", 1, fail="dead")
    feed.consume()
    stop_failing()
    put(feed, "a", 1, fail="dead")
    feed.consume()
    assert feed.statuses() == ["dead", "processed"]


@pytest.mark.parametrize("mode", ["shared", "key_shared"])
@pytest.mark.parametrize("failure", ["retry", "dead"])
def test_version_2_stands(make_queue, mode, failure):
    feed = make_queue(Fussy, mode=mode)
    put(feed, "a", 1, sequence=9, fail=failure)
    feed.consume()
    put(feed, "a", 2, sequence=10)
    feed.consume()
    stop_failing()
    decisions.requeue(feed.messages().filter(status="dead"), "operator")
    feed.make_due()
    feed.consume()
    if (mode, failure) == ("key_shared", "retry"):
        assert feed.effects() == [1, 2]
    else:
        assert feed.effects() == [2]
        assert "newer state" in feed.messages().first().text


def test_age_is_per_source_and_key_and_a_repeat_counts(make_queue):
    feed = make_queue(idempotent=True)
    put(feed, "a", 1, sequence=1)
    put(feed, "a", 1, sequence=3)
    put(feed, "a", 2, sequence=2)
    put(feed, "b", 3, sequence=1)
    put(feed, "a", 4)
    enqueue(feed.subscription.name, {"n": 5}, key="a", headers={"ce_source": "other", "ce_sequence": "1"})
    feed.consume()
    assert feed.effects() == [1, 3, 4, 5]
