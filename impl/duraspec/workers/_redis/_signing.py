"""The signatures of a stream's entries, under keys that may rotate."""

import hmac
from collections.abc import Callable, Mapping

from duraspec._internal.clock import current_clock
from duraspec._internal.keys import Keys, as_keys
from duraspec._internal.logs import once_a_minute
from duraspec.credentials import key_id
from duraspec.outbox import Refused, Retryable
from duraspec.saga import Authority
from duraspec.workers._runtime import log

SIGNED_FIELDS = (b"id", b"kind", b"payload", b"traceparent")

_NOT_ACCEPTED = "saga_stream_key_not_accepted"
_WAIT_FOR_A_KEY_MS = 86_400_000


class Signing:
    """Signs the entries of one stream, and checks them."""

    def __init__(self, stream: str, key: str | Keys) -> None:
        self.keys = as_keys(key)
        self.keys._keep_for_streams()
        self._stream = stream
        self._may_rotate = self.keys is key
        self._made_at = current_clock().now()

    def fields_for(self, entry: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        """The key's id is not signed, so that a consumer which knows of none can check the rest."""
        key = self.keys._signing()
        return {b"signature": self._signature(key, entry), b"key_id": str(key_id(key)).encode()}

    def check(
        self, entry_id: bytes, entry: Mapping[bytes, bytes]
    ) -> Callable[[], Authority] | Refused | Retryable:
        """The grant for an entry whose key was accepted when it was written, or what to do."""
        if b"signature" not in entry:
            return Refused("saga_stream_signature_missing")
        named = entry.get(b"key_id", b"").decode(errors="replace") if self._may_rotate else ""
        candidates = {
            name: key for name, key in self.keys._held().items() if name.startswith(named)
        }
        age = age_ms(entry_id)
        for name, key in candidates.items():
            if hmac.compare_digest(entry[b"signature"], self._signature(key, entry)):
                return self.keys._grant(name, age) or self._wait_for(str(key_id(key)), age)
        return (
            Refused("saga_stream_signature_invalid") if candidates else self._wait_for(named, age)
        )

    def _wait_for(self, named: str, age: int) -> Refused | Retryable:
        """A producer hears nothing of a refusal, so its entries wait for the key to be listed."""
        now = current_clock().now()
        if min(age, now - self._made_at) > _WAIT_FOR_A_KEY_MS:
            return Refused(_NOT_ACCEPTED)
        text = "entries of %r wait for the key with the id %r, which is unknown here or had expired"
        once_a_minute(log.warning, text, self._stream, named[:32])
        return Retryable(_NOT_ACCEPTED)

    def _signature(self, key: str, entry: Mapping[bytes, bytes]) -> bytes:
        parts = (self._stream.encode(), *(entry.get(field, b"") for field in SIGNED_FIELDS))
        framed = b"".join(len(part).to_bytes(8, "big") + part for part in parts)
        return hmac.digest(bytes.fromhex(key), framed, "sha256").hex().encode()


def age_ms(entry_id: bytes) -> int:
    """An id begins with the time at which Redis took the entry."""
    return max(0, current_clock().now() - int(entry_id.partition(b"-")[0]))
