"""Exporting tables that have no Django model."""

import json
from uuid import uuid4

import pytest
from django.core.exceptions import ValidationError

from exchange.capture import triggers
from exchange.mapping.watchable import watchable_model
from exchange.models import Trace
from exchange.outgoing import backfill
from exchange.outgoing.preview import preview
from exchange.verify.verifying import verify
from tests.admin.pages import url
from tests.tables.conftest import POSTGRESQL, run, table

ODD = {"pk": 1, "a__b": "x", "end_": "y", "zip code": "z", "a.b": 2, "10%s": 3, "class": 4, "objects": 5, "save": 6}
ODD_TABLE = """CREATE TABLE "Odd One" (
    pk integer PRIMARY KEY, a__b text, end_ text, "zip code" text, "a.b" integer, "10%s" integer, class integer,
    objects integer, save integer)"""


def send_all(rig):
    backfill.start_backfill(rig.bus, "test")
    rig.export()
    return rig.state()


def test_changes_backfill_preview_and_verify_agree(watch):
    rig = watch("film")
    run("UPDATE film SET rate = 1.5 WHERE film_id = 1")
    rig.export()
    dune = {"film_id": 1, "title": "Dune", "released": 1984, "rating": "G", "rate": "1.50", "language_id": 1}
    dune |= {"original_language_id": 2, "director": None}
    assert rig.messages() == [("1", dune)]
    assert dict(rig.records()[0].headers)["ce_type"] == table("film").lower().encode()
    assert json.loads(preview(rig.source, "1").value) == dune
    assert verify(rig.bus, "test").status == "different"

    assert send_all(rig).keys() == {"1", "2"}
    run("DELETE FROM film WHERE film_id = 2")
    rig.export()
    assert rig.state() == {"1": dune}
    assert verify(rig.bus, "test").status == "matched"
    assert triggers.problems() == []


def test_a_deep_document_with_a_filter_and_a_mask(watch):
    rig = watch(
        "film",
        fields=["title", "language.name"],
        children=["film_actor"],
        related=["film_actor.actor"],
        exclude=["film_actor.actor_id", "film_actor.film_id"],
        filter={"film_actor__actor__name": "Ann", "rating__in": ["G", "PG"]},
        mask={"film_actor.actor.phone": "last4"},
    )
    cast = [{"actor_id": 1, "name": "Ann", "phone": "***0101"}, {"actor_id": 2, "name": "Bob", "phone": None}]
    dune = {"title": "Dune", "language": {"name": "English"}, "film_actor": [{"actor": one} for one in cast]}
    assert send_all(rig) == {"1": dune}

    run("UPDATE language SET name = 'Spanish' WHERE language_id = 1")
    rig.export()
    assert rig.state() == {"1": dune | {"language": {"name": "Spanish"}}}

    run("UPDATE actor SET name = 'Anna' WHERE actor_id = 1")
    rig.export()
    assert rig.messages()[-1] == ("1", None)
    assert {key for key, _value in rig.messages()} == {"1"}


def test_relations_are_named_after_columns_constraints_and_tables():
    def relations(name):
        return {field.name for field in watchable_model(table(name))._meta.get_fields() if field.is_relation}

    assert relations("film") == {"language", "original_language", "film_director_fkey", "film_actor", "viewing"}
    assert relations("language") == {"film", "film_original_language"}
    assert relations("actor") == {"film", "film_actor"}


def test_a_key_of_foreign_keys_and_a_relation_named_by_its_constraint(watch):
    rig = watch("film_actor", fields=["film.director", "film.film_director_fkey.name"])
    run("UPDATE film SET director = 1 WHERE film_id = 2")
    rig.export()
    assert rig.state()["[2,2]"]["film"] == {"director": 1, "film_director_fkey": {"name": "Ann"}}


def test_a_foreign_key_of_two_columns_is_no_relation(watch):
    run("CREATE TABLE fee (id serial PRIMARY KEY, a smallint, f smallint, FOREIGN KEY (a, f) REFERENCES film_actor)")
    run("INSERT INTO fee (a, f) VALUES (2, 1)")
    assert not any(field.is_relation for field in watchable_model(table("fee"))._meta.get_fields())
    assert send_all(watch("fee")) == {"1": {"id": 1, "a": 2, "f": 1}}


