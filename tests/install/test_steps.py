"""Follows docs/install.md and docs/tutorial.md, with the pages' own commands and snippets."""

import json
import re
import secrets

import pytest

from scripts.servers.postgres import find_programs
from tests.support.buses import sql
from tests.support.database import database_url
from tests.support.processes import CHECKOUT

pytestmark = pytest.mark.once

# What the reader is taken to have already: a project with its own user model, and a product.
PROJECT = """
django-admin startproject mysite .
mkdir shop
touch shop/__init__.py
cat > shop/models.py <<END
from django.contrib.auth.models import AbstractUser
from django.db import models

class Member(AbstractUser):
    pass

class Product(models.Model):
    name = models.TextField()
END
echo 'INSTALLED_APPS += ["shop"]; AUTH_USER_MODEL = "shop.Member"' >> mysite/settings.py
python manage.py shell <<END
from django.core.management import call_command
from shop.models import Product
call_command("makemigrations", "shop")
call_command("migrate")
Product.objects.create(name="Sencha")
END
"""

VISIT = """
python manage.py shell <<END
from django.core.management import call_command
from django.test import Client
from shop.models import Member
call_command("check", fail_level="WARNING")
client = Client(SERVER_NAME="localhost")
client.force_login(Member.objects.create_superuser("ann"))
for site in ("admin", "office"):
    for page in ("", "exchange/", "exchange/bus/1/change/", "exchange/outgoingmessage/"):
        assert client.get(f"/{site}/{page}", follow=True).status_code == 200, (site, page)
END
"""


def blocks(heading, replacements, page="install.md"):
    """(language, text) of each code block under the heading, with the test's servers for the example's."""
    section = (CHECKOUT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    for example, actual in replacements.items():
        assert example in section
        section = section.replace(example, actual)
    return re.findall(r"^```(\w+)\n(.*?)^```", section, re.DOTALL | re.MULTILINE)


def as_script(steps):
    """A Python block is added to the file that its first line names."""
    script = ""
    for language, text in steps:
        if language == "python":
            script += f"cat >> {text.splitlines()[0].removeprefix('# ')} <<'SNIPPET'\n{text}SNIPPET\n"
        elif language == "sh":
            script += text
    return script


def messages(records):
    return [(record.key, json.loads(record.value)) for record in records]


@pytest.fixture
def owner_url(transactional_db):
    """A new database and its owner, who is no superuser."""
    name, password = f"test_crm_{secrets.token_hex(4)}", secrets.token_hex(8)
    sql(f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
    sql(f"CREATE DATABASE {name} OWNER {name}")
    yield re.sub("//(.*@)?", f"//{name}:{password}@", database_url(name), count=1)
    sql(f"DROP DATABASE {name} WITH (FORCE)")
    sql(f"DROP ROLE {name}")


def test_in_a_project_with_its_own_user_model_and_admin_site(terminal, bootstrap_servers, topic, read_topic):
    steps = blocks("In your Django project", {"localhost:9092": bootstrap_servers, '"products"': f'"{topic}"'})

    terminal.run(PROJECT + as_script(steps) + VISIT)

    assert messages(read_topic(topic)) == [(b"1", {"id": 1, "name": "Sencha"})]


def test_the_tutorial(terminal, bootstrap_servers, topic):
    steps = [
        step
        for heading in ("Send a message", "Make a replica")
        for step in blocks(heading, {'"products"': f'"{topic}"'}, "tutorial.md")
    ]
    terminal.env["BROKER"] = bootstrap_servers

    output = terminal.run(as_script(steps))

    message, replicated = (text for language, text in steps if language == "text")
    assert message in output
    assert output.endswith(replicated)


@pytest.mark.postgres
def test_beside_a_database_that_is_not_djangos(owner_url, terminal, bootstrap_servers, topic, read_topic):
    servers = {"postgres://owner:password@localhost/crm": owner_url, "localhost:9092": bootstrap_servers}
    steps = blocks("Beside a database that is not Django's", servers | {'"customers"': f'"{topic}"'})
    terminal.env["PATH"] += f":{find_programs()}"
    psql = f"psql {owner_url} --no-align --tuples-only --set ON_ERROR_STOP=1 <<'SQL'\n{{}}\nSQL"
    terminal.run(psql.format(dict(steps)["sql"]))

    terminal.run(as_script(steps))

    assert messages(read_topic(topic)) == [(b"1", json.loads(dict(steps)["json"]))]
    tables = terminal.run(psql.format("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"))
    assert tables.split() == ["customer"]
