"""One POST under the sender's rules: no redirect, no retry, no response body, and a deadline.

A URL or a header may hold a secret. So this uses httpx's transport and not its client, which logs
every URL, and of an error it keeps only the kind.
"""

import asyncio
import os
import re
import socket
import ssl
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, timedelta
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple, Unpack

import httpx

from duraspec._internal.clock import current_clock
from duraspec._internal.observer import current_observer
from duraspec._internal.urls import normalised_url
from duraspec.completion import TryAgain, classify_response
from duraspec.core import DuraspecError
from duraspec.outbox import Outcome, Refused, Retryable, Unknown
from duraspec.workers import _options
from duraspec.workers._http._connections import ConnectionOptions, Connections, NotPublicError
from duraspec.workers._tracing import sound_traceparent
from duraspec.workers._transport import ACKNOWLEDGED, Message, Transport, causes

TOTAL_SECONDS = 10.0
LONGEST_RETRY_AFTER = timedelta(days=1)

_NOT_PUBLIC = "address_not_public"
_ABOUT_THE_MESSAGE = tuple(f"http_{status}" for status in (400, 409, 413, 415, 422))
_SECONDS = re.compile(r"0*([0-9]+)(\.[0-9]*)?")


class Response(NamedTuple):
    status: int
    headers: list[tuple[str, str]]


class NoResponse(NamedTuple):
    reason: str
    """As the completion protocol names it."""
    perhaps_sent: bool
    cause: str = ""


class HttpClient:
    def __init__(
        self, seconds: float = TOTAL_SECONDS, **options: Unpack[ConnectionOptions]
    ) -> None:
        self._seconds = seconds
        self._connections = Connections(**options)

    async def post(
        self, url: str, headers: Mapping[str, str], body: bytes
    ) -> Response | NoResponse:
        observer, progress = current_observer(), _Progress()
        transport = observer.http_transport if observer else self._connections
        request = httpx.Request(
            "POST",
            url,
            headers=[(name.encode(), value.encode()) for name, value in headers.items()],
            content=body,
            extensions={"trace": progress.note},
        )
        try:
            async with asyncio.timeout(self._seconds):
                response = await transport.handle_async_request(request)
        except TimeoutError:
            return NoResponse("delivery_deadline_elapsed", progress.writing, "timeout")
        except (httpx.TransportError, OSError, NotPublicError) as error:
            return NoResponse("http_exchange_failed", progress.writing, _cause(error))
        lines = [
            (name.decode("latin-1"), value.decode("latin-1"))
            for name, value in response.headers.raw
        ]
        return Response(response.status_code, lines)

    async def aclose(self) -> None:
        await self._connections.aclose()


class _Progress:
    """Until the first byte of the request is written, it certainly had no effect."""

    writing = False

    async def note(self, event: str, details: dict[str, Any]) -> None:
        if "send_request" in event and event.endswith("started"):
            self.writing |= getattr(details.get("request"), "method", None) != b"CONNECT"


def _cause(failure: BaseException) -> str:
    """A code, and perhaps a detail in brackets. Neither names the host."""
    for error in causes(failure):
        match error:
            case NotPublicError():
                return _NOT_PUBLIC
            case socket.gaierror():
                return "name_not_found" if error.errno != socket.EAI_AGAIN else "resolver_failed"
            case ssl.SSLCertVerificationError():
                return f"certificate ({error.verify_message.partition(',')[0]})"
            case ssl.SSLError(reason=str(reason)):
                return f"tls ({reason.lower()})"
            case httpx.ProxyError():
                return "proxy_refused"
            case httpx.TimeoutException():
                return "timeout"
            case ConnectionRefusedError():
                return "refused"
            case OSError(errno=int(number)) if not isinstance(error, ssl.SSLError):
                return f"network ({os.strerror(number)})"
    return "closed"


class HttpTransport(Transport):
    _fails_with_codes = True
    _starts_slowly = True

    def __init__(self, timeout: timedelta | float, **options: Unpack[ConnectionOptions]) -> None:
        self._client = HttpClient(_options.seconds(timeout, "timeout"), **options)

    def is_outage(self, outcome: Outcome) -> bool:
        """Whether the send failed, other than with a status that blames the message."""
        return isinstance(outcome, Retryable | Unknown) and blames_the_destination(outcome.message)

    async def aclose(self) -> None:
        """Close the connections of this event loop."""
        await self._client.aclose()

    async def _post(
        self, url: str, headers: dict[str, str], body: bytes, message: Message
    ) -> Response | NoResponse:
        if traceparent := sound_traceparent(message.traceparent):
            headers["traceparent"] = traceparent
        return await self._client.post(url, headers, body)


def checked_url(url: str) -> str:
    """Raises an error that does not quote it."""
    normal = normalised_url(url)
    try:
        httpx.URL(normal)
    except httpx.InvalidURL:
        raise DuraspecError("url should have a valid host and port") from None
    return normal


def outcome_of(
    answer: Response | NoResponse, longest_wait: float = LONGEST_RETRY_AFTER.total_seconds()
) -> Outcome:
    if isinstance(answer, NoResponse):
        if answer.cause == _NOT_PUBLIC:
            return Refused(_NOT_PUBLIC)
        if not answer.perhaps_sent:
            return Retryable(f"no_connection: {answer.cause}")
        # Under TLS 1.3, a server refuses a client's certificate only after the handshake.
        is_tls = answer.cause.startswith("tls")
        return Unknown(f"{answer.reason}: {answer.cause}" if is_tls else answer.reason)
    verdict = classify_response(*answer)
    if not isinstance(verdict, TryAgain):
        return ACKNOWLEDGED
    if verdict.reason == "response_headers_exceeded":
        return Unknown(verdict.reason)  # Its status may have been a 200.
    waits = [_wait_in(value) for name, value in answer.headers if name.lower() == "retry-after"]
    wait = min(max(waits, default=0), round(longest_wait * 1000))
    return Retryable(verdict.reason, retry_after_ms=wait if wait > 0 else None)


def _wait_in(retry_after: str) -> int:
    """The milliseconds that the header asks for, as seconds or as a date. 0 if it is neither."""
    if seconds := _SECONDS.fullmatch(retry_after.strip()):
        return int(seconds[1][:12]) * 1000
    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(retry_after)
        return (
            round(date.replace(tzinfo=date.tzinfo or UTC).timestamp() * 1000)
            - current_clock().now()
        )
    return 0


def blames_the_destination(reason: str | None) -> bool:
    return reason not in _ABOUT_THE_MESSAGE
