"""The system under test, as the scenarios of one run share it."""

import asyncio
import os
import shlex
from collections.abc import Awaitable, Callable
from contextlib import suppress
from urllib.parse import urlsplit

from duraspec._internal.adapter_session import without_password
from duraspec._internal.messages import Declaration
from duraspec.conformance._guarantees._harness import AdapterFaultError, UnsupportedError
from duraspec.conformance._guarantees._workers._faults import Point
from duraspec.conformance._guarantees._workers._proxy import LOOPBACK
from duraspec.core import Json

_PATIENCE_SECONDS = 10.0
_PORTS = {"redis": 6379, "amqp": 5672, "postgres": 5432, "mysql": 3306, "mariadb": 3306}
_PORTS |= {"nats": 4222, "valkey": 6379, "pyamqp": 5672, "postgresql": 5432}


class System:
    def __init__(self, declaration: Declaration, ask: Callable[..., Awaitable[Json]]) -> None:
        self.ask = ask
        self.max_attempts = declaration.max_attempts
        self.max_crashes = declaration.max_crashes or declaration.max_attempts
        self.patience = _PATIENCE_SECONDS if declaration.patience is None else declaration.patience
        self.address = _address(declaration.broker)
        """Port 0 means that each scenario has a broker of its own."""
        self._url = urlsplit(declaration.broker)
        self.lacks: set[str] = set()
        self.usual_words: dict[Point, set[bytes]] = {}
        """For each report that the proxy saw in the run without a fault: see `Trap`."""
        self.adapter = asyncio.Lock()
        """It answers one request at a time."""
        self.starting = asyncio.Semaphore((os.cpu_count() or 1) + 1)
        """Workers that start all at once would starve those under test."""
        self.beginning = asyncio.Semaphore(os.cpu_count() or 1)
        """New scenarios queue here first, so that those under way do not wait behind them all."""

    def url(self, port: int | None = None) -> str:
        """The broker's URL, or the same with a port on loopback as its address."""
        if port is None:
            return self._url.geturl()
        user, at, _ = self._url.netloc.rpartition("@")
        return self._url._replace(netloc=f"{user}{at}{LOOPBACK}:{port}").geturl()

    async def call(self, op: str, **members: Json) -> Json:
        async with self.adapter:
            return await self.ask(op, **members)

    async def call_if_supported(self, op: str, **members: Json) -> Json:
        if op not in self.lacks:
            with suppress(UnsupportedError):
                return await self.call(op, **members)
            self.lacks.add(op)
        return None

    async def command(self, op: str, **members: Json) -> list[str]:
        command = (await self.call(op, **members))["command"]
        try:
            words = shlex.split(command) if isinstance(command, str) else command
        except ValueError as error:
            raise AdapterFaultError(f"the command that {op} gave cannot be read: {error}") from None
        if not words or any("\0" in each for each in words):
            raise AdapterFaultError(f"{op} should give a command, not {command!r}")
        return list(words)


def _address(url: str) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(url)
        port = _PORTS.get(parts.scheme.partition("+")[0]) if parts.port is None else parts.port
        if parts.hostname and port is not None:
            return parts.hostname, port
    raise AdapterFaultError(
        "broker should be a URL with a host and a port, such as redis://127.0.0.1:6379, "
        f"not {without_password(url)!r}"
    )
