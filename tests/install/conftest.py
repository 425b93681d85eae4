"""kafkabus built as a wheel, and installed with only what it declares, outside the checkout."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.processes import CHECKOUT

# These would make an installed site depend on the test's own process.
UNSET = dict.fromkeys(
    ["DATABASE_URL", "DEBUG", "KAFKA_BOOTSTRAP_SERVERS", "PYTHONPATH", "REQUIRE_HTTPS", "SECRET_KEY"], ""
)


def run(*command, status=0, **options):
    """The command's output, errors included."""
    result = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options
    )
    assert result.returncode == status, result.stdout
    return result.stdout


def uv(*arguments):
    return run(find_uv_bin(), "--system-certs", *arguments)


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """What a clone would hold if the working tree were committed."""
    folder = tmp_path_factory.mktemp("source") / "kafkabus"
    shutil.copytree(CHECKOUT, folder, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    shutil.copy(CHECKOUT / ".gitignore", folder)
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=Test"], ["clean", "-dfX"]):
        run(*git, *step)
    return folder


@pytest.fixture(scope="session")
def wheel(source, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    # uv builds the wheel from the source distribution, so this checks both.
    uv("build", "--python", sys.executable, "--out-dir", folder, source)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def venv(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    uv("venv", "--python", sys.executable, folder)
    uv("pip", "install", "--python", folder, "--constraint", CHECKOUT / "requirements.txt", wheel)
    return folder


@dataclass
class Terminal:
    folder: Path
    env: dict[str, str]

    def run(self, script, status=0):
        return run("bash", "-ec", script, status=status, cwd=self.folder, env=self.env, stdin=subprocess.DEVNULL)


@pytest.fixture
def terminal(venv, tmp_path, monkeypatch):
    """A user's shell in an empty folder, with that installation activated."""
    monkeypatch.delenv("DJANGO_SETTINGS_MODULE")
    return Terminal(tmp_path, os.environ | UNSET | {"PATH": f"{venv / 'bin'}{os.pathsep}{os.environ['PATH']}"})
