"""Cancelling a message that equals the last one sent for its object."""

import datetime as dt

import pytest
from django.db.models import F
from django.utils import timezone

from exchange.handlers import ExportHandler
from exchange.models import Cluster, MessageHash
from exchange.outgoing.resend import resend, send_again
from tests.sample.models import Category


@pytest.fixture
def rig(make_bus):
    """A bus that has sent category 1 as "A"."""
    rig = make_bus(Category, idempotent=True)
    save(rig, "A")
    return rig


def save(rig, name):
    Category(pk=1, name=name).save()
    return rig.export()


def sent(rig):
    return [value and value["name"] for _, value in rig.messages()]


def age_hashes(**age):
    MessageHash.objects.update(created_at=timezone.now() - dt.timedelta(**age))


def test_an_unchanged_object_is_cancelled_and_not_requeued(rig):
    run = save(rig, "A")
    message = run.messages.get()
    assert (message.get_status_display(), message.text) == ("Export cancelled", "Message already exported")
    assert (run.cancelled, rig.waiting(), rig.export().total, sent(rig)) == (1, 0, 0, ["A"])


def test_a_b_a_sends_all_three(rig):
    save(rig, "B")
    save(rig, "A")
    assert sent(rig) == ["A", "B", "A"]


def test_delete_then_recreate_sends_it_again(rig):
    Category.objects.all().delete()
    rig.export()
    save(rig, "A")
    assert sent(rig) == ["A", None, "A"]


def test_two_objects_with_equal_messages_are_both_sent(make_bus):
    class Same(ExportHandler):
        def message_value(self, change):
            return "same"

        message_key = message_value

    rig = make_bus(Category, handler=Same, idempotent=True)
    for name in "ab":
        Category.objects.create(name=name)
        rig.export()
    assert rig.messages() == [("same", "same")] * 2


@pytest.mark.parametrize(
    "force",
    [
        pytest.param(lambda rig: MessageHash.objects.all().delete(), id="hash deleted"),
        pytest.param(lambda rig: age_hashes(days=3, minutes=1), id="hash expired"),
        pytest.param(lambda rig: rig.set(idempotent=False), id="flag off"),
        pytest.param(
            lambda rig: rig.set(
                cluster=Cluster.objects.create(name="twin", bootstrap_servers=rig.bus.cluster.bootstrap_servers)
            ),
            id="another cluster",
        ),
    ],
)
def test_the_next_export_can_be_forced(rig, force):
    force(rig)
    save(rig, "A")
    assert sent(rig) == ["A", "A"]


def test_another_topic_is_no_repeat(rig, make_topic):
    rig.set(topic=make_topic())
    save(rig, "A")
    assert sent(rig) == ["A"]


def test_what_was_sent_with_the_flag_off_voids_the_hash(rig):
    rig.set(idempotent=False)
    save(rig, "B")
    rig.set(idempotent=True)
    save(rig, "A")
    assert sent(rig) == ["A", "B", "A"]


def test_a_cancelled_repeat_does_not_renew_the_hash(rig):
    age_hashes(days=2)
    stored = MessageHash.objects.get().created_at
    assert save(rig, "A").cancelled == 1
    assert MessageHash.objects.get().created_at == stored


def test_send_again_and_resend_need_no_change(rig):
    assert send_again(MessageHash.objects.all()) == 1
    assert not MessageHash.objects.exists()
    rig.export()
    assert resend(rig.bus.messages.all()) == 1
    rig.export()
    assert sent(rig) == ["A"] * 3


@pytest.mark.parametrize("between", [range(0), range(1000, 1400)], ids=["alone", "among longer keys"])
def test_repeats_are_found_among_many_neighbouring_keys(make_bus, between):
    rig = make_bus(Category, idempotent=True)
    Category.objects.bulk_create(Category(pk=pk) for pk in (*range(100, 240), *between))
    rig.export()
    Category.objects.filter(pk=150).update(name="New")
    Category.objects.filter(pk__range=(100, 229)).exclude(pk=151).update(name=F("name"))
    run = rig.export()
    assert (run.exported, run.cancelled) == (1, 128)
