"""Replicas in tables that have no Django model."""

import pytest

from exchange.handlers import registry
from exchange.incoming.replica.handler import ModelsHandler
from exchange.outgoing.backfill import start_backfill
from exchange.verify.verifying import verify
from tests.incoming.conftest import make_feed, make_queue  # noqa: F401
from tests.tables.conftest import POSTGRESQL, create_shop, run, table
from tests.tables.test_export import ODD, ODD_TABLE


@pytest.fixture
def replicate(make_feed, make_handler, make_topic):  # noqa: F811
    def make(label, topic=None, sequences=False, **line):
        topic = topic or make_topic(partitions=1)
        return make_feed(make_handler("models", topics={topic: {"model": label, **line}}, sequences=sequences), topic)

    return make


def deliver(feed, *messages):
    feed.send(*messages)
    feed.consume()
    return list(feed.messages().exclude(status="processed").values_list("text", flat=True))


def test_rows_wait_for_their_parents_and_unsent_columns_get_their_defaults(replicate):
    films = replicate(table("film"), children=["film_actor"], sequences=True)
    languages = replicate(table("language"))
    film = {"film_id": 7, "title": "Heat", "language_id": 3, "film_actor": [{"actor_id": 1}]}
    assert deliver(films, ("7", film)) == [f"Waits for {table('language')} 3 to arrive."]
    assert deliver(languages, ("3", {"language_id": 3, "name": "Swedish"})) == []
    assert deliver(films, ("1", None)) == []
    run("INSERT INTO film (title, language_id) VALUES ('Local', 1)")
    assert run("SELECT film_id, rating FROM film ORDER BY 1") == [(2, "G"), (7, "G"), (8, "G")]
    assert run("SELECT * FROM film_actor ORDER BY 1") == [(1, 7), (2, 2)]


def test_odd_names_are_written_and_verified(replicate):
    run(ODD_TABLE)
    feed = replicate(table("Odd One"))
    assert deliver(feed, ("1", ODD)) == deliver(feed, ("1", {"pk": 1, "10%s": 9})) == []
    assert run('SELECT * FROM "Odd One"') == [tuple((ODD | {"10%s": 9}).values())]
    assert verify(feed.subscription, "test").status == "matched"
    run('UPDATE "Odd One" SET "10%s" = 0')
    assert verify(feed.subscription, "test").status == "different"


def test_a_table_without_a_primary_key_is_matched(replicate):
    feed = replicate(table("viewing"), match=["film_id", "seat"])
    first, second = ({"film_id": 1, "seat": seat, "note": "new"} for seat in "AB")
    assert deliver(feed, ('[1,"A"]', first), ('[1,"B"]', second)) == []
    assert deliver(feed, ('[1,"A"]', first | {"note": "seen"}), ('[1,"B"]', None)) == []
    assert run("SELECT * FROM viewing") == [(1, "A", "seen")]
    assert verify(feed.subscription, "test").status == "matched"


def test_a_running_handler_picks_up_a_new_column(replicate, monkeypatch):
    class Kept(ModelsHandler):
        def __init__(self):
            self.__dict__ = state  # As if one instance lived through both calls of consume().

    state = {}
    monkeypatch.setitem(registry.classes, "models", Kept)
    feed = replicate(table("language"))
    assert deliver(feed, ("1", {"language_id": 1, "name": "English", "code": "xx"})) == []
    run("ALTER TABLE language ADD code text")
    assert deliver(feed, ("1", {"language_id": 1, "name": "English", "code": "en"})) == []
    assert run("SELECT code FROM language WHERE language_id = 1") == [("en",)]


EVERY_TYPE = """
CREATE DOMAIN tags AS varchar(5)[];
CREATE TYPE pair AS (a integer, b text);
CREATE TABLE sample (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY, number integer GENERATED ALWAYS AS IDENTITY,
    twice integer GENERATED ALWAYS AS (id * 2) STORED, released year, rating rating, ratings rating[], years year[],
    tags tags, features text[], words tsvector, picture bytea, exact numeric, amounts numeric[], seen timestamp,
    during tstzrange, data jsonb, raw json, address inet, spot point, pair pair, code char(3), span interval day)
"""


@pytest.mark.postgres
def test_every_type_goes_there_and_back(watch, replicate):
    create_shop("copy")
    run(EVERY_TYPE)
    run(EVERY_TYPE, "copy")
    run(r"""INSERT INTO sample VALUES (DEFAULT), (DEFAULT)""")
    run(r"""UPDATE sample SET released = 1984, rating = 'PG', ratings = '{G,R}', years = '{1999}', tags = '{a}',
        features = '{"a b",NULL}', words = 'sand:1 worm', picture = '\x01', exact = 1.2300, amounts = '{1.10}',
        seen = '2020-01-02 03:04', during = '[2020-01-01Z,)', data = '{"a": 1}', raw = '[1]', address = '10.0.0.1',
        spot = '(1,2)', pair = (1, 'x'), code = 'a', span = '2 days' WHERE id = 1""")
    rig = watch("sample")
    feed = replicate(table("sample", "copy"), rig.bus.topic)
    start_backfill(rig.bus, "test")
    for script in ("SELECT", "UPDATE sample SET rating = 'R'"):
        run(script)
        rig.export()
        assert deliver(feed) == []
        everything = "SELECT sample::text FROM sample ORDER BY id"
        assert run(everything, "copy") == run(everything)
    sent = rig.state()["1"]
    assert [sent[name] for name in ("released", "ratings", "years", "tags", "words", "picture", "exact", "twice")] == [
        *(1984, ["G", "R"], [1999], ["a"], "'sand':1 'worm'", "AQ==", "1.2300", 2)
    ]
    assert verify(feed.subscription, "test").status == "matched"


@pytest.mark.parametrize("first", ["store", "staff"])
def test_a_cycle_is_written_in_the_order_that_its_constraints_allow(replicate, first):
    manager = "REFERENCES staff DEFERRABLE INITIALLY DEFERRED"
    run(f"CREATE TABLE store (id integer PRIMARY KEY, manager_id integer NOT NULL {'' if POSTGRESQL else manager})")
    run("CREATE TABLE staff (id integer PRIMARY KEY, store_id integer NOT NULL REFERENCES store)")
    if POSTGRESQL:
        run(f"ALTER TABLE store ADD FOREIGN KEY (manager_id) {manager}")
    rows = {"store": {"id": 1, "manager_id": 2}, "staff": {"id": 2, "store_id": 1}}
    feeds = {name: replicate(table(name)) for name in rows}
    for name in sorted(rows, key=lambda name: name != first):
        deliver(feeds[name], (str(rows[name]["id"]), rows[name]))
    assert run("SELECT * FROM store, staff") == [(1, 2, 2, 1)]
