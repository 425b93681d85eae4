"""The inbox limit, where a failed message holds others back."""

import pytest

from exchange.incoming import decisions, holding
from exchange.monitoring.flows import FlowReport, State
from tests.admin.pages import text, url
from tests.incoming.fussy import Fussy, put
from tests.incoming.test_receiving import numbered


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr("exchange.incoming.receiving._FULL_FOR", 0.2)


@pytest.mark.kafka
def test_other_keys_pass_a_stuck_one_that_has_more_messages_than_the_limit(make_feed):
    feed = make_feed(Fussy, max_backlog=3, retry_delay=3600)
    feed.send(("k", {"n": 0, "fail": "retry"}), *numbered(*range(1, 8)), ("other", {"n": 9}))

    assert feed.consume().notes == []

    assert (feed.effects(), feed.statuses()) == ([9], ["retrying", *["new"] * 7, "processed"])
    assert not FlowReport(feed.subscription).is_full


@pytest.mark.kafka
@pytest.mark.once
def test_the_page_says_that_receiving_waits_and_for_which_message(make_feed, admin_client):
    feed = make_feed(Fussy, mode="failover", max_backlog=3, retry_delay=3600)
    feed.send(("stuck", {"n": 0, "fail": "retry"}), *numbered(1, 2, 3, 4, 5))
    assert "inbox is full" in feed.consume().notes[-1]

    card = admin_client.get(url(feed.subscription, "status"))

    assert FlowReport(feed.subscription).state == State.FULL
    assert "Receiving waits. The inbox is at its limit of 3" in text(card)
    assert url(feed.messages().first(), "change") in card.text
    decisions.discard(feed.messages().filter(key="stuck"), "operator")
    feed.consume()
    assert feed.effects() == [1, 2, 3, 4, 5]
    assert "Receiving waits" not in text(admin_client.get(url(feed.subscription, "status")))


@pytest.mark.parametrize(
    ("fields", "failure", "held"),
    [
        ({}, "retry", ["same"]),
        ({}, "dead", []),
        ({"dead_holds_key": True}, "dead", ["same"]),
        ({"mode": "failover"}, "retry", ["same", "other"]),
        ({"mode": "shared"}, "retry", []),
    ],
)
def test_a_held_message_links_to_what_holds_it(make_queue, admin_client, fields, failure, held):
    feed = make_queue(Fussy, max_backlog=10, retry_delay=3600, **fields)
    put(feed, "same", 1, fail=failure)
    feed.consume()
    put(feed, "same", 2)
    put(feed, "other", 3)
    failed, *later = feed.messages()

    linked = [one.key for one in later if url(failed, "change") in admin_client.get(url(one, "status")).text]

    assert linked == held
    assert holding.room(feed.subscription) == (9 if held == ["same"] else 8)
    feed.consume()
    assert [one.key for one in feed.messages().filter(status="new")] == held


def test_held_messages_cannot_fill_the_disk(make_queue, monkeypatch):
    monkeypatch.setattr(holding, "MOST_HELD", 4)
    feed = make_queue(Fussy, max_backlog=2, retry_delay=3600)
    put(feed, "a", 0, fail="retry")
    feed.consume()
    rooms = []
    for n in range(6):
        put(feed, "a", n)
        rooms.append(holding.room(feed.subscription))
    assert rooms == [2, 2, 2, 2, 1, 0]
