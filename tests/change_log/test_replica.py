"""A change log feeds the inbox's built-in handlers."""

from django.db import models

from exchange.models import Handler, Subscription
from exchange.testing import deliver, run_export
from tests.sample.models import Category, Tag


def subscribe(rig, implementation, parameters):
    handler = Handler.objects.create(name=implementation, implementation=implementation, parameters=parameters)
    Subscription.objects.create(name="inbox", cluster=rig.bus.cluster, topic=rig.bus.topic, handler=handler)


def test_a_log_replays_into_a_model(make_log, make_model):
    fields = {"name": models.TextField(), "extra": models.JSONField(null=True)}
    original, copy = (
        make_model(name, "id int PRIMARY KEY, name text, extra jsonb", **{n: f.clone() for n, f in fields.items()})
        for name in ("Original", "Copy")
    )
    rig = make_log(original)
    subscribe(rig, "models", {"topics": {rig.bus.topic: {"model": "sample.Copy"}}})
    original.objects.bulk_create(original(pk=pk, name="a", extra="text") for pk in (1, 2, 3))
    original.objects.filter(pk=1).update(name="b", extra=models.Value(None, models.JSONField()))
    original.objects.filter(pk=2).update(id=4)
    original.objects.filter(pk=3).delete()
    assert {deliver("inbox", message).status for message in run_export(rig.bus.name)} == {"processed"}
    rows = copy.objects.order_by("pk").values_list("pk", "name", "extra", models.Q(extra__isnull=True))
    assert list(rows) == [(1, "b", None, False), (4, "a", "text", False)]


def test_a_request_is_answered_with_a_read(make_log):
    Tag.objects.bulk_create(Tag(pk=pk, name="a") for pk in (1, 2))
    rig = make_log(Tag, Category, topic="shop.*")
    rig.bus.topic = "requests"
    subscribe(rig, "export-requests", {"buses": [rig.bus.name]})
    assert deliver("inbox", {"bus": rig.bus.name, "source": "sample.Tag", "keys": [2]}).status == "processed"
    assert [(message.key, message.value["op"]) for message in run_export(rig.bus.name)] == [("2", "r")]
