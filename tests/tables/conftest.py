"""A small video shop with no Django models. On PostgreSQL it lies in a schema that is not on the search path."""

import re

import pytest
from django.db import connection

from exchange.capture import triggers
from tests.support.buses import sql

POSTGRESQL = connection.vendor == "postgresql"
SCHEMA = "Video" if POSTGRESQL else "main"

TYPES = """
CREATE TYPE rating AS ENUM ('G', 'PG', 'R');
CREATE DOMAIN year AS integer CHECK (VALUE > 1900)
"""
TABLES = """
CREATE TABLE language (language_id serial PRIMARY KEY, name char(7) NOT NULL);
CREATE TABLE actor (actor_id serial PRIMARY KEY, name text NOT NULL, phone text, password text);
CREATE TABLE film (
    film_id serial PRIMARY KEY, title varchar(40) NOT NULL, released year, rating rating DEFAULT 'G',
    rate numeric(4, 2) NOT NULL DEFAULT 4.99, language_id smallint NOT NULL REFERENCES language,
    original_language_id smallint REFERENCES language, director integer REFERENCES actor);
CREATE TABLE film_actor (
    actor_id smallint REFERENCES actor, film_id smallint REFERENCES film ON DELETE CASCADE,
    PRIMARY KEY (actor_id, film_id));
CREATE TABLE viewing (film_id integer NOT NULL REFERENCES film, seat text, note text);
CREATE VIEW titles AS SELECT title FROM film
"""
ROWS = """
INSERT INTO language (name) VALUES ('English'), ('Italian');
INSERT INTO actor (name, phone, password) VALUES ('Ann', '5550101', 'secret'), ('Bob', NULL, 'secret');
INSERT INTO film (title, released, language_id, original_language_id)
VALUES ('Dune', 1984, 1, 2), ('Up', 2009, 1, NULL);
INSERT INTO film_actor VALUES (1, 1), (2, 1), (2, 2)
"""


def table(name, schema=SCHEMA):
    return f"table:{schema}.{name}"


def run(script, schema=SCHEMA):
    """Runs SQL in the schema, as another application would. Returns the last statement's rows."""
    if not POSTGRESQL:
        script = re.sub(r"\bserial\b", "integer", script).replace(" year,", " integer,")
        return [sql(statement) for statement in script.split(";")][-1]
    sql(f'SET search_path = "{schema}"')
    try:
        return [sql(statement) for statement in script.split(";")][-1]
    finally:
        sql("RESET search_path")


def create_shop(schema):
    if POSTGRESQL:
        sql(f'CREATE SCHEMA "{schema}"')
        run(TYPES, schema)
    run(TABLES, schema)


@pytest.fixture(autouse=True)
def shop(transactional_db, settings):
    before = set(connection.introspection.table_names(include_views=True))
    settings.EXCHANGE = {"ALLOWED_TABLES": [f"{SCHEMA}.*", "copy.*"], "MASK_KEY": "k" * 32}
    create_shop(SCHEMA)
    run(ROWS)
    yield
    triggers.remove_all()
    if POSTGRESQL:
        sql(f'DROP SCHEMA IF EXISTS "{SCHEMA}", copy CASCADE')
        return
    sql("DROP VIEW titles")
    with connection.constraint_checks_disabled():
        for name in set(connection.introspection.table_names()) - before - {"exchange_muted"}:
            sql(f'DROP TABLE "{name}"')


@pytest.fixture
def watch(make_bus):
    """`watch("film", children=[...])` gives the Rig of a bus with that one source."""

    def make(name, **settings):
        rig = make_bus()
        rig.source = rig.bus.sources.create(model=table(name), **settings)
        return rig

    return make
