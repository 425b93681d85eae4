"""Checks the README and docs/ against the code."""

import ast
import dataclasses
import datetime as dt
import re
import shlex
import subprocess
import sys
from decimal import Decimal
from importlib import import_module
from pathlib import Path
from uuid import UUID

import pytest
from django.core.management import get_commands, load_command_class
from django.db import connection, models
from psycopg.types.range import Range

from exchange import models as ours
from exchange.conf import Options
from exchange.formats import jsontext, serdes, temporal
from exchange.mapping.fields import exported
from tests.support.processes import CHECKOUT

pytestmark = pytest.mark.once

README, DOCS = CHECKOUT / "README.md", CHECKOUT / "docs"
PAGES = sorted(DOCS.rglob("*.md"))


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def links(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def section(page, heading):
    return (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]


def code(text):
    return set(re.findall(r"`([^`]+)`", text))


def rows(text):
    """The cells of each table row that begins with code."""
    return [line.split(" | ") for line in text.splitlines() if line.startswith("| `")]


def listed(heading):
    return {name for first, *_ in rows(section("reference.md", heading)) for name in code(first)}


def source_texts():
    """Every string of the app and the site, with … for what is filled in."""
    for path in [*CHECKOUT.glob("exchange/**/*.py"), *CHECKOUT.glob("kafkabus/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.JoinedStr):
                yield "".join(part.value if isinstance(part, ast.Constant) else "…" for part in node.values)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield re.sub(r"%(\(\w+\))?[sd]", "…", node.value)


def test_the_examples_do_what_the_pages_say(tmp_path, spawn):
    database = {name: connection.settings_dict[name] for name in ("ENGINE", "HOST", "PORT", "USER", "PASSWORD")}
    database["NAME"] = f"{Path(connection.settings_dict['NAME']).name}_{tmp_path.stat().st_ino}"
    settings = {
        "SECRET_KEY": "test",
        "INSTALLED_APPS": [
            "django.contrib.contenttypes",
            "django.contrib.auth",
            "django_q",
            "exchange",
            "kafkabus.demo",
        ],
        "DATABASES": {"default": database},
        "Q_CLUSTER": {"orm": "default", "timeout": 60, "retry": 120},
    }
    (tmp_path / "shop_project.py").write_text("".join(f"{name} = {value!r}\n" for name, value in settings.items()))
    # The pages import from the reader's own app.
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/models.py").write_text("from kafkabus.demo.models import *\n")

    options = ("--ds=shop_project", "--no-migrations", "--noconftest", "-p", "no:cacheprovider")
    command = (sys.executable, "-m", "pytest", *options, "tests/manual_examples.py", "tests/how_to_examples.py")
    child = spawn(*command, env={"PYTHONPATH": str(tmp_path)}, stdout=subprocess.PIPE)
    output = child.communicate()[0]

    assert child.returncode == 0, output


def test_the_readme_s_links_lead_somewhere():
    """MkDocs checks those of the other pages."""
    broken = [
        f"{target.name}#{anchor}"
        for target, anchor in links(README)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {target for target, _anchor in links(README)} == set()


def test_the_commands_in_the_examples_take_those_arguments():
    text = "\n".join(page.read_text() for page in PAGES).replace("\\\n", "")
    calls = re.findall(r"^[^`|\n]*(?:manage\.py|kafkabus) (exchange_\w+)([^<>|&`\n]*)", text, re.MULTILINE)

    assert calls
    for name, arguments in calls:
        parser = load_command_class("exchange", name).create_parser("manage.py", name)
        parser.parse_args(shlex.split(arguments, comments=True))


def test_the_reference_has_every_command_with_its_flags():
    commands = {name for name, app in get_commands().items() if app == "exchange"}
    usages = listed("Commands")
    assert {usage.split()[0] for usage in usages} == commands

    for name in commands:
        source = Path(sys.modules[load_command_class("exchange", name).__module__].__file__).read_text()
        shown = " ".join(usage for usage in usages if usage.split()[0] == name)
        assert set(re.findall(r"--[\w-]+", shown)) == set(re.findall(r'"(--[\w-]+)"', source)), name


def test_the_reference_has_every_option_and_every_setting_of_a_flow():
    options = {field.name for field in dataclasses.fields(Options)}
    fields = [*ours.Bus._meta.get_fields(), *ours.Subscription._meta.get_fields()]
    assert listed("Settings") == options | {field.name for field in fields if field.editable} - {"id"}


def test_the_reference_has_every_status_serde_permission_and_check():
    statuses = (ours.OutgoingMessage.Status, ours.IncomingMessage.Status, ours.ExportRun.Status)
    assert listed("Statuses") == {value for status in statuses for value in status.values}

    built_in = {name for name, cls in serdes.registry.classes.items() if cls.__module__.startswith("exchange.")}
    assert listed("Serdes") == built_in

    permissions = {name for model in ours.__all__ for name, _label in getattr(ours, model)._meta.permissions}
    assert listed("Permissions") == permissions | {"change_cluster", "change_installation", "delete_loggedchange"}

    ids = re.findall(r'[".]([EW]\d{3})"', (CHECKOUT / "exchange/checks.py").read_text())
    assert listed("System checks") == {f"exchange.{number}" for number in ids}


def test_the_public_names_are_what_the_modules_export_and_the_models_have():
    for first, second, *_ in rows(section("reference.md", "Public names")):
        for name in code(first):
            if name.startswith("exchange."):
                assert code(second) - {"include()"} == set(getattr(import_module(name), "__all__", ())), name
            else:
                assert code(second) <= {field.name for field in getattr(ours, name)._meta.get_fields()}, name


def test_the_wire_format_s_examples_are_what_is_written():
    moment = dt.datetime(2025, 3, 1, 9, tzinfo=dt.UTC)
    values = [None, True, 42, "Tea", 2.0, float("nan"), float("-inf"), Decimal("9.50"), UUID(int=42), b"\x00\xff"]
    values += [moment, moment.date(), moment.time(), dt.timedelta(hours=26), Range(1, 5), Range(empty=True)]
    values += [Decimal("Infinity"), *map(temporal.read_date, ["infinity", "-infinity", "0044-03-15 BC", "10000-01-01"])]
    values += [*map(temporal.read_time, ["24:00:00", "09:00:00+05:45"])]
    values += map(temporal.read_duration, ["1 mon", "1 year -2 days"])
    table = section("reference.md", "Wire format").split("### Values")[1].split("###")[0]

    shown = {example for cell in re.findall(r"\| ([^|]*) \|$", table, re.MULTILINE) for example in code(cell)}
    shown -= {"Z", '"(1,2)"', '"2025-03-01T12:00:00.000000"'}  # These need a column; tests/formats has them.

    assert shown == {jsontext.dumps(exported(models.Field(), value)).decode() for value in values}


def test_troubleshooting_quotes_real_messages():
    quotes = [quote for first, *_ in rows(section("troubleshooting.md", "Error messages")) for quote in code(first)]
    texts = "\n".join(source_texts())
    quotes.remove("query would be affected by row-level security policy")  # PostgreSQL's own words.

    assert quotes
    assert [quote for quote in quotes if quote not in texts] == []
