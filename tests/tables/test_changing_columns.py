"""A running exporter keeps working as a table's columns change."""

from contextlib import ExitStack, closing

import pytest
from django.core.exceptions import ValidationError

from exchange.leases.holder import Holder
from exchange.outgoing.exporter import Exporter
from exchange.outgoing.run import Run
from tests.support.waiting import wait_until
from tests.tables.conftest import run


@pytest.fixture
def keep_exporting():
    def start(rig):
        exporter = stack.enter_context(closing(Exporter(rig.bus, holder)))

        def cycle(script):
            run(script)
            [result] = exporter.runs("test")
            return str(result.error or "")

        assert not cycle("UPDATE actor SET name = 'Anna' WHERE actor_id = 1")
        return cycle

    with Holder() as holder, ExitStack() as stack:
        yield start


TOUCH = "UPDATE actor SET name = name || '!' WHERE actor_id = 1"


def test_columns_are_added_renamed_retyped_and_dropped(watch, keep_exporting):
    rig = watch("actor")
    cycle = keep_exporting(rig)
    assert not cycle("ALTER TABLE actor ADD age integer; UPDATE actor SET age = 30 WHERE actor_id = 1")
    assert rig.state()["1"] == {"actor_id": 1, "name": "Anna", "phone": "5550101", "age": 30}
    assert not cycle(
        f"ALTER TABLE actor RENAME actor_id TO id; ALTER TABLE actor DROP phone; {TOUCH.replace('actor_', '')}"
    )
    assert rig.state()["1"] == {"id": 1, "name": "Anna!", "age": 30}
    assert not cycle("ALTER TABLE actor DROP age; ALTER TABLE actor ADD age numeric(3, 1); UPDATE actor SET age = 2")
    assert rig.state()["1"]["age"] == "2.0"


def test_a_worker_needs_no_restart(watch, worker):
    rig = watch("language")
    rig.set(continuous=True)
    worker()
    run("UPDATE language SET name = 'Swedish' WHERE language_id = 1")
    wait_until(lambda: not rig.waiting())
    run("ALTER TABLE language ADD code text; UPDATE language SET code = 'sv' WHERE language_id = 1")
    wait_until(lambda: not rig.waiting())
    assert rig.state() == {"1": {"language_id": 1, "name": "Swedish", "code": "sv"}}


def test_the_columns_of_an_embedded_table_are_followed(watch, keep_exporting):
    rig = watch("film_actor", related=["actor"])
    cycle = keep_exporting(rig)
    assert not cycle("ALTER TABLE actor ADD age integer; UPDATE actor SET age = 30")
    assert rig.state()["[1,1]"]["actor"]["age"] == 30
    assert not cycle("ALTER TABLE actor DROP phone; UPDATE actor SET age = 31")
    assert rig.state()["[1,1]"]["actor"] == {"actor_id": 1, "name": "Anna", "age": 31}


def test_a_run_starts_again_if_a_column_goes_under_it(watch, keep_exporting, monkeypatch):
    rig = watch("actor")
    cycle, send = keep_exporting(rig), Run.send

    def rename_first(*arguments):
        monkeypatch.setattr(Run, "send", send)
        run("ALTER TABLE actor RENAME phone TO mobile")
        return send(*arguments)

    monkeypatch.setattr(Run, "send", rename_first)
    assert not cycle(TOUCH)
    assert rig.state()["1"]["mobile"] == "5550101"


RENAME = "ALTER TABLE actor RENAME phone TO other"


@pytest.mark.parametrize(
    ("hiding", "script", "old"),
    [
        ({"exclude": ["phone"]}, RENAME, "phone"),
        ({"mask": {"phone": "hash"}}, RENAME, "phone"),
        ({"exclude": ["phone"]}, f"{RENAME}; ALTER TABLE actor ADD phone text", "phone"),
        ({"mask": {"phone": "hash"}}, f"{RENAME}; ALTER TABLE actor ADD phone text", "phone"),
        ({"exclude": ["phone"]}, "ALTER TABLE actor RENAME password TO other", "password"),
    ],
)
def test_a_hidden_column_never_flows_under_a_new_name(watch, keep_exporting, hiding, script, old):
    rig = watch("actor", **hiding)
    cycle = keep_exporting(rig)
    assert f'"{old}"' in cycle(f"{script}; {TOUCH}")
    with pytest.raises(ValidationError, match=old):
        rig.source.save()

    has_phone = script != RENAME
    rig.source.exclude, rig.source.mask = ["other", "phone"] if has_phone else ["other"], {}
    rig.source.save()
    assert not cycle(TOUCH)
    assert rig.state()["1"] == {"actor_id": 1, "name": "Anna!!"}
    assert not any(secret in record.value for record in rig.records() for secret in (b"5550101", b"secret"))


@pytest.mark.parametrize("hiding", [{"exclude": ["actor.phone"]}, {"mask": {"actor.phone": "hash"}}])
def test_a_hidden_column_can_be_dropped(watch, keep_exporting, hiding):
    run("ALTER TABLE actor DROP password")
    rig = watch("film_actor", related=["actor"], **hiding)
    cycle = keep_exporting(rig)
    assert not cycle(f"ALTER TABLE actor DROP phone; {TOUCH}")
    assert rig.state()["[1,1]"]["actor"] == {"actor_id": 1, "name": "Anna!"}
    with pytest.raises(ValidationError, match="phone"):
        rig.source.save()


def test_a_hidden_column_that_takes_a_dropped_ones_name_is_no_drop(watch, keep_exporting):
    run("ALTER TABLE actor DROP password; ALTER TABLE actor ADD mobile text")
    cycle = keep_exporting(watch("actor", exclude=["phone"]))
    assert '"phone"' in cycle(f"ALTER TABLE actor DROP mobile; ALTER TABLE actor RENAME phone TO mobile; {TOUCH}")


def test_a_column_that_is_hidden_later_is_remembered_too(watch):
    rig = watch("actor")
    run("ALTER TABLE actor ADD email text")
    rig.bus.sources.update_or_create(model=rig.source.model, defaults={"exclude": ["email"]})
    run("ALTER TABLE actor RENAME email TO other; ALTER TABLE actor ADD email text")

    with pytest.raises(ValidationError, match='seems to be called "other"'):
        rig.bus.sources.get().clean()


def test_a_renamed_key_leaves_no_trigger_that_sends_everything(watch, keep_exporting):
    rig = watch("actor", children=["film_actor"])
    cycle = keep_exporting(rig)
    assert not cycle("ALTER TABLE actor RENAME actor_id TO id; UPDATE actor SET name = 'Ann' WHERE id = 1")
    assert not cycle("INSERT INTO film_actor VALUES (1, 2)")
    assert rig.state().keys() == {"1"}
    assert len(rig.state()["1"]["film_actor"]) == 2
