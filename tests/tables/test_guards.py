"""Which tables a source may name, and the errors for the others."""

import pytest
from django.core.exceptions import ValidationError
from django.core.management import call_command

from exchange.checks import check_setup
from exchange.mapping.document import Document
from exchange.mapping.watchable import watchable_models
from exchange.models import Source
from exchange.operations.privileged import carrying_credentials, privileged
from tests.tables.conftest import POSTGRESQL, SCHEMA, table

HOME = "public" if POSTGRESQL else "main"


def refused(label, **settings):
    with pytest.raises(ValidationError) as caught:
        Document(label, **settings)
    return " ".join(caught.value.messages)


def test_no_table_is_allowed_until_the_setting_names_it(settings, django_assert_num_queries):
    settings.EXCHANGE = {}
    with django_assert_num_queries(0):
        assert "ALLOWED_TABLES" in refused(table("film"))
        assert not any(model._meta.label.startswith("table:") for model in watchable_models())


def test_a_pattern_for_everything_opens_nothing_private(settings):
    settings.EXCHANGE = {"ALLOWED_TABLES": ["*"], "ALLOWED_MODELS": ["sample.Tag", "sessions.*", "exchange.*"]}
    settings.CACHES = {"default": {"BACKEND": "django.core.cache.backends.db.DatabaseCache", "LOCATION": "viewing"}}
    for label, reason in {
        table("viewing"): "Django's cache",
        table("exchange_cluster", HOME): "own tables",
        table("exchange_queue", HOME): "own tables",
        table("django_session", HOME): "login sessions",
        table("sample_product", HOME): "ALLOWED_MODELS",
        table("auth_user_groups", HOME): "ALLOWED_MODELS",
        table("titles"): "is a view",
        "table:pg_catalog.pg_authid" if POSTGRESQL else table("sqlite_sequence"): "own catalogues",
    }.items():
        assert reason in refused(label), label
    assert "ALLOWED_MODELS" in refused(table("sample_tag", HOME), children=["sample_product_tags"])


def test_a_relation_does_not_lead_out_of_the_allowed_tables(settings):
    settings.EXCHANGE = {"ALLOWED_TABLES": [f"{SCHEMA}.film"]}
    assert "language_id" in Document(table("film")).paths()
    assert "ALLOWED_TABLES" in refused(table("film"), related=["language"])
    assert "ALLOWED_TABLES" in refused(table("film"), filter={"language__name": "English"})
    assert 'has no "film_actor"' in refused(table("film"), children=["film_actor"])
    assert "ALLOWED_TABLES" in refused(table("language"))
    assert refused(table("actor")).replace("actor", "actra") == refused(table("actra"))


@pytest.mark.parametrize("wrong", [table("flim"), "table:film", table("Film")])
def test_a_wrong_name_gets_the_nearest(wrong):
    assert f'nearest allowed table is "{table("film")}"' in refused(wrong)


def test_passwords_and_rights_need_a_superuser(settings, watch, make_bus, make_handler):
    settings.EXCHANGE = {"ALLOWED_TABLES": ["*"]}
    watch("actor")
    sending, tasks = watch("actor", fields=["password"]).bus, make_bus().bus
    tasks.sources.create(model=table("django_q_task", HOME))
    assert carrying_credentials() == {sending, tasks}
    assert "reads a password" in refused(table("actor"), filter={"password__startswith": "s"})

    harmless = make_handler("models", topics={"a": {"model": table("film")}})
    granting = make_handler("models", topics={"a": {"model": table("auth_user_groups", HOME)}})
    assert {harmless, granting} & privileged() == {granting}


def test_a_table_travels_in_a_configuration_file(watch, settings, tmp_path, django_assert_num_queries):
    path = tmp_path / "exchange.json"
    watch("film", related=["language"])
    call_command("exchange_config", "write", path)
    Source.objects.all().delete()
    settings.EXCHANGE |= {"CONFIGURATION_FILE": path}
    with django_assert_num_queries(0):
        assert check_setup() == []
    call_command("exchange_config", "apply", path)
    assert list(Source.objects.values_list("model", "related")) == [(table("film"), ["language"])]


@pytest.mark.parametrize("patterns", ["public.*", ["film"], ["table:public.film"]])
def test_a_wrong_setting_is_explained(settings, patterns):
    settings.EXCHANGE = {"ALLOWED_TABLES": patterns}
    assert [message.id for message in check_setup()] == ["exchange.E002"]
