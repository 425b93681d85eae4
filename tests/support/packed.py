"""Rows of the queue and the journal that hold many keys, as triggers and runs write them."""

import json
import uuid

from exchange.models import JournalRow, QueueRow


def array(items):
    return json.dumps(list(items), ensure_ascii=False, separators=(",", ":"), default=str)


def queue_row(source, keys, **columns):
    return QueueRow.objects.create(source=source, keys=array(keys), size=len(keys), **columns)


def journal_row(bus, keys, ids=None, **columns):
    """A journal row whose message n is in partition n % 3, at offset 100 + n. Without `ids`, ids are consecutive."""
    numbers = range(len(keys))
    defaults = {
        "run_id": 1,
        "model": "auth.Group",
        "status": "exported",
        "topic": bus.topic,
        "partitions": array(n % 3 for n in numbers),
        "offsets": array(100 + n for n in numbers),
        "message_id": ids[0] if ids else uuid.UUID(uuid.uuid4().hex[:-3] + "000"),
        "message_ids": ids and array(ids),
    }
    return JournalRow.objects.create(bus=bus, keys=array(keys), size=len(keys), **defaults | columns)