def test_names_that_django_dislikes_stay_as_they_are(make_bus, make_topic):
    run(ODD_TABLE)
    topic = make_topic(f"{uuid4().hex}.odd_one", partitions=1)
    rig = make_bus(topic=topic.removesuffix("odd_one") + "*")
    source = rig.bus.sources.create(model=table("Odd One"))
    run("""INSERT INTO "Odd One" VALUES (1, 'x', 'y', 'z', 2, 3, 4, 5, 6)""")
    rig.export()
    assert rig.state(topic) == {"1": ODD}

    source.exclude = ["a__b", "a_b_column"]
    source.mask, source.filter = {"zip code": "redact"}, {"10_s__gt": 2}
    source.save()
    expected = {name: value for name, value in ODD.items() if name not in ("a__b", "a.b")}
    assert json.loads(preview(source, "1").value) == expected | {"zip code": "***"}


def test_a_table_without_a_primary_key_needs_key_fields(watch, monkeypatch):
    with pytest.raises(ValidationError, match="has no primary key"):
        watch("viewing")
    run("INSERT INTO viewing VALUES (1, 'A', 'z'), (1, 'A', 'y'), (1, NULL, 'x'), (2, NULL, 'w'), (2, 'B', 'v')")
    monkeypatch.setattr(backfill, "ROWS_PER_RUN", 1)
    rig = watch("viewing", key_fields=["film_id", "seat"], fields=["note"], filter={"film__title__gt": "A"})
    notes = {key: [row["note"] for row in rows] for key, rows in send_all(rig).items()}
    assert notes == {'[1,"A"]': ["y", "z"], "[1,null]": ["x"], '[2,"B"]': ["v"], "[2,null]": ["w"]}

    embedding = watch("film", fields=["viewing.note"])
    run("DELETE FROM viewing WHERE note = 'v'")
    embedding.export()
    assert embedding.state()["2"]["viewing"] == [{"note": "w"}]


@pytest.mark.postgres
def test_partitions_pass_on_their_foreign_keys(watch):
    run("""
        CREATE TABLE payment (id serial, day date, actor_id integer, PRIMARY KEY (day, id)) PARTITION BY RANGE (day);
        CREATE TABLE payment_1 PARTITION OF payment FOR VALUES FROM ('2020-01-01') TO ('2021-01-01');
        ALTER TABLE payment_1 ADD FOREIGN KEY (actor_id) REFERENCES actor""")
    payments, actors = watch("payment", fields=["actor.name"]), watch("actor", fields=["payment.id"])
    run("INSERT INTO payment_1 (day, actor_id) VALUES ('2020-05-01', 2)")
    payments.export()
    actors.export()
    assert payments.state()['["2020-05-01",1]']["actor"] == {"name": "Bob"}
    assert actors.state()["2"]["payment"] == [{"id": 1}]
    with pytest.raises(ValidationError, match="is a partition"):
        watch("payment_1")


def test_the_admin_offers_and_traces_a_table(watch, admin_client):
    rig = watch("actor")
    send_all(rig)
    page = admin_client.get(url(rig.bus, "change")).text
    assert f'value="{table("film")}"' in page
    assert table("titles") not in page
    assert POSTGRESQL or table("exchange_bus") not in page
    assert table("actor") in admin_client.get(url(Trace), {"q": "1"}).text


def test_a_percent_sign_may_be_in_a_key(watch):
    run('CREATE TABLE share (actor_id integer REFERENCES actor, "%" integer, PRIMARY KEY (actor_id, "%"))')
    rig = watch("actor", children=["share"], exclude=["share.actor_id"], filter={"share__column__gt": 0})
    run("INSERT INTO share VALUES (1, 60), (1, 40)")
    assert send_all(rig)["1"]["share"] == [{"%": 40}, {"%": 60}]
    assert json.loads(preview(watch("share").source, "").value) == {"actor_id": 1, "%": 60}


@pytest.mark.postgres
def test_an_array_is_filtered_by_a_list(watch):
    run("ALTER TABLE film ADD features text[]; UPDATE film SET features = ARRAY['Trailers', title]")
    rig = watch("film", filter={"features__contains": ["Up"], "features__overlap": ["Trailers", "Extras"]})
    run("UPDATE film SET released = 2000")
    rig.export()
    assert rig.state().keys() == {"2"}
