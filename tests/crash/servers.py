"""The campaign's databases, and the wire between them and the workers."""

import os
import select
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import make_url

from duraspec.sql import Database, ScratchDatabase, StoreError

KINDS = ("sqlite", "postgresql", "mariadb")


def postgres_programs():
    on_path = shutil.which("initdb")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
    found = on_path or (debian and debian[-1])
    return Path(found).resolve().parent if found else None


class OwnPostgres:
    """A server in a folder of its own, and a child of this process. No other is ever restarted."""

    def __init__(self, folder):
        self._folder, self._programs = folder, postgres_programs()
        if self._programs is None:
            raise SystemExit("the campaign needs PostgreSQL's programs: initdb was not found")
        user = "postgres" if os.geteuid() == 0 else None  # It refuses to run as root.
        if user:
            shutil.chown(folder, user)
        self._how = {"user": user, "cwd": folder, "stdout": subprocess.DEVNULL}
        options = ["--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync", "-U", "postgres"]
        subprocess.run([self._programs / "initdb", *options, "data"], check=True, **self._how)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        self.url = f"postgresql://postgres@127.0.0.1:{self._port}/postgres?sslmode=disable"
        self._start()

    def crash(self):
        """No checkpoint is written, so it comes back by replaying its log."""
        self.stop()
        self._start()

    def stop(self):
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()

    def _start(self):
        where = ["-D", "data", "-h", "127.0.0.1", "-p", str(self._port), "-k", self._folder]
        command = [self._programs / "postgres", *where]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._how)
        with Database(self.url) as database:
            while self._process.poll() is None:
                with suppress(StoreError):
                    return database.now()
                time.sleep(0.05)
        raise SystemExit("the campaign's PostgreSQL did not start")


class Wire:
    """Carries connections to a server, and cuts them when told to."""

    def __init__(self, host, port):
        self._server = host, port
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=128)
        self.port = self._listener.getsockname()[1]
        self._clients = set()
        self.lose_next_commit_reply = threading.Semaphore(0)
        self.replies_lost = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for client in list(self._clients):
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client):
        self._clients.add(client)
        with suppress(OSError), client, socket.create_connection(self._server) as server:
            for each in (client, server):
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while self._pass_on(client, server):
                pass
        self._clients.discard(client)

    def _pass_on(self, client, server):
        source = select.select([client, server], [], [])[0][0]
        data = source.recv(1 << 16)
        (server if source is client else client).sendall(data)
        is_commit = source is client and data.rstrip(b"\0").endswith(b"COMMIT")
        if is_commit and self.lose_next_commit_reply.acquire(blocking=False):
            server.recv(1 << 16)
            self.replies_lost += 1
            return False
        return bool(data)


class Site(NamedTuple):
    database: ScratchDatabase
    url_for_workers: str
    wire: Wire | None = None
    postgres: OwnPostgres | None = None


@contextmanager
def site(kind):
    with ExitStack() as stack:
        if kind == "sqlite":
            database = stack.enter_context(ScratchDatabase())
            yield Site(database, database.url)
            return
        postgres = None
        url = os.environ.get("DURASPEC_TEST_MARIADB", "mariadb://root@127.0.0.1:3306/test")
        if kind == "postgresql":
            postgres = OwnPostgres(stack.enter_context(tempfile.TemporaryDirectory()))
            stack.callback(postgres.stop)
            url = postgres.url
        database, address = stack.enter_context(ScratchDatabase(url)), make_url(url)
        wire = Wire(address.host, address.port or 3306)
        stack.callback(wire.close)
        through = address.set(host="127.0.0.1", port=wire.port)
        yield Site(database, through.render_as_string(hide_password=False), wire, postgres)
