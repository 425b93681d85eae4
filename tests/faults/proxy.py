"""A network between the tests' producers and their private broker, in which a request can be held up."""

import socket
import socketserver
import threading
from contextlib import suppress

from scripts.servers.server import HOST

_PRODUCE = b"\0\0"


class Proxy(socketserver.ThreadingTCPServer):
    """A TCP proxy. The broker must advertise `address`, or its clients would connect to it directly."""

    daemon_threads = True

    def __init__(self, broker_port):
        super().__init__((HOST, 0), _Connection)
        self.broker_port = broker_port
        self.address = f"{HOST}:{self.server_address[1]}"
        #: While this is set, a connection is held up from its next Produce request on.
        self.catching = False
        self.caught = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def release(self):
        """Passes the held requests on to the broker, even if their senders have gone."""
        self.catching = False
        while self.caught:
            self.caught.pop().set()


class _Connection(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(OSError), socket.create_connection((HOST, self.server.broker_port)) as broker:
            answers = threading.Thread(target=self._pass_answers, args=[broker], daemon=True)
            answers.start()
            with suppress(OSError):
                self._pass_requests(broker)
            broker.shutdown(socket.SHUT_WR)
            answers.join()

    def _pass_requests(self, broker):
        while size := self.rfile.read(4):
            request = self.rfile.read(int.from_bytes(size))
            if self.server.catching and request.startswith(_PRODUCE):
                released = threading.Event()
                self.server.caught.append(released)
                released.wait()
            broker.sendall(size + request)

    def _pass_answers(self, broker):
        with suppress(OSError):
            while data := broker.recv(2**16):
                self.connection.sendall(data)
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)
