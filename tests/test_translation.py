"""The Russian catalogues. The head of exchange's django.po says how to bring it up to date."""

import ast
import gettext
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from django.core.management import call_command
from django.utils import translation
from django.utils.text import capfirst

from exchange import models
from exchange.admin.shared.display import headline
from exchange.management.base import COMMAND_LINE
from exchange.testing import deliver
from tests.admin.pages import text, url

pytestmark = pytest.mark.once
needs_gettext = pytest.mark.skipif(not shutil.which("msgfmt"), reason="needs GNU gettext on the PATH")

ROOT = Path(__file__).parent.parent
PO = Path("locale/ru/LC_MESSAGES/django.po")
APP, SITE = ROOT / "exchange" / PO, ROOT / "kafkabus" / PO

MODELS = {
    models.Cluster: "Кластер",
    models.Handler: "Обработчик",
    models.Bus: "Шина",
    models.Source: "Источник",
    models.Registration: "Регистрация изменений",
    models.OutgoingMessage: "Исходящее сообщение",
    models.MessageHash: "Хэш-сумма сообщения",
    models.ExportRun: "Сеанс выгрузки",
    models.Subscription: "Подписка",
    models.IncomingMessage: "Входящее сообщение",
}
STATUSES = {
    "exported": "Выгружено",
    "export_cancelled": "Выгрузка отменена",
    "skipped": "Пропущено обработчиком",
    "export_failed": "Ошибка выгрузки",
    "new": "Новое",
    "processed": "Обработано",
    "processing_cancelled": "Обработка отменена",
    "retrying": "Ожидает повтора",
    "dead": "Не обработано",
    "discarded": "Отброшено",
}


@pytest.fixture(autouse=True)
def russian():
    # Also undoes the language that a request leaves active.
    with translation.override("ru"):
        yield


def catalogue(path):
    with path.with_suffix(".mo").open("rb") as compiled:
        return {key: value for key, value in gettext.GNUTranslations(compiled)._catalog.items() if key}


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@needs_gettext
@pytest.mark.parametrize(("sources", "po"), [(["exchange"], APP), (["kafkabus", "templates"], SITE)])
def test_every_text_is_translated(sources, po, tmp_path, monkeypatch, settings):
    for source in sources:
        shutil.copytree(ROOT / source, tmp_path / source, ignore=shutil.ignore_patterns("locale", "__pycache__"))
    (tmp_path / "locale").mkdir()
    settings.LOCALE_PATHS = []
    monkeypatch.chdir(tmp_path)

    call_command("makemessages", locale=["ru"], verbosity=0)

    # msgcmp fails for a text that is missing, empty or fuzzy.
    run("msgcmp", "--no-fuzzy-matching", po, tmp_path / PO)


def test_no_text_hides_in_an_f_string():
    """xgettext does not look inside f-strings, so such a text would never be translated."""
    hidden = [
        f"{path}:{call.lineno}"
        for folder in ("exchange", "kafkabus")
        for path in (ROOT / folder).rglob("*.py")
        for string in ast.walk(ast.parse(path.read_text()))
        if isinstance(string, ast.JoinedStr)
        for call in ast.walk(string)
        if isinstance(call, ast.Call) and re.fullmatch(r"_|\w*gettext\w*", ast.unparse(call.func))
    ]

    assert hidden == []


@needs_gettext
@pytest.mark.parametrize("po", [APP, SITE])
def test_the_compiled_catalogue_is_current(po, tmp_path):
    run("msgfmt", "--check-format", "-o", tmp_path / "django.mo", po)

    assert catalogue(po) == catalogue(tmp_path / "django.mo")


def test_no_other_catalogue_overrides_a_text():
    ours = {key: value for key, value in catalogue(APP).items() if isinstance(key, str)}

    assert {key: translation.gettext(key) for key in ours} == ours


def test_the_fixed_terms():
    statuses = [*models.OutgoingMessage.Status, *models.IncomingMessage.Status]

    assert {model: capfirst(str(model._meta.verbose_name)) for model in MODELS} == MODELS
    assert {status.value: str(status.label) for status in statuses} == STATUSES
    assert headline("Message already exported") == "Сообщение уже выгружено"
    assert headline("Message already processed") == "Сообщение уже обработано"


@pytest.mark.parametrize(
    ("count", "noun"), [(1, "событие"), (2, "события"), (5, "событий"), (12, "событий"), (21, "событие")]
)
def test_plural_forms(count, noun):
    deleted = translation.ngettext("Deleted %(count)s event.", "Deleted %(count)s events.", count)

    assert deleted % {"count": count} == f"Удалено {count} {noun}."


def test_counts_are_declined(admin_client):
    admin_client.defaults["HTTP_ACCEPT_LANGUAGE"] = "ru"
    clusters = [models.Cluster.objects.create(name=name, bootstrap_servers="127.0.0.1:1") for name in "abcde"]
    assert "5 кластеров" in text(admin_client.get(url(models.Cluster)))

    chosen = {"action": "delete_selected", "post": "yes", "_selected_action": [one.pk for one in clusters[:2]]}
    shown = text(admin_client.post(url(models.Cluster), chosen, follow=True))
    assert re.findall(r"\d кластер\w*", shown) == ["2 кластера", "3 кластера"]


def test_pages_are_in_russian(admin_client):
    cluster = models.Cluster.objects.create(name="main", bootstrap_servers="127.0.0.1:1")
    bus = models.Bus.objects.create(name="groups", cluster=cluster, topic="groups")
    bus.runs.create(started_by=COMMAND_LINE)
    parameters = {"topics": {"groups": {"model": "auth.Group"}}}
    handler = models.Handler.objects.create(name="groups", implementation="models", parameters=parameters)
    subscription = models.Subscription.objects.create(name="copy", cluster=cluster, topic="groups", handler=handler)
    deliver("copy", b"{", key="7")
    pages = {
        url(models.Overview): ["Шины", "Подписки", "Проверки состояния"],
        url(models.Bus): ["Выберите шину для изменения", "Добавить шину"],
        url(models.Subscription, "add"): ["Подписки › Добавить подписку"],
        url(bus, "change"): ["Изменить шину", "Выгрузить сейчас", "Порядок выгрузки", "командная строка"],
        url(subscription, "change"): ["Загрузить сейчас", "Группа потребителей"],
        url(subscription.messages.get(), "change"): ["Входящее сообщение", STATUSES["dead"], "Вернуть в очередь"],
    }

    for address, phrases in pages.items():
        shown = text(admin_client.get(address, headers={"Accept-Language": "ru"}))
        assert [phrase for phrase in phrases if phrase not in shown] == [], address
