"""Java, and the jars that a pom names, cached outside the checkout."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from scripts.servers.server import NotInstalled, ServerError

OLDEST_JAVA = 17
QUICK_START = ("-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1")


def find_java() -> str:
    if java := shutil.which("java"):
        banner = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
        version = re.search(r'version "(\d+)', banner)
        if version and int(version[1]) >= OLDEST_JAVA:
            return java
    raise NotInstalled(f"Java {OLDEST_JAVA} or later was not found")


def class_path(pom: Path) -> str:
    """The class path of the pom's dependencies. Maven is needed only the first time."""
    return str(_cached(pom, "copy-dependencies") / "*")


def unpacked(pom: Path) -> Path:
    """The folder with the contents of the archives that the pom names."""
    return _cached(pom, "unpack-dependencies")


def _cached(pom: Path, goal: str) -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kafkabus"
    jars = cache / f"jars-{hashlib.sha256(pom.read_bytes()).hexdigest()[:12]}"
    if not jars.exists():
        _download(pom, goal, jars)
    return jars


def _download(pom: Path, goal: str, jars: Path) -> None:
    maven = shutil.which("mvn")
    if maven is None:
        raise NotInstalled("Maven (mvn) was not found")
    print(f"Downloading jars to {jars}", file=sys.stderr)
    jars.parent.mkdir(parents=True, exist_ok=True)
    # The folder is renamed only when complete, so that an interrupted download is never taken for a cache.
    with tempfile.TemporaryDirectory(dir=jars.parent) as folder:
        shutil.copy(pom, Path(folder, "pom.xml"))
        command = [maven, "--batch-mode", "--quiet", f"dependency:{goal}", "-DoutputDirectory=lib"]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if result.returncode:
            raise ServerError(f"Maven could not fetch the jars:\n{(result.stdout + result.stderr)[-4000:]}")
        if not jars.exists():
            Path(folder, "lib").rename(jars)
