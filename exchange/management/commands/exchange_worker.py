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
            # A signal can interrupt this thread while it holds the event's lock, which set() would wait for.
            signal.signal(number, lambda *_: threading.Thread(target=supervisor.stop.set).start())
        self.stdout.write("The worker has started.")
        self.stdout.flush()
        supervisor.serve()
        self.stdout.write("The worker has stopped.")
