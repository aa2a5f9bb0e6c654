"""Reaching a server: its name, its certificate, a proxy, and the connections that stay open.

Each origin has connections of its own, so that hanging servers make no work for healthy ones.
"""

import asyncio
import math
import os
import socket
import ssl
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import cache
from typing import TypeAlias, TypedDict

import httpx

from duraspec.core import DuraspecError
from duraspec.workers import _options
from duraspec.workers._http._addresses import is_public
from duraspec.workers._threads import Ending, start_in_thread

Path: TypeAlias = str | os.PathLike[str]

_CONNECT_SECONDS = 5.0
_MOST_IDLE_ORIGINS = 32
# Servers often close an idle connection after 5 s. A request that crossed that would be lost.
_KEEP_SECONDS = 2
_LIMITS = httpx.Limits(
    max_connections=None, max_keepalive_connections=1, keepalive_expiry=_KEEP_SECONDS
)

default_tls_context = cache(httpx.create_ssl_context)  # Reading the certificates takes a while.


class ConnectionOptions(TypedDict, total=False):
    ca_file: Path | None
    client_certificate: Path | tuple[Path, Path] | None
    proxy: str | None
    public_only: bool


class NotPublicError(Exception):
    """The name leads to an address that `public_only` forbids."""


class Connections(httpx.AsyncBaseTransport):
    def __init__(
        self,
        *,
        ca_file: Path | None = None,
        client_certificate: Path | tuple[Path, Path] | None = None,
        proxy: str | None = None,
        public_only: bool = False,
    ) -> None:
        _options.require(public_only, bool, "public_only")
        if public_only and proxy is not None:
            raise DuraspecError(
                "public_only cannot go with a proxy, which resolves names itself: "
                "have the proxy refuse private addresses"
            )
        self._public_only = public_only
        self._proxy = None if proxy is None else _checked_proxy(proxy)
        self._tls = _tls_context(ca_file, client_certificate)
        # A connection works only on the event loop that opened it. The least recent come first.
        self._origins: dict[asyncio.AbstractEventLoop, dict[tuple[object, ...], _Origin]] = {}

    @asynccontextmanager
    async def _origin(self, url: httpx.URL) -> AsyncIterator["_Origin"]:
        origins = self._origins.setdefault(asyncio.get_running_loop(), {})
        key = url.scheme, url.raw_host, url.port
        origin = origins[key] = origins.pop(key) if key in origins else _Origin(self._new_pool)
        origin.requests += 1
        try:
            yield origin
        finally:
            origin.requests -= 1
            if len(origins) > _MOST_IDLE_ORIGINS:
                idle = [name for name, each in origins.items() if not each.requests]
                for unused in [origins.pop(name) for name in idle[:-_MOST_IDLE_ORIGINS]]:
                    await unused.aclose()

    def _new_pool(self) -> httpx.AsyncHTTPTransport:
        tls = self._tls or default_tls_context()
        return httpx.AsyncHTTPTransport(tls, limits=_LIMITS, proxy=self._proxy)

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send a request, and give a response whose body has been dropped."""
        async with self._origin(request.url) as origin:
            if self._proxy:
                request.extensions["timeout"] = {"connect": _CONNECT_SECONDS}
                return await origin.send(request)
            host = request.url.raw_host.decode()
            async with asyncio.timeout(_CONNECT_SECONDS):
                addresses = await origin.addresses(host, request.url.port)
            if self._public_only and not all(map(is_public, addresses)):
                raise NotPublicError
            # The request names the address that was judged, so nothing looks the name up again.
            request.extensions["sni_hostname"] = host
            request.extensions["timeout"] = {"connect": max(1, _CONNECT_SECONDS / len(addresses))}
            for address in addresses[:-1]:
                try:
                    return await origin.send(request, address)
                except (httpx.ConnectError, httpx.ConnectTimeout):
                    origin.failed.add(address)
            return await origin.send(request, addresses[-1])

    async def aclose(self) -> None:
        for origin in self._origins.pop(asyncio.get_running_loop(), {}).values():
            await origin.aclose()


class _Origin:
    """One scheme, host and port.

    Each connection has a pool to itself, since httpx polls all that are idle at every request.
    """

    def __init__(self, new_pool: Callable[[], httpx.AsyncHTTPTransport]) -> None:
        self._new_pool = new_pool
        self._idle: deque[tuple[float, httpx.AsyncHTTPTransport]] = deque()
        """With the time of their last use, the oldest first."""
        self.requests = 0
        self.failed: set[str] = set()
        self._lookup: asyncio.Future[Ending[list[str]]] | None = None
        self._looked_up_at = -math.inf

    async def addresses(self, host: str, port: int | None) -> list[str]:
        """Ask the system's resolver, on a thread. Requests that come together share the answer."""
        now = asyncio.get_running_loop().time()
        if self._lookup is None or (
            self._lookup.done() and now > self._looked_up_at + _KEEP_SECONDS
        ):
            self._lookup, self._looked_up_at = start_in_thread(lambda: _resolve(host, port)), now
        ending = await asyncio.shield(self._lookup)
        if ending.error:
            self._lookup = None
        addresses = ending.unwrap()
        self.failed.intersection_update(addresses)
        return sorted(addresses, key=self.failed.__contains__)

    async def send(self, request: httpx.Request, address: str | None = None) -> httpx.Response:
        if address:
            request.url = request.url.copy_with(host=address)
        loop = asyncio.get_running_loop()
        while self._idle and loop.time() > self._idle[0][0] + _KEEP_SECONDS:
            await self._idle.popleft()[1].aclose()
        pool = self._idle.pop()[1] if self._idle else self._new_pool()
        try:
            return await _without_body(await pool.handle_async_request(request))
        finally:
            self._idle.append((loop.time(), pool))

    async def aclose(self) -> None:
        while self._idle:
            await self._idle.pop()[1].aclose()


