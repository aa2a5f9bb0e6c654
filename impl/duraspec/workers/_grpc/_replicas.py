"""The connections to a service's replicas, their health, and whose turn it is."""

import asyncio
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

from duraspec.core import DuraspecError
from duraspec.workers._grpc._protocol import METHOD, library, messages
from duraspec.workers._grpc._tls import Handshake, MutualTls

_ADDRESS = re.compile(r"(?:https://)?([\w.-]{1,253}|\[[0-9a-fA-F:.]+\])(?::(\d{1,5}))?/?", re.ASCII)
_CHECK_AFTER_SECONDS = 1
_BELIEVED_SECONDS = 3
_CHECK_SECONDS = 5
_STRAGGLERS_SECONDS = 0.05
_UNUSED_SECONDS = 300
_OPTIONS = {
    "grpc.enable_retries": 0,  # The outbox retries.
    "grpc.enable_http_proxy": 0,  # As over HTTP, no proxy is taken from the environment.
    "grpc.use_local_subchannel_pool": 1,  # A new channel is a new connection.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1_000,  # Else a replica that is back waits for two minutes.
    "grpc.dns_min_time_between_resolutions_ms": 1_000,
    "grpc.max_receive_message_length": 1 << 16,
}
# gRPC reports every failure to connect under one status. Its text only picks a word for the log.
_CAUSES = {
    "connection refused": "refused",
    "certificate_verify_failed": "certificate (not trusted, or expired)",
    "hostname verification": "certificate (for another name)",
    "is not in peer certificate": "certificate (for another name)",
    "resolving": "name_not_found",
    "dns": "name_not_found",
    "handshake": "tls",
    "ssl": "tls",
    "socket closed": "closed (perhaps our certificate is not trusted)",
}


def target_of(address: object) -> str | None:
    """An https origin or `host:port`, as gRPC names it."""
    found = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
    port = int(found[2] or 443) if found else 0
    return f"dns:///{found[1]}:{port}" if found and 0 < port < 2**16 else None


class NoReplicaError(DuraspecError):
    """Nothing was sent. The message is a code, and names no host."""


class Replica:
    """One service at one address."""

    def __init__(self, channel: Any, service: str, seconds: float) -> None:
        self.channel = channel
        self.deliver = channel.unary_unary(
            f"/{service}/{METHOD}",
            request_serializer=messages().request.SerializeToString,
            response_deserializer=messages().receipt.FromString,
        )
        self.fault: str | None = "timeout"
        """Why it is not serving."""
        self.is_silent = False
        self.turn = 0
        self.wanted_at = self.checked_at = -math.inf
        self.checking: asyncio.Task[None] | None = None
        self._service = service
        self._seconds = min(seconds, _CHECK_SECONDS)

    def is_serving(self, now: float) -> bool:
        return self.fault is None and now < self.checked_at + _BELIEVED_SECONDS

    def check(self) -> asyncio.Task[None]:
        if self.checking is None or self.checking.done():
            self.checking = asyncio.create_task(self._check())
        return self.checking

    async def _check(self) -> None:
        # Another implementation may report only on the server as a whole, under the empty name.
        fault = await self._ask(self._service)
        self.fault = await self._ask("") if fault == "not_found" else fault
        self.is_silent = self.fault == "timeout"
        self.checked_at = asyncio.get_running_loop().time()

    async def _ask(self, service: str) -> str | None:
        health = library("grpc_health.v1.health_pb2")
        stub = library("grpc_health.v1.health_pb2_grpc").HealthStub(self.channel)
        request = health.HealthCheckRequest(service=service)
        try:
            answer = await stub.Check(request, timeout=self._seconds)
        except library("grpc").RpcError as error:
            return _fault_in(error.code().name.lower(), (error.details() or "").lower())
        return None if answer.status == answer.SERVING else "not_serving"


def _fault_in(status: str, details: str) -> str | None:
    if status == "unimplemented":  # By gRPC's own rule, a server without the service is healthy.
        return None
    if status == "unavailable":
        return next((cause for text, cause in _CAUSES.items() if text in details), "closed")
    return "timeout" if status == "deadline_exceeded" else status


class Replicas:
    """The channels of one transport, on one event loop."""

    def __init__(self, tls: MutualTls, server_name: str | None, seconds: float) -> None:
        self._tls = tls
        self._handshake = tls._handshake()
        self._options = _OPTIONS | ({"grpc.default_authority": server_name} if server_name else {})
        self._seconds = seconds
        self._known: dict[tuple[str, str], Replica] = {}
        self._retiring: dict[Replica, asyncio.Task[None]] = {}
        self._turns = itertools.count(1)
        self._loop = asyncio.get_running_loop()

    async def choose(self, targets: Sequence[str], service: str) -> Replica:
        """The serving replica whose last turn is longest ago. A silent one holds nothing up."""
        now = self._loop.time()
        self._retire_outdated(now)
        wanted = [self._replica(target, service, now) for target in targets]
        serving = [each for each in wanted if each.is_serving(now)] or await self._ask(wanted)
        if not serving:
            raise NoReplicaError(min((each.fault or "" for each in wanted), default="no_replica"))
        chosen = min(serving, key=lambda each: each.turn)
        chosen.turn = next(self._turns)
        return chosen

    async def aclose(self) -> None:
        for waiting in self._retiring.values():
            waiting.cancel()
        for replica in (*self._known.values(), *self._retiring):
            await _close(replica)

    def _replica(self, target: str, service: str, now: float) -> Replica:
        if (replica := self._known.get((target, service))) is None:
            channel = _channel(target, self._handshake, list(self._options.items()))
            replica = self._known[target, service] = Replica(channel, service, self._seconds)
        replica.wanted_at = now
        if now > replica.checked_at + _CHECK_AFTER_SECONDS:
            replica.check()
        return replica

    async def _ask(self, wanted: Sequence[Replica]) -> list[Replica]:
        """Wait until one says that it is serving, or all have answered."""

        def serving() -> list[Replica]:
            return [each for each in wanted if each.is_serving(self._loop.time())]

        checks = {each.check() for each in wanted}
        while checks and not serving():
            _, checks = await asyncio.wait(checks, return_when=asyncio.FIRST_COMPLETED)
        if checks:
            await asyncio.wait(checks, timeout=_STRAGGLERS_SECONDS)
        return serving()

    def _retire_outdated(self, now: float) -> None:
        """A connection is replaced when certificates change, and when it has stopped answering."""
        before, self._handshake = self._handshake, self._tls._handshake()
        has_changed = before != self._handshake
        for name, replica in list(self._known.items()):
            if has_changed or replica.is_silent or now > replica.wanted_at + _UNUSED_SECONDS:
                del self._known[name]
                self._retiring[replica] = self._loop.create_task(self._retire(replica))

    async def _retire(self, replica: Replica) -> None:
        await asyncio.sleep(self._seconds + 1)  # By then every call on it has met its deadline.
        await _close(replica)
        del self._retiring[replica]


def _channel(target: str, tls: Handshake, options: object) -> Any:
    grpc = library("grpc")
    credentials = grpc.ssl_channel_credentials(tls.authorities, tls.key, tls.chain)
    return grpc.aio.secure_channel(target, credentials, options)


async def _close(replica: Replica) -> None:
    if replica.checking:
        replica.checking.cancel()
    await replica.channel.close()
