"""A webhook's receiver on loopback. It has threads of its own, so it answers while a test blocks."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    """A POST as it arrived."""

    target: str
    headers: dict[str, str]  # by lower-case name
    body: bytes


class Receiver(ThreadingHTTPServer):
    """Answers each POST with 204, unless `answer(request)` returns a status, or a status and headers."""

    request_queue_size = 128

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.requests = []
        self.taken = []
        self.answer = lambda request: None

    def handle_error(self, request, client_address):
        """A sender may be killed in mid-request."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        length = int(self.headers["content-length"])
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.requestline.split()[1], headers, self.rfile.read(length))
        if len(request.body) < length:
            return
        self.server.requests.append(request)
        answer = self.server.answer(request) or 204
        status, headers = answer if isinstance(answer, tuple) else (answer, {})
        if status < 300:
            self.server.taken.append(request)
        self.send_response(status)
        for name, value in {"content-length": "0", **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiver(tls=None):
    with Receiver(tls) as server:
        thread = threading.Thread(target=server.serve_forever, args=[0.02], daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