async def _without_body(response: httpx.Response) -> httpx.Response:
    """The connection is kept only if there is no body to leave unread."""
    headers = response.headers
    is_empty = headers.get("content-length") == "0" and "transfer-encoding" not in headers
    try:
        if response.status_code == 204 or is_empty:
            await response.aread()
        await response.aclose()
    except (httpx.HTTPError, OSError):
        pass  # The status has arrived.
    return response


def _resolve(host: str, port: int | None) -> list[str]:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except UnicodeError as error:  # A label is empty, or too long.
        raise socket.gaierror(socket.EAI_NONAME, "not a valid name") from error
    return list(dict.fromkeys(str(address[0]) for *_, address in found))


def _checked_proxy(url: str) -> httpx.Proxy:
    try:
        proxy = httpx.Proxy(url)
        if proxy.url.scheme in ("http", "https") and proxy.url.host:
            return proxy
    except (ValueError, TypeError, httpx.InvalidURL):
        pass  # The error would quote it, and it may hold a password.
    raise DuraspecError("proxy should be an http:// or https:// URL")


def _tls_context(
    ca_file: Path | None, certificate: Path | tuple[Path, Path] | None
) -> ssl.SSLContext | None:
    if ca_file is None and certificate is None:
        return None
    option = f"ca_file={ca_file!r}"
    try:
        context = (
            ssl.create_default_context(cafile=ca_file) if ca_file else httpx.create_ssl_context()
        )
        if certificate is not None:
            option = f"client_certificate={certificate!r}"
            pair = certificate if isinstance(certificate, tuple | list) else (certificate, None)
            context.load_cert_chain(pair[0], pair[1], "")  # No password, or OpenSSL would ask.
    except (OSError, TypeError, ValueError) as error:
        shown = "a certificate's text" if "-----" in option else option
        raise DuraspecError(f"{shown:.300} is not a PEM file that can be read: {error}") from None
    return context
