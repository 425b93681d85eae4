"""The long commands on a terminal."""

import os
import pty
import re
import select
import subprocess
import sys
import termios

import pytest

from exchange.models import Handler
from tests.sample.models import Category
from tests.support.database import database_url

pytestmark = pytest.mark.once

# This program's handler stops at the last object until Ctrl-D is pressed, and then logs a line.
PROGRAM = """
import logging, sys, django
from django.core.management import call_command, execute_from_command_line
django.setup()
from exchange.handlers import ExportHandler, handler

@handler("asks")
class Asks(ExportHandler):
    def message_value(self, change):
        if int(self.message_key(change)) == 5:
            {pause}
            logging.getLogger("shop").warning("The last one")
        return super().message_value(change)

{start}
"""
COMMAND = "execute_from_command_line(['manage.py', *sys.argv[1:]])"


class Terminal:
    def __init__(self):
        self.ours, self.theirs = pty.openpty()
        termios.tcsetwinsize(self.theirs, (24, 100))
        self.text = b""

    def read_until(self, pattern):
        while not re.search(pattern, self.text):
            assert select.select([self.ours], [], [], 30)[0], self.text
            self.text += os.read(self.ours, 4096)

    def lines(self):
        """What is left on the screen, where a carriage return lets later text cover earlier text."""
        os.write(self.theirs, b"\0")
        self.read_until(b"\0")
        lines = []
        for written in self.text.decode().rstrip("\0").split("\n"):
            line = ""
            for part in written.split("\r"):
                line = part + line[len(part) :]
            lines.append(line.rstrip())
        return list(filter(None, lines))


@pytest.fixture
def terminal():
    terminal = Terminal()
    yield terminal
    os.close(terminal.ours)
    os.close(terminal.theirs)


@pytest.fixture
def rig(make_bus):
    rig = make_bus((Category, {"batch_size": 2}), name="shop")
    Category.objects.bulk_create(Category(pk=pk, name=str(pk)) for pk in range(1, 6))
    return rig


@pytest.fixture
def run(rig, terminal, spawn):
    def start(*arguments, pause="sys.stdin.read()", start=COMMAND, stderr=terminal.theirs):
        rig.set(handler=Handler.objects.create(name="asks", implementation="asks"))
        env = {"DJANGO_SETTINGS_MODULE": "tests.settings", "DATABASE_URL": database_url(), "LOG_LEVEL": "WARNING"}
        program = PROGRAM.format(pause=pause, start=start)
        streams = {"stdin": terminal.theirs, "stdout": subprocess.PIPE, "stderr": stderr}
        return spawn(sys.executable, "-c", program, *arguments, env=env, **streams)

    return start


@pytest.mark.parametrize(
    ("command", "bar", "summary"),
    [
        ("exchange_export shop", rb"Exporting: .* [24]/5 ", "finished: 5 exported"),
        ("exchange_backfill shop --now", rb"Exporting: .* [24]/5 ", "finished: 5 exported"),
        ("exchange_verify shop", rb"Comparing objects", "0 missing, 0 stale"),
    ],
)
def test_a_bar_shows_meanwhile_and_leaves_only_the_log(rig, run, terminal, command, bar, summary):
    if "export" not in command:
        rig.export()
    process = run(*command.split())

    terminal.read_until(bar)
    os.write(terminal.ours, b"\4")
    output, _ = process.communicate()

    assert process.returncode == 0
    assert summary in output
    assert output.count("\n") == 1
    [line] = terminal.lines()
    assert re.fullmatch(r"[\d :,-]+ WARNING shop The last one", line)


@pytest.mark.parametrize("way", ["pipe", "quiet", "call_command"])
def test_no_bar_otherwise(rig, run, terminal, way):
    options = {"pipe": {"stderr": subprocess.PIPE}, "call_command": {"start": "call_command(*sys.argv[1:])"}}
    process = run("exchange_export", "shop", f"-v{int(way != 'quiet')}", pause="pass", **options.get(way, {}))

    _, piped = process.communicate()
    terminal.lines()

    assert (process.returncode, len(rig.state())) == (0, 5)
    assert re.fullmatch(r"[\d :,-]+ WARNING shop The last one\r?\n\0?", piped or terminal.text.decode())
