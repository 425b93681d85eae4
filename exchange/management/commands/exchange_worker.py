"""exchange_worker: runs every continuous flow until it is stopped."""

import signal
import threading
from typing import Any

from exchange.management.base import ExchangeCommand
from exchange.worker.supervisor import Supervisor


class Command(ExchangeCommand):
    help = "Export, receive and process continuously, until SIGTERM or Ctrl-C. Several may run at once."

    def handle(self, *_: Any, **options: Any) -> None:
        supervisor = Supervisor()
        for number in (signal.SIGTERM, signal.SIGINT):
            # set() runs in a new thread, since the signal may have interrupted this one while it held the event's lock.
            signal.signal(number, lambda *_: threading.Thread(target=supervisor.stop.set).start())
        self.stdout.write("The worker has started.")
        self.stdout.flush()
        supervisor.serve()
        self.stdout.write("The worker has stopped.")
