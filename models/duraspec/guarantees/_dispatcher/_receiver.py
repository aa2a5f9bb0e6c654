"""An HTTP server on loopback that treats each request as it is told to."""

import json
import select
import socket
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

from duraspec.guarantees._dispatcher._plans import Treatment

Decide = Callable[[str, str | None], tuple[Treatment, Event]]
"""From a request's body and id: its treatment, and what ends the wait if it has to wait."""

_MOST_BYTES = 2**20
_POLL_SECONDS = 0.02


class Receiver(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, id_field: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.id_field = id_field
        self.decide: Decide = lambda _body, _id: (Treatment.ACCEPT, Event())
        self.url = f"http://127.0.0.1:{self.server_address[1]}/"
        Thread(target=self.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        """A dispatcher that is killed leaves requests half sent."""


class _Handler(BaseHTTPRequestHandler):
    server: Receiver
    protocol_version = "HTTP/1.1"
    timeout = 60

    def do_POST(self) -> None:
        # One request a connection: some clients resend by themselves when a reused one breaks.
        self.close_connection = True
        body = self._body().decode(errors="replace")
        treatment, released = self.server.decide(body, self._id(body))
        if treatment in (Treatment.ACCEPT, Treatment.FAIL):
            self.send_response(200 if treatment is Treatment.ACCEPT else 503)
            self.send_header("content-length", "0")
            self.send_header("connection", "close")
            self.end_headers()
            return
        while treatment is not Treatment.DROP and not released.is_set():
            if select.select([self.connection], [], [], _POLL_SECONDS)[0]:
                break  # The sender has given up.
        with suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def do_PUT(self) -> None:
        self.do_POST()

    def log_message(self, *_: object) -> None:
        pass

    def _body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", "").lower():
            return self._read(int(self.headers.get("content-length", 0)), _MOST_BYTES)
        body = b""
        while size := int(self.rfile.readline(100).partition(b";")[0], 16):
            body += self._read(size, _MOST_BYTES - len(body))
            self.rfile.readline(100)
        self.rfile.readline(100)
        return body

    def _read(self, size: int, most: int) -> bytes:
        if not 0 <= size <= most or len(data := self.rfile.read(size)) < size:
            raise ValueError("the body is too long, or was cut off")
        return data

    def _id(self, body: str) -> str | None:
        if header := self.headers.get(self.server.id_field):
            return header
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return str(json.loads(body)[self.server.id_field])
        return None
