"""The handler that import tests use, in this process and in child processes."""

import os
import signal
import time
from pathlib import Path

from exchange.handlers import ImportHandler, handler
from tests.sample.models import Stock


@handler("effects")
class Effects(ImportHandler):
    """Creates a row for each message, with the subscription's name, the key, the number and the process id."""

    def handle(self, message):
        value = message.value
        name = f"{self.subscription.name} {message.key}"
        Stock.objects.create(warehouse=name, shelf=value["n"], quantity=os.getpid())
        if value.get("kill"):
            os.kill(os.getpid(), signal.SIGKILL)
        if value.get("gate") and not (gate := Path(value["gate"])).exists():
            gate.touch()  # Only the first attempt waits.
            while not gate.with_name("open").exists():
                time.sleep(0.02)
        if "slow_while" in self.parameters and Path(self.parameters["slow_while"]).exists():
            time.sleep(0.05)
