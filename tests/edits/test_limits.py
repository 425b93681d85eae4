"""Settings that each look harmless, but could stop or slow a bus."""

import datetime as dt
import os
import time
from contextlib import closing

import pytest
from django.core.management import call_command
from django.utils import timezone
from django_q.models import Schedule

from exchange import tasks
from exchange.kafka.producer import Producer, Record
from exchange.kafka.recorder import Recorder
from tests.sample.models import Category


def send(producer, *records):
    producer.send(records, time.monotonic() + 20)
    return [bool(record.refusal) for record in records]


def test_a_stored_year_stops_no_schedule(make_bus):
    year = timezone.localtime().year
    past, present = (make_bus(Category, schedule_cron=f"0 0 1 1 * 0 {one}") for one in (year - 1, year))
    schedules = Schedule.objects.filter(func="exchange.tasks.export_bus")
    # The first release stored such a schedule.
    schedules.filter(name__endswith=f" {past.bus.pk}").update(cron=past.bus.schedule_cron)
    call_command("migrate", verbosity=0)
    Category.objects.create(name="tea")

    later = timezone.now() + dt.timedelta(days=800)
    assert [bool(schedule.calculate_next_run(later)) for schedule in schedules] == [True, True]
    assert {schedule.cron for schedule in schedules} == {"0 0 1 1 * 0"}
    for rig in (past, present):
        tasks.export_bus(rig.bus.pk)
    assert (past.waiting(), present.waiting()) == (1, 0)


@pytest.mark.kafka
def test_a_queue_smaller_than_a_message_takes_it(cluster, topic):
    options = {"queue.buffering.max.kbytes": 1024, "message.max.bytes": 3_000_000}
    with closing(Producer(cluster, timeout=10, options=options)) as producer:
        assert send(producer, Record(topic, b"key", b"a" * 2_000_000)) == [False]


@pytest.mark.kafka
@pytest.mark.parametrize("is_told", [True, False])
def test_batches_shrink_to_a_topics_limit(cluster, make_topic, read_topic, monkeypatch, is_told):
    if not is_told:
        monkeypatch.setattr("exchange.kafka.producer.size_limits", lambda *_: [])
    topic = make_topic(partitions=1, config={"max.message.bytes": "10000"})
    first, second = ([Record(topic, b"%d" % n, os.urandom(200)) for n in range(500)] for _ in range(2))
    sizes, original = [], Producer.send
    monkeypatch.setattr(Producer, "send", lambda self, *a, **k: sizes.append(len(a[0])) or original(self, *a, **k))

    with closing(Producer(cluster, timeout=10)) as producer:
        assert send(producer, *first, Record(topic, b"large", os.urandom(20_000))) == [False] * 500 + [True]
        assert len(sizes) <= (3 if is_told else 9)
        sizes.clear()
        assert not any(send(producer, *second))

    assert sizes == [500]
    assert len(read_topic(topic)) == 1000


def test_the_recorder_refuses_what_the_producer_does(cluster, topic):
    def records():
        headers = {"long": b"h" * 300, "text": "é", "none": None}
        return [Record(topic, b"key", b"v" * size, headers) for size in range(600, 700)]

    with closing(Producer(cluster, timeout=10, options={"message.max.bytes": 1000})) as producer:
        refused = send(producer, *records())

    assert set(refused) == {True, False}
    assert send(Recorder({"message.max.bytes": 1000}), *records()) == refused
