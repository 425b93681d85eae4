"""An HTTP server on loopback that answers as a test tells it to."""

import json
import ssl
import tempfile
import threading
from base64 import b64decode
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    login: str
    body: str


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        login = b64decode(self.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        request = Request(self.path, login, self.rfile.read(int(self.headers.get("Content-Length", 0))).decode())
        self.server.requests.append(request)
        status, body = self.server.answer(request)
        if status:
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def do_POST(self):
        self.do_GET()

    def log_message(self, *args):
        pass


class Web(ThreadingHTTPServer):
    """`answer(request)` gives a status and a body. With a status of 0, only the body is written."""

    def __init__(self, answer, authority=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.requests = []
        self.url = f"{'https' if authority else 'http'}://127.0.0.1:{self.server_port}"
        if authority:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            with tempfile.NamedTemporaryFile("w", buffering=1) as pem:
                print(*authority.issue(), sep="\n", file=pem)
                context.load_cert_chain(pem.name)
            self.socket = context.wrap_socket(self.socket, server_side=True)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()
