"""A TCP proxy on loopback, for any protocol, that can stand between a sink and its service."""

import socket
import socketserver
import threading
from contextlib import contextmanager, suppress


class Gate(socketserver.ThreadingTCPServer):
    """Passes bytes to and from a port on loopback."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, upstream_port):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.upstream_port = upstream_port
        self.port = self.server_address[1]
        self.is_open = threading.Event()
        self.is_open.set()
        self.has_held = False
        self.trigger = None

    @contextmanager
    def shut(self):
        """Meanwhile connections are accepted, and nothing passes."""
        self.has_held = False
        self.is_open.clear()
        try:
            yield
        finally:
            self.is_open.set()

    @contextmanager
    def withholding_reply(self, to):
        """Meanwhile a request that holds these bytes reaches the service, and is never answered."""
        self.has_held = False
        self.trigger = to
        try:
            yield
        finally:
            self.trigger = None


class _Connection(socketserver.BaseRequestHandler):
    is_muted = False

    def handle(self):
        address = ("127.0.0.1", self.server.upstream_port)
        with suppress(OSError), socket.create_connection(address) as upstream:
            replies = threading.Thread(target=self._pass_replies, args=[upstream], daemon=True)
            replies.start()
            try:
                self._pass_requests(upstream)
            finally:
                upstream.shutdown(socket.SHUT_RDWR)
                replies.join()

    def _pass_requests(self, upstream):
        gate = self.server
        while data := self.request.recv(1 << 16):
            if not gate.is_open.is_set():
                gate.has_held = True
                gate.is_open.wait()
            trigger = gate.trigger
            self.is_muted = self.is_muted or (trigger is not None and trigger in data)
            upstream.sendall(data)

    def _pass_replies(self, upstream):
        with suppress(OSError):
            while data := upstream.recv(1 << 16):
                if self.is_muted:
                    self.server.has_held = True
                else:
                    self.request.sendall(data)
            self.request.shutdown(socket.SHUT_WR)


@contextmanager
def gate_to(port):
    with Gate(port) as gate:
        thread = threading.Thread(target=gate.serve_forever, args=[0.05], daemon=True)
        thread.start()
        try:
            yield gate
        finally:
            gate.shutdown()
            thread.join()
