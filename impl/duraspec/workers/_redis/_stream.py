"""A stream as a transport, and the form of its entries."""

import asyncio
import hmac
from collections.abc import Mapping
from typing import Any

from duraspec.core import Data, DuraspecError, import_extra, is_digest, is_text
from duraspec.outbox import Acknowledged, Outcome, Refused, Retryable, Unknown
from duraspec.workers._incoming import data_in
from duraspec.workers._message import Message
from duraspec.workers._tracing import sound_traceparent
from duraspec.workers._transport import Transport

_SIGNED_FIELDS = (b"id", b"kind", b"payload", b"traceparent")
_SECONDS = 10


class RedisStream(Transport):
    """Sends by `XADD`; `Worker.consume` reads. With a `key`, entries are signed and checked."""

    concurrency = 20

    def __init__(self, url: str, name: str, *, key: str | None = None) -> None:
        self._redis: Any = import_extra("redis.asyncio", extra="redis")
        if not is_text(name, 256):
            raise DuraspecError(f"a stream's name is text of 1 to 256 bytes, not {name!r}")
        if key is not None and not is_digest(key):
            raise DuraspecError("key should be 32 bytes, as 64 lower-case hexadecimal digits")
        self.name = name
        self._url = url
        self._key = None if key is None else bytes.fromhex(key)
        self._client: Any = None
        try:
            self._connect()
        except (ValueError, TypeError, AttributeError):  # The text may hold a password.
            raise DuraspecError("the Redis URL cannot be read: write redis://host:6379/0") from None

    async def send(self, message: Message) -> Outcome:
        self._client = self._client or self._connect()
        pool, errors = self._client.connection_pool, (self._redis.RedisError, OSError)
        try:
            async with asyncio.timeout(_SECONDS):
                connection = await pool.get_connection()
        except errors:
            return Retryable("no_connection")
        try:
            fields = (part for pair in self._entry(message).items() for part in pair)
            await connection.send_command("XADD", self.name, "*", *fields)
            entry_id = await connection.read_response()
        except self._redis.ResponseError as error:
            return Retryable(f"redis_refused: {type(error).__name__}")
        except errors:
            return Unknown("redis_exchange_failed")
        finally:
            await pool.release(connection)
        return Acknowledged(Data.of({"entry": entry_id.decode()}))

    async def aclose(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.aclose()

    def _connect(self) -> Any:
        """A client, which connects when it is first used. It never repeats a command."""
        return self._redis.Redis.from_url(
            self._url,
            protocol=2,
            socket_connect_timeout=5,
            socket_timeout=_SECONDS,
            max_connections=10_000,
            retry=None,
        )

    def _entry(self, message: Message) -> dict[bytes, bytes]:
        values = message.id, message.kind, message.data.text, message.traceparent or ""
        entry = {name: text.encode() for name, text in zip(_SIGNED_FIELDS, values, strict=True)}
        if self._key:
            entry[b"signature"] = self._signature(self._key, entry)
        return entry

    def _message(self, entry: Mapping[bytes, bytes], attempt: int) -> Message | Refused:
        if b"payload" not in entry or not entry.get(b"id"):
            return Refused("saga_stream_payload_missing")
        if self._key and b"signature" not in entry:
            return Refused("saga_stream_signature_missing")
        if self._key and not hmac.compare_digest(
            entry[b"signature"], self._signature(self._key, entry)
        ):
            return Refused("saga_stream_signature_invalid")
        if (data := data_in(entry[b"payload"])) is None:
            return Refused("saga_stream_payload_undecodable")
        name, kind, traceparent = (
            entry.get(field, b"").decode(errors="replace")
            for field in (b"id", b"kind", b"traceparent")
        )
        trace = sound_traceparent(traceparent)
        return Message(name, self.name, kind, data, attempt, traceparent=trace)

    def _signature(self, key: bytes, entry: Mapping[bytes, bytes]) -> bytes:
        parts = (self.name.encode(), *(entry.get(field, b"") for field in _SIGNED_FIELDS))
        framed = b"".join(len(part).to_bytes(8, "big") + part for part in parts)
        return hmac.digest(key, framed, "sha256").hex().encode()
