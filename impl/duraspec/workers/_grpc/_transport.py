"""The sender: one call of `Deliver` to one healthy replica, under one deadline."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from typing import Any, TypeAlias

from duraspec.core import DuraspecError
from duraspec.outbox import Outcome, Refused, Retryable, Unknown
from duraspec.workers import _options
from duraspec.workers._grpc._protocol import (
    MOST_BYTES,
    REASON_TRAILER,
    SERVICES,
    Kind,
    library,
    messages,
)
from duraspec.workers._grpc._replicas import NoReplicaError, Replica, Replicas, target_of
from duraspec.workers._grpc._tls import MutualTls
from duraspec.workers._sagas import DEFERRALS, is_dead_letter_code, is_deferral, put_off
from duraspec.workers._tracing import sound_traceparent
from duraspec.workers._transport import ACKNOWLEDGED, Message, Transport

Discovery: TypeAlias = Callable[[Message], Iterable[str] | Awaitable[Iterable[str]]]

_UNRESOLVED = "saga_grpc_delivery_unresolved"
_TRY_AGAIN = Retryable(f"{_UNRESOLVED} (try_again)")
_TOO_LARGE = Retryable("too_large")
_BEFORE_ANY_HANDLER = ("unauthenticated", "permission_denied", "unimplemented")


class GrpcTransport(Transport):
    """A transport of saga commands or results to a `GrpcServer`, or to its replicas in turn.

    An address is `https://host:port`. Give one, a list, or a function that lists them for each
    message. `server_name` is the name in the replicas' certificates, if it is not their host's.
    """

    _fails_with_codes = True

    def __init__(
        self,
        replicas: str | Iterable[str] | Discovery,
        tls: MutualTls,
        *,
        server_name: str | None = None,
        timeout: timedelta | float = timedelta(seconds=10),
    ) -> None:
        _options.require(tls, MutualTls, "tls")
        if server_name is not None and (not target_of(server_name) or "/" in server_name):
            raise DuraspecError("server_name should be the name of a host")
        self._discover = replicas if callable(replicas) else _fixed(replicas)
        tls._use_for("client")
        self._tls = tls
        self._server_name = server_name
        self._seconds = _options.seconds(timeout, "timeout")
        # A channel works only on the event loop that opened it.
        self._replicas: dict[asyncio.AbstractEventLoop, Replicas] = {}

    async def send(self, message: Message) -> Outcome:
        """Deliver a message to the next replica that says it is serving."""
        service, body = SERVICES.get(message.kind.replace(".", "_")), message.data.text.encode()
        if service is None:
            return Refused("not_a_saga_message")
        if len(body) > MOST_BYTES:
            return _TOO_LARGE
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._seconds
        try:
            async with asyncio.timeout_at(deadline):
                replica = await self._choose(message, service)
        except (NoReplicaError, TimeoutError) as error:
            cause = error if isinstance(error, NoReplicaError) else "timeout"
            return Retryable(f"no_connection: {cause}")
        return await _deliver(replica, body, message, deadline - loop.time())

    def is_outage(self, outcome: Outcome) -> bool:
        """Whether the send failed, other than by the fault of this one message."""
        is_its_own = outcome in (_TRY_AGAIN, _TOO_LARGE) or is_deferral(outcome)
        return super().is_outage(outcome) and not is_its_own

    async def aclose(self) -> None:
        """Close the connections of this event loop."""
        if replicas := self._replicas.pop(asyncio.get_running_loop(), None):
            await replicas.aclose()

    def _is_deferral(self, outcome: Outcome) -> bool:
        return is_deferral(outcome)

    async def _choose(self, message: Message, service: str) -> Replica:
        loop, found = asyncio.get_running_loop(), self._discover(message)
        addresses = await found if inspect.isawaitable(found) else found
        listed = [addresses] if isinstance(addresses, str) else list(addresses)
        targets = list(filter(None, map(target_of, listed)))
        if listed and not targets:
            raise NoReplicaError("address_invalid")
        if loop not in self._replicas:
            self._replicas[loop] = Replicas(self._tls, self._server_name, self._seconds)
        return await self._replicas[loop].choose(targets, service)


def _fixed(replicas: str | Iterable[str]) -> Discovery:
    is_several = isinstance(replicas, Iterable) and not isinstance(replicas, str)
    addresses: list[Any] = list(replicas) if is_several else [replicas]
    if not addresses or not all(map(target_of, addresses)):  # Not quoted: it may hold a password.
        raise DuraspecError("a replica's address should be https://host:port, and nothing more")
    return lambda _: addresses


async def _deliver(replica: Replica, body: bytes, message: Message, seconds: float) -> Outcome:
    trace = sound_traceparent(message.traceparent)
    call = replica.deliver(
        messages().request(envelope_json=body),
        timeout=seconds,
        metadata=[("traceparent", trace)] if trace else None,
    )
    try:
        receipt = await call
    except library("grpc").RpcError as error:
        replica.fault = status = error.code().name.lower()  # Until its next health check.
        if status in _BEFORE_ANY_HANDLER:
            return Retryable(f"grpc_{status}")
        return Unknown(f"{_UNRESOLVED} ({status})")
    match receipt and receipt.kind:
        case Kind.COMMITTED | Kind.DUPLICATE:
            return ACKNOWLEDGED
        case Kind.DETERMINISTIC_REJECT:
            is_known = is_dead_letter_code(receipt.reason)
            return Refused(receipt.reason if is_known else "saga_grpc_rejected")
        case Kind.RETRYABLE:
            return _retryable(message, (await call.trailing_metadata()).get(REASON_TRAILER))
    return Unknown(f"{_UNRESOLVED} (unknown_receipt)")


def _retryable(message: Message, reason: str | None) -> Outcome:
    if reason in DEFERRALS:
        return put_off(message, reason)
    is_outage = reason in ("store_unavailable", "overloaded")
    return Retryable(f"{_UNRESOLVED} ({reason})") if is_outage else _TRY_AGAIN
