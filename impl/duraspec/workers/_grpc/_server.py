"""The server: who is calling, which receiver is theirs, and the receipt for what it did."""

import asyncio
import math
from collections.abc import Callable
from contextlib import nullcontext, suppress
from datetime import datetime
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

from duraspec._internal.clock import current_clock
from duraspec._internal.logs import once_a_minute
from duraspec._internal.stepping import Step
from duraspec.core import DuraspecError, is_integer
from duraspec.outbox import Acknowledged, Refused, Retryable
from duraspec.saga import Authority
from duraspec.sql import Database, StoreError
from duraspec.workers import _incoming, _options
from duraspec.workers._grpc import _certificates
from duraspec.workers._grpc._protocol import (
    METHOD,
    MOST_BYTES,
    REASON_TRAILER,
    SERVICES,
    Kind,
    library,
    messages,
)
from duraspec.workers._grpc._replicas import target_of
from duraspec.workers._grpc._tls import MutualTls, Peers
from duraspec.workers._metrics import Measure
from duraspec.workers._readiness import ProbedJob
from duraspec.workers._runtime import Runtime, Wakeup, current_runtime, log
from duraspec.workers._sagas import Receiver, is_deferral
from duraspec.workers._tracing import sound_traceparent
from duraspec.workers._transport import DUPLICATE, Message, Sent

_MOST_CALLS = 1_000
_OVERLOADED = Retryable("overloaded")


class Binding(NamedTuple):
    receiver: Receiver
    peers: Peers

    @property
    def source(self) -> str:
        return f"grpc:{self.receiver.producer}"


class GrpcServer:
    """The `Deliver` services over mutual TLS, which `Worker.listen` runs.

    Port 0 takes a free one. While the server listens, `address` says where. With `reuse_port`,
    several processes can listen on one port.
    """

    def __init__(
        self, tls: MutualTls, *, port: int, host: str = "127.0.0.1", reuse_port: bool = False
    ) -> None:
        _options.require(tls, MutualTls, "tls")
        _options.require(host, str, "host")
        self._host = f"[{host}]" if ":" in host and not host.startswith("[") else host
        if not is_integer(port, 0, 65_535) or not target_of(f"{self._host}:1") or "/" in host:
            raise DuraspecError("host should be a name or an IP address, and port 0 to 65535")
        self._tls, self._port = tls, port
        self._options = {
            "grpc.so_reuseport": int(bool(reuse_port)),  # Its default hides a port that is taken.
            "grpc.max_receive_message_length": MOST_BYTES + 4,  # With the field's tag and length.
        }
        self._bindings: dict[str, list[Binding]] = {}
        self.address: str | None = None
        tls._use_for("server")

    def accept(self, receiver: Receiver, *, peer: str | Peers) -> Self:
        """Hand a receiver the calls of `peer`: a certificate's fingerprint, or `Peers`."""
        if not isinstance(receiver, Receiver):
            raise DuraspecError("receiver should be a CommandReceiver or a ResultReceiver")
        if self.address:
            raise DuraspecError("this server is listening already")
        peers = peer if isinstance(peer, Peers) else Peers(peer)
        bindings = self._bindings.setdefault(receiver._kind, [])
        if any(peers._accepted().keys() & each.peers._accepted().keys() for each in bindings):
            raise DuraspecError(
                f"that peer has a {type(receiver).__name__} here already: give each producer "
                "its own certificate, and each participant its own server"
            )
        bindings.append(Binding(receiver, peers))
        return self

    def _credentials(self) -> Any:
        grpc, given = library("grpc"), None

        def if_changed() -> Any:
            """gRPC asks before every handshake."""
            nonlocal given
            before, given = given, self._tls._handshake()
            if given == before:
                return None
            pair = given.key, given.chain
            return grpc.ssl_server_certificate_configuration([pair], given.authorities)

        return grpc.dynamic_ssl_server_credentials(
            if_changed(), if_changed, require_client_authentication=True
        )


