"""Handlers for tests whose runs are in other processes."""

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

from exchange.handlers import ExportHandler, handler
from tests.sample.models import Tag


@handler("gated")
class Gated(ExportHandler):
    """Leaves a file in `folder` for each batch, and waits there until the file `open` appears."""

    def before_batch(self, batch):
        folder = Path(self.parameters["folder"])
        (folder / f"batch-{os.getpid()}").touch()
        while not (folder / "open").exists():
            time.sleep(0.02)


@handler("hanging")
class Hanging(ExportHandler):
    """Hangs in `hook` while the file `hang` is in `folder`. `after_batch`, which may write, first creates a tag."""

    def before_batch(self, batch):
        self._hang_in("before_batch")

    def after_batch(self, batch):
        Tag.objects.create(name="after_batch")
        self._hang_in("after_batch")

    def _hang_in(self, hook):
        hang = Path(self.parameters["folder"]) / "hang"
        while hook == self.parameters["hook"] and hang.exists():
            hang.with_name("hanging").touch()
            time.sleep(0.02)


@handler("spread")
class Spread(ExportHandler):
    """Puts its process id in each message. A batch waits until two helpers have joined, and `fate` can break them."""

    def before_bus(self, run):
        self.context["leader"] = os.getpid()
        run.headers["run"] = "one"

    def before_batch(self, batch):
        folder = Path(self.parameters["folder"])
        (folder / f"seen-{os.getpid()}").touch()
        give_up = time.monotonic() + 40
        while len(list(folder.glob("seen-*"))) < 3:
            assert time.monotonic() < give_up, "No two helpers came"
            time.sleep(0.02)
        if os.getpid() != self.context["leader"] and self.parameters["fate"] == "dies":
            with suppress(FileExistsError):
                (folder / "dead").touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)

    def message_value(self, change):
        if os.getpid() != self.context["leader"] and self.parameters["fate"] == "fails":
            raise RuntimeError("This machine has old code")
        return {"name": change.object.name, "by": os.getpid()}
