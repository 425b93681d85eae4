import pytest
from django.utils import translation

from exchange.admin.shared.display import headline, run_log
from exchange.models import Cluster, ExportRun, Handler, Overview, Subscription, Verification
from exchange.outgoing.recovery import close_runs_in_doubt
from exchange.testing import deliver
from tests.admin.pages import press, text, url

REFUSED = 'Kafka did not create "%(name)s": %(detail)s'


def in_russian(client, model):
    with translation.override("ru"):  # The request's language would otherwise stay active for later tests.
        return text(client.get(url(model), headers={"Accept-Language": "ru"}))


def test_a_stored_sentence_is_translated_around_its_values():
    values = {"name": "topic", "detail": "100% <b> %(name)s"}
    with translation.override("ru"):
        expected = translation.gettext(REFUSED) % values
        assert headline(REFUSED % values) == expected != REFUSED % values
        assert headline(f"shop.Product 7: {REFUSED % values}") == f"shop.Product 7: {expected}"


@pytest.mark.parametrize("site", ["ru", "ru-ru"])
@pytest.mark.parametrize("reader", ["en", "ru"])
def test_a_cause_that_a_russian_site_has_stored_is_shown_in_the_readers_language(settings, site, reader):
    settings.LANGUAGE_CODE = site
    values = {"name": "тема", "detail": "Broker: Policy violation"}
    with translation.override(site):
        stored = translation.gettext(REFUSED) % values
    with translation.override(reader):
        assert headline(stored) == translation.gettext(REFUSED) % values


@pytest.mark.parametrize("stored", ["KeyError: topic", "3 dead", "Broker: Unknown topic or partition", ""])
def test_other_texts_stay_as_they_are(stored):
    with translation.override("ru"):
        assert headline(stored) == stored


@pytest.mark.django_db
@pytest.mark.parametrize(
    ("value", "shown"),
    [
        ({"id": 1, "name": "tea", "category_id": 7}, "Ждёт, пока поступит строка sample.Category 7."),
        ({"id": 1, "name": "t\0a"}, "PermanentError: sample.Product.name: текст не может содержать символ NUL"),
        (b"[" * 300 + b"]" * 300, "не может прочитать часть «value»: ValueError: уровней вложенности больше, чем 250"),
    ],
    ids=["waits", "unfit", "unreadable"],
)
def test_what_a_replica_stores_is_english_and_is_shown_in_russian(value, shown):
    cluster = Cluster.objects.create(name="main", bootstrap_servers="127.0.0.1:1")
    parameters = {"topics": {"products": {"model": "sample.Product"}}}
    handler = Handler.objects.create(name="products", implementation="models", parameters=parameters)
    Subscription.objects.create(name="copy", cluster=cluster, topic="products", handler=handler)
    with translation.override("ru"):
        stored = deliver("copy", value, key="1").text
        assert stored.isascii()
        assert headline(stored).endswith(shown)


def test_a_run_and_a_verification_are_shown_in_the_language_of_the_reader(admin_client, bus):
    values = {"name": "stock", "detail": "timed out"}
    stored = REFUSED % values
    run = bus.runs.create(status="failed", log=f"12:00:01 {stored}\n" * 3)
    verification = Verification.objects.create(bus=bus, status="failed", error=stored)

    with translation.override("ru"):
        expected = translation.gettext(REFUSED) % values
        pages = [admin_client.get(url(row, "change"), headers={"Accept-Language": "ru"}) for row in (run, verification)]

    assert text(pages[0]).count(f"12:00:01 {expected}") == 3
    assert text(pages[1]).count(expected) == 1


def test_the_line_that_closes_a_run_in_doubt_is_translated(bus):
    run = bus.runs.create(status="in_doubt")
    close_runs_in_doubt(bus.pk, None)
    run.refresh_from_db()
    with translation.override("ru"):
        assert "No longer in doubt" in run.log
        assert "No longer in doubt" not in run_log(run.log)


def test_several_texts_in_one_line_are_each_translated():
    missing = "Triggers on %(table)s are missing. After the repair, verify the bus to find lost changes."
    refused = "Nothing listens at that address. Check the port, and that Kafka is running."

    def line(say):
        tables = [say(missing) % {"table": table} for table in ("tea", "coffee", "milk")]
        return " ".join([*tables, say(refused), "(Connection refused. Giving up)"])

    with translation.override("ru"):
        assert headline(line(str), 1000) == line(translation.gettext)
        assert "Triggers" not in line(translation.gettext)


def test_the_list_of_runs_translates_a_long_cause(admin_client, bus):
    stored = 'The topic "%s" is not available on the cluster "main": Unknown. Create it, or correct the bus\'s topic.'
    bus.runs.create(status="failed", error=stored % ("t" * 200))
    assert "Топик «ttt" in in_russian(admin_client, ExportRun)


def test_a_recent_action_names_its_bus_and_is_translated(admin_client, bus):
    press(admin_client, bus, "backfill")
    assert "groups: Начата полная выгрузка" in in_russian(admin_client, Overview)
