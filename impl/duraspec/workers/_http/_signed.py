"""Saga messages over HTTP: the sender signs each request, and the receiver lets it in once."""

from collections.abc import Callable
from datetime import timedelta
from typing import TypeAlias, Unpack
from urllib.parse import unquote, urlsplit

from duraspec._internal.clock import current_clock
from duraspec._internal.keys import Keys, as_keys
from duraspec._internal.saga_limits import is_name
from duraspec.core import DuraspecError
from duraspec.outbox import Acknowledged, Outcome, Refused
from duraspec.participant import FunctionReason, HttpMessage, http_sign
from duraspec.saga import Authority
from duraspec.sql import RejectedError, ReplayGuard
from duraspec.workers import _incoming, _options
from duraspec.workers._http import _asgi, _client
from duraspec.workers._http._connections import ConnectionOptions
from duraspec.workers._metrics import Measure, Metrics
from duraspec.workers._runtime import TRANSIENT_ERRORS
from duraspec.workers._sagas import DEFERRALS, Receiver, is_dead_letter_code, is_deferral, put_off
from duraspec.workers._tracing import sound_traceparent
from duraspec.workers._transport import Message

Reply: TypeAlias = tuple[int, str]
"""A status, and the code for the header `saga-reason`."""

_UNAUTHENTICATED = 401, FunctionReason.AUTHENTICATION_FAILED.value


class SignedHttp(_client.HttpTransport):
    """A transport to an `HttpReceiver`. `key` is 64 lower-case hexadecimal digits, or `Keys`."""

    def __init__(
        self,
        url: str,
        *,
        producer: str,
        key: str | Keys,
        timeout: timedelta | float = timedelta(seconds=_client.TOTAL_SECONDS),
        **options: Unpack[ConnectionOptions],
    ) -> None:
        super().__init__(timeout, **options)
        self._keys = as_keys(key)
        if not isinstance(producer, str) or not is_name(producer):
            raise DuraspecError(f"producer should be a service's name, not {producer!r}")
        self._url = _client.checked_url(url)
        self._path = unquote(urlsplit(self._url).path)
        self._producer = producer

    async def send(self, message: Message) -> Outcome:
        """POST a message, signed for this producer, path and moment."""
        clock, body = current_clock(), message.data.text.encode()
        signed = HttpMessage(self._producer, self._path, clock.now(), clock.new_token(), body)
        headers = {
            "content-type": "application/json",
            "saga-producer": signed.producer,
            "saga-timestamp": str(signed.timestamp),
            "saga-nonce": signed.nonce,
            "saga-signature": str(http_sign(self._keys._signing(), signed)),
        }
        answer = await self._post(self._url, headers, body, message)
        if isinstance(answer, _client.Response):
            reason = next((it for name, it in answer.headers if name.lower() == "saga-reason"), "")
            if answer.status == 422 and is_dead_letter_code(reason):
                return Refused(reason)
            if answer.status == 409 and reason in DEFERRALS:
                return put_off(message, reason)
        return _client.outcome_of(answer)

    def _is_deferral(self, outcome: Outcome) -> bool:
        return is_deferral(outcome)


class HttpReceiver:
    """An ASGI application that takes the saga messages of one producer, at one path.

    It answers only after the commit. Give `path` if a proxy changes the one that the sender signs.
    """

    def __init__(
        self,
        receiver: Receiver,
        guard: ReplayGuard,
        *,
        path: str | None = None,
        metrics: Metrics | None = None,
    ) -> None:
        if not isinstance(receiver, Receiver):
            raise DuraspecError("receiver should be a CommandReceiver or a ResultReceiver")
        _options.require(guard, ReplayGuard, "guard")
        self._receiver = receiver
        self._guard = guard
        self._path = path
        self._metrics = metrics

    async def __call__(self, scope: _asgi.Asgi, receive: _asgi.Receive, send: _asgi.Send) -> None:
        if scope["type"] != "http":
            return
        if scope["method"] != "POST":
            status, reason = 405, "post_only"
        elif (body := await _asgi.read_body(receive)) is None:
            status, reason = 413, "too_large"
        else:
            headers = _asgi.headers_of(scope)
            status, reason = await self._take(self._path or scope["path"], headers, body)
        await _asgi.respond(send, status, {"saga-reason": reason} if reason else {})

    async def _take(self, path: str, headers: dict[str, str], body: bytes) -> Reply:
        source, kind = self._guard.name, self._receiver._kind
        admitted = await self._admit(path, headers, body)
        if self._metrics:
            occupancy = self._guard._remembered / self._guard.capacity
            self._metrics._of(Measure.REPLAY_GUARD_OCCUPANCY, source).set(occupancy)
        if not callable(admitted):
            if self._metrics:
                self._metrics._of(Measure.RECEIVED, source, admitted[1]).inc()
            return admitted
        if (data := _incoming.data_in(body)) is None:
            refusal = Refused(f"{kind}_payload_undecodable")
            _incoming.count(refusal, source, self._metrics)
            return 422, refusal.message or ""
        traceparent = sound_traceparent(headers.get("traceparent"))
        message = Message(
            headers["saga-nonce"], source, kind, data, traceparent=traceparent, authority=admitted
        )
        sent = await _incoming.hand_over(self._receiver, message, source, self._metrics)
        if isinstance(sent.outcome, Acknowledged):
            return 204, ""
        if isinstance(sent.outcome, Refused):
            return 422, sent.outcome.message or ""
        if is_deferral(sent.outcome):
            return 409, sent.outcome.message or ""
        return (503, "store_unavailable") if sent.is_outage else (409, "try_again")

    async def _admit(
        self, path: str, headers: dict[str, str], body: bytes
    ) -> Callable[[], Authority] | Reply:
        producer, timestamp, nonce, signature = (
            headers.get(f"saga-{name}", "")
            for name in ("producer", "timestamp", "nonce", "signature")
        )
        is_time = timestamp.isascii() and timestamp.isdigit() and len(timestamp) < 16
        if producer != self._receiver.producer or not is_time:
            return _UNAUTHENTICATED
        signed = HttpMessage(producer, path, int(timestamp), nonce, body)
        try:
            return await self._guard._admit_async(signed, signature)
        except RejectedError as error:
            is_full = error.reason is FunctionReason.CAPACITY_EXHAUSTED
            return 503 if is_full else 401, error.reason.value
        except TRANSIENT_ERRORS:
            return 503, "store_unavailable"