class Serving(ProbedJob):
    """One run of a server."""

    def __init__(self, server: GrpcServer, runtime: Runtime) -> None:
        if not server._bindings:
            raise DuraspecError("this gRPC server has no receiver: call its `accept`")
        self.needs = [it.receiver._database for each in server._bindings.values() for it in each]
        self._terms = server
        self._runtime = runtime
        self._handling: set[asyncio.Task[Sent]] = set()
        self._in_doubt: set[Database] = set()
        self._trouble = Wakeup()
        self._server: Any = None

    async def run(self) -> None:
        health = library("grpc_health.v1.health").aio.HealthServicer()
        port = self._bind(health)
        await self._report(health, "SERVING")
        await self._server.start()
        self._terms.address = f"https://{self._terms._host}:{port}"
        log.info("listening for gRPC at %s", self._terms.address)
        try:
            self._runtime.spawn(self._watch_databases(health))
            await self._runtime.stopped.wait()
            await health.enter_graceful_shutdown()
            # Only `abort` ends the grace: gRPC's own timer could fire after that freed the server.
            await self._server.stop(math.inf)
            await asyncio.gather(*self._handling, return_exceptions=True)
        finally:
            self._terms.address = None
            await self._server.stop(None)

    def abort(self) -> None:
        for task in self._handling:
            task.cancel()
        if self._terms.address:
            self._runtime.spawn(self._server.stop(None))

    def obstacle(self) -> str | None:
        return None if self._terms.address else "the gRPC server is not listening"

    async def is_drained(self) -> bool:
        return not self._handling

    def steps(self) -> list[Step]:
        raise DuraspecError("a gRPC server cannot be simulated: route the outbox to the receiver")

    def _bind(self, health: Any) -> int:
        grpc = library("grpc")
        server = self._server = grpc.aio.server(
            options=list(self._terms._options.items()), maximum_concurrent_rpcs=2 * _MOST_CALLS
        )
        library("grpc_health.v1.health_pb2_grpc").add_HealthServicer_to_server(health, server)
        for kind in self._terms._bindings:
            methods = {METHOD: grpc.unary_unary_rpc_method_handler(partial(self._deliver, kind))}
            handler = grpc.method_handlers_generic_handler(SERVICES[kind], methods)
            server.add_generic_rpc_handlers([handler])
        address = f"{self._terms._host}:{self._terms._port}"
        try:
            return int(server.add_secure_port(address, self._terms._credentials()))
        except RuntimeError:
            problem = "the port is taken or forbidden, or the address is not this host's"
            raise DuraspecError(f"cannot listen at {address}: {problem}") from None

    # Health

    async def _report(self, health: Any, status: str) -> None:
        number = library("grpc_health.v1.health_pb2").HealthCheckResponse.ServingStatus.Value(
            status
        )
        for service in ("", *(SERVICES[kind] for kind in self._terms._bindings)):
            await health.set(service, number)

    async def _watch_databases(self, health: Any) -> None:
        """A replica that has lost its database leaves its turns to the others."""
        while not self._runtime.stopping:
            await self._trouble.wait()
            while self._in_doubt and not self._runtime.stopping:
                database = self._in_doubt.pop()
                try:
                    await self._runtime.call(database, "health", database.now)
                except StoreError:
                    self._in_doubt.add(database)
                    await self._report(health, "NOT_SERVING")
                    await self._runtime.sleep(1)
            await self._report(health, "SERVING")

    # One call

    async def _deliver(self, kind: str, request: bytes, context: Any) -> bytes:
        caller = _caller_of(context)
        bindings = self._terms._bindings[kind]
        known = [(it, grant) for it in bindings if caller and (grant := it.peers._grant(caller))]
        if len(known) != 1:
            self._note_stranger(caller, len(known))
            await context.abort(library("grpc").StatusCode.UNAUTHENTICATED, "unknown peer")
        binding, grant = known[0]
        if (message := _message_in(request, context, binding, grant)) is None:
            sent = Sent(Refused(f"{kind}_payload_undecodable"))
            _incoming.count(sent.outcome, binding.source, self._runtime.metrics)
        elif len(self._handling) >= _MOST_CALLS:
            sent = Sent(_OVERLOADED)
        else:
            # A handler that outlasts its caller's deadline goes on, or else it could never end.
            task = asyncio.create_task(self._handle(binding, message, context.done))
            self._handling.add(task)
            task.add_done_callback(self._handling.discard)
            sent = await asyncio.shield(task)
        return _receipt(sent, context)

    async def _handle(
        self, binding: Binding, message: Message, has_left: Callable[[], bool]
    ) -> Sent:
        receiver, runtime = binding.receiver, self._runtime
        current_runtime.set(runtime)
        async with nullcontext() if receiver._batcher else receiver._transactions.slot():
            if has_left():
                return Sent(Retryable())
            sent = await _incoming.hand_over(receiver, message, binding.source, runtime.metrics)
        runtime.work_done()
        if sent.is_outage:
            self._in_doubt.add(receiver._database)
            self._trouble.set()
        return sent

    def _note_stranger(self, caller: str | None, producers: int) -> None:
        who = f"sha256:{caller}" if caller else "an expired certificate"
        why = "several producers" if producers else "no producer"
        once_a_minute(log.warning, "a gRPC call from %s is refused: it stands for %s", who, why)
        if self._runtime.metrics:
            self._runtime.metrics._of(Measure.RECEIVED, "grpc", "authentication_failed").inc()


def _caller_of(context: Any) -> str | None:
    """Asked at every call, since a connection can outlive the certificate that opened it."""
    for pem in context.auth_context().get("x509_pem_cert", ()):
        with suppress(ValueError):
            fingerprint, expires_at = _facts_of(pem)
            return fingerprint if _certificates.utc_now() <= expires_at else None
    return None


@lru_cache(maxsize=1_000)
def _facts_of(pem: bytes) -> tuple[str, datetime]:
    certificate = library("cryptography.x509").load_pem_x509_certificate(pem)
    return _certificates.fingerprint(certificate), certificate.not_valid_after_utc


def _message_in(
    request: bytes, context: Any, binding: Binding, grant: Callable[[], Authority]
) -> Message | None:
    try:
        data = _incoming.data_in(messages().request.FromString(request).envelope_json)
    except library("google.protobuf.message").DecodeError:
        return None
    if data is None:
        return None
    traces = [value for name, value in context.invocation_metadata() if name == "traceparent"]
    trace = sound_traceparent(traces[0]) if len(traces) == 1 else None
    name, kind = current_clock().new_token(), binding.receiver._kind
    return Message(name, binding.source, kind, data, traceparent=trace, authority=grant)


def _receipt(sent: Sent, context: Any) -> bytes:
    outcome, reason = sent.outcome, ""
    if isinstance(outcome, Acknowledged):
        kind = Kind.DUPLICATE if outcome is DUPLICATE else Kind.COMMITTED
    elif isinstance(outcome, Refused):
        kind, reason = Kind.DETERMINISTIC_REJECT, outcome.message or ""
    else:
        kind, why = Kind.RETRYABLE, "store_unavailable" if sent.is_outage else "try_again"
        is_told = is_deferral(outcome) or outcome is _OVERLOADED
        context.set_trailing_metadata([(REASON_TRAILER, outcome.message if is_told else why)])
    return bytes(messages().receipt(kind=kind, reason=reason).SerializeToString())
