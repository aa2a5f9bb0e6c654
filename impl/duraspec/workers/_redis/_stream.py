"""A stream as a transport, and the form of its entries."""

import asyncio
from collections.abc import Callable
from typing import Any

from duraspec._internal.keys import Keys
from duraspec.core import Data, DuraspecError, import_extra, is_text
from duraspec.outbox import Acknowledged, Outcome, Refused, Retryable, Unknown
from duraspec.saga import Authority
from duraspec.workers._broker import Broker, Received, Subscription
from duraspec.workers._redis._signing import SIGNED_FIELDS, Signing
from duraspec.workers._redis._subscription import Entry, StreamSubscription, cause
from duraspec.workers._transport import Message

_SECONDS = 10
_DEFAULTS = {"socket_connect_timeout": 5, "socket_timeout": _SECONDS, "max_connections": 10_000}
# An application's URL may set these for its own client. Ours reads bytes, and repeats no command.
_FIXED = {"protocol": 2, "decode_responses": False, "encoding": "utf-8", "retry": None}
_DROPPED = ("retry_on_timeout", "retry_on_error", "timeout")


class RedisStream(Broker):
    """A transport to a Redis stream, which `Worker.consume` reads.

    With a `key`, which may be `Keys` that rotate, entries are signed and checked.
    """

    concurrency = 20
    _fails_with_codes = True

    def __init__(self, url: str, name: str, *, key: str | Keys | None = None) -> None:
        self._redis: Any = import_extra("redis.asyncio", extra="redis")
        if not is_text(name, 256):
            raise DuraspecError(f"a stream's name is text of 1 to 256 bytes, not {name!r:.300}")
        self.name = name
        self._signing = None if key is None else Signing(name, key)
        self._options = self._options_in(url)
        # A connection works only on the event loop that opened it.
        self._clients: dict[asyncio.AbstractEventLoop, Any] = {}

    async def send(self, message: Message) -> Outcome:
        """Add a message to the stream, by one `XADD`."""
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            self._clients[loop] = self._connect()
        pool, errors = self._clients[loop].connection_pool, (self._redis.RedisError, OSError)
        try:
            async with asyncio.timeout(_SECONDS):
                connection = await pool.get_connection()
        except errors as error:
            return Retryable(f"no_connection: {cause(error)}")
        try:
            fields = (part for pair in self._entry(message).items() for part in pair)
            await connection.send_command("XADD", self.name, "*", *fields)
            entry_id = await connection.read_response()
        except (self._redis.ResponseError, self._redis.AuthenticationError) as error:
            return Retryable(f"redis_refused: {cause(error)}")
        except errors:
            return Unknown("redis_exchange_failed")
        finally:
            await pool.release(connection)
        return Acknowledged(Data.of({"entry": entry_id.decode()}))

    def subscribe(self, group: str, *, concurrency: int, deadline: float) -> Subscription:
        """Make one consumer of a group. A new group begins at the start of the stream."""
        return StreamSubscription(self, group, deadline)

    async def aclose(self) -> None:
        """Close the connections of this event loop."""
        if client := self._clients.pop(asyncio.get_running_loop(), None):
            await client.aclose()

    def _options_in(self, url: str) -> dict[str, Any]:
        try:
            given = self._redis.connection.parse_url(url)
        except (ValueError, TypeError, AttributeError):  # The text may hold a password.
            raise DuraspecError("the Redis URL cannot be read: write redis://host:6379/0") from None
        kept = {name: value for name, value in given.items() if name not in _DROPPED}
        options: dict[str, Any] = {**_DEFAULTS, **kept, **_FIXED}
        options["socket_timeout"] = max(options["socket_timeout"], 1)  # Reads block for a while.
        try:
            self._redis.ConnectionPool(**options).make_connection()
        except (TypeError, ValueError, self._redis.RedisError) as error:
            raise DuraspecError(f"the Redis URL has an option that will not do: {error}") from None
        return options

    def _connect(self) -> Any:
        """Make a client, which connects when it is first used."""
        return self._redis.Redis.from_pool(self._redis.ConnectionPool(**self._options))

    def _entry(self, message: Message) -> dict[bytes, bytes]:
        values = message.id, message.kind, message.data.text, message.traceparent or ""
        entry = {name: text.encode() for name, text in zip(SIGNED_FIELDS, values, strict=True)}
        return entry | self._signing.fields_for(entry) if self._signing else entry

    def _received(
        self, entry: Entry, attempt: int = 1, failures: int = 0, interrupted: bool = False
    ) -> Received:
        name, kind, traceparent = (
            entry.fields.get(field, b"").decode(errors="replace")
            for field in (b"id", b"kind", b"traceparent")
        )
        body, judged = entry.fields.get(b"payload", b""), self._judge(entry)
        verdict, grant = (None, judged) if callable(judged) else (judged, None)
        return Received(
            name,
            kind,
            body,
            traceparent,
            attempt,
            failures,
            interrupted,
            verdict,
            entry,
            authority=grant,
        )

    def _judge(self, entry: Entry) -> Callable[[], Authority] | Refused | Retryable | None:
        if b"payload" not in entry.fields or not entry.fields.get(b"id"):
            return Refused("saga_stream_payload_missing")
        return self._signing.check(entry.id, entry.fields) if self._signing else None
