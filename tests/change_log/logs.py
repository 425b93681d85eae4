"""Reading a change log's topic as its consumers would."""

import json

import pytest

from exchange.models import LoggedChange


@pytest.fixture
def make_log(make_bus):
    return lambda *sources, **fields: make_bus(*sources, sends="changes", **fields)


def brief(rig, name="name"):
    """(key, op, the field before, the field after) for each envelope, and (key, None) for each tombstone."""

    def one(row):
        return row and row.get(name)

    return [(key, v["op"], one(v["before"]), one(v["after"])) if v else (key, None) for key, v in rig.messages()]


def first_deliveries(records):
    seen = {}
    for record in records:
        first = seen.setdefault(dict(record.headers)["ce_id"], record)
        assert (first.key, _rows(first)) == (record.key, _rows(record)), "One id stands for two changes"
    return list(seen.values())


def replay(records):
    """Replays the changes, and returns the resulting rows. Fails unless each `before` is the key's last `after`."""
    rows = {}
    for record in first_deliveries(records):
        key, value = record.key and record.key.decode(), record.value and json.loads(record.value)
        if value is None:
            rows.pop(key, None)
        elif value["op"] == "r":
            assert rows.setdefault(key, value["after"]) == value["after"], key
        elif value["op"] != "t":
            assert rows.pop(key, None) == value["before"], key
            rows |= {key: value["after"]} if value["after"] else {}
    return rows


def stored():
    return " ".join(str(row) for row in LoggedChange.objects.values_list("old_row", "new_row"))


def _rows(record):
    return record.value and [json.loads(record.value)[part] for part in ("op", "before", "after")]
