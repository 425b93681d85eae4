"""Whatever the document and the history, the topic ends with what the ORM gives."""

import json
import os
from random import Random

import pytest

from exchange.handlers import ExportHandler
from exchange.outgoing import exporter
from exchange.outgoing.backfill import start_backfill
from tests.documents import randomly
from tests.documents.models import Item, Maker, Partner, Person, Section

SEEDS = range(int(os.environ.get("DOCUMENT_SEEDS", "6")))


class InPython(ExportHandler):
    def before_object(self, change):
        return None


def models_of(level):
    return [level.model, *(model for inner in level.inner.values() for model in models_of(inner))]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_topic_follows_a_random_history(make_bus, seed):
    random = Random(seed)
    history = randomly.History(random)
    history.begin()
    level = randomly.document(random, random.choice([Item, Item, Item, Person, Partner, Section, Maker]))
    settings = randomly.settings_of(level)
    rig = make_bus((level.model, settings), handler=InPython if seed % 3 == 2 else None)
    start_backfill(rig.bus, "test")
    states = [randomly.expected(level)]
    ends = []
    for step in range(12):
        if step:
            history.go_on([*models_of(level), *randomly.RELATIONS])
            states.append(randomly.expected(level))
        run = exporter.export(rig.bus, started_by="test")
        assert run.status == "finished", run.error
        ends.append(rig.bus.messages.filter(status="exported").count())

    messages, held, start = rig.messages(), {}, 0
    for state, end in zip(states, ends, strict=True):
        held |= messages[start:end]
        start = end
        assert {key: value for key, value in held.items() if value} == state, json.dumps(settings, ensure_ascii=False)
    if level.filter:
        assert held.keys() <= {key for state in states for key in state}
