"""What the wheel contains, and the demo that is installed from it."""

import sys
import zipfile

import pytest

from tests.install.conftest import run, uv
from tests.test_demo import assert_whole_tour

pytestmark = pytest.mark.once


def files(folder, *packages):
    paths = (path for package in packages for path in (folder / package).rglob("*"))
    return {str(path.relative_to(folder)) for path in paths if path.is_file()}


def shipped(source):
    return files(source, "exchange", "kafkabus") | {f"kafkabus/{name}" for name in files(source, "templates")}


def pins(text):
    return {line.lower().replace("_", "-") for line in text.splitlines() if "==" in line}


def test_the_wheel_has_every_file_of_the_app_and_the_site(wheel, source):
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    assert {name for name in names if ".dist-info/" not in name} == shipped(source)
    assert {name.rpartition(".")[2] for name in names} >= {"css", "html", "js", "mo"}
    assert any(name.endswith("licenses/LICENSE") for name in names)


def test_pip_installs_the_same_from_git(source, tmp_path):
    options = ["--no-deps", "--no-compile", f"--target={tmp_path}"]
    run(sys.executable, "-m", "pip", "install", *options, f"git+{source.as_uri()}")
    assert files(tmp_path, "exchange", "kafkabus") == shipped(source)
    assert (tmp_path / "bin/kafkabus").exists()


def test_the_pins_are_what_the_wheel_requires(venv, source):
    assert pins(uv("pip", "freeze", "--python", venv)) == pins((source / "requirements.txt").read_text())


def test_the_installed_demo_needs_nothing_configured(terminal):
    assert_whole_tour(terminal.run("kafkabus demo --once"))
    assert [path.name for path in terminal.folder.iterdir()] == [".kafkabus-demo"]
