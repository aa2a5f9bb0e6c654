"""A scripted HTTP receiver, a virtual clock, and patience."""

import asyncio
import socket
import threading
import time
from contextlib import contextmanager
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from duraspec._internal.clock import VirtualClock, current_clock, use_clock
from duraspec._internal.stepping import stores_of
from duraspec._internal.virtual_loop import VirtualLoop
from duraspec.sql import Outbox

START = 1_700_000_000_000
PATIENCE = timedelta(seconds=60)
SOON = timedelta(milliseconds=10)
DROP, HANG = "drop the connection", "never answer"


def now():
    return current_clock().now()


def run_virtually(work, database, start=START):
    clock = VirtualClock(start)
    with use_clock(clock, database), asyncio.Runner(loop_factory=lambda: VirtualLoop(clock)) as run:
        return run.run(work)


def drain_virtually(worker, timeout=timedelta(days=2), start=START):
    return run_virtually(worker.drain_async(timeout), stores_of(worker)[0].database, start)


def fill(outbox, destination, count, *, now=START, **options):
    """Gives the ids. The payloads count from 0."""
    messages = [outbox.message(destination, "test", n, **options) for n in range(count)]
    for start in range(0, count, 1000):
        outbox.enqueue_batch(messages[start : start + 1000], now=now)
    return [message.delivery_id for message in messages]


def states(outbox: Outbox):
    counts = outbox.counts(["acknowledged", "cancelled"]) | outbox.counts()
    return {state.value: count for state, count in counts.items() if count}


def eventually(condition):
    deadline = time.monotonic() + PATIENCE.total_seconds()
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never came about"
        time.sleep(0.01)
    return found


@contextmanager
def closed_port():
    """A port of ours that nothing listens on."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes


class Receiver(ThreadingHTTPServer):
    """`answer(request)` gives a status, `(status, headers)`, `DROP` or `HANG`."""

    request_queue_size = 256

    def __init__(self, answer=lambda request: 204):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer = answer
        self.requests = []
        self.connections = set()
        self.closing = threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def script(self, *answers):
        """These in turn, and then 204."""
        left = list(answers)
        self.answer = lambda request: left.pop(0) if left else 204

    def handle_error(self, request, client_address):
        """Senders are killed on purpose."""

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        length = int(self.headers["content-length"])
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, self.rfile.read(length))
        answer = DROP
        if len(request.body) == length:
            self.server.requests.append(request)
            self.server.connections.add(self.connection)
            answer = self.server.answer(request)
        if answer == HANG:
            self.server.closing.wait()
        if answer in (DROP, HANG):
            self.close_connection = True
            return
        status, lines = answer if isinstance(answer, tuple) else (answer, {})
        self.send_response(status)
        for name, value in {"content-length": "0", **lines}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *arguments):
        pass
