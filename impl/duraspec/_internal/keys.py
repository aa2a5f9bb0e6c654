"""The secret keys that sign HTTP requests and the entries of streams."""

from collections.abc import Hashable

from duraspec._internal.rotation import Listed, now
from duraspec.core import DuraspecError, is_digest
from duraspec.credentials import result_contract

KEY_FORMAT = "key should be 32 bytes, as 64 lower-case hexadecimal digits"


class Keys(Listed[str]):
    """Signing keys that can be replaced while the process runs.

    Each is 64 hexadecimal digits. The first one signs, and all are accepted. One that leaves the
    list is still accepted for the `overlap`.
    """

    _noun = "keys"
    _readers: dict[Hashable, int] | None = None
    """For each stream and group, a time before which every entry has been acknowledged."""

    @property
    def result_contract(self) -> str:
        """The digest that stands for the signing key, without revealing it."""
        return next(iter(self._accepted()))

    @property
    def accepted_contracts(self) -> frozenset[str]:
        """The result contracts of all the keys that are accepted now."""
        return frozenset(self._accepted())

    def _signing(self) -> str:
        return next(iter(self._accepted().values()))

    def _read(self, text: str, where: str) -> tuple[str, str]:
        key = text.lower()
        if not isinstance(contract := result_contract(key), str):
            found = f"has {len(key)} characters" if len(key) != 64 else "has other characters"
            raise DuraspecError(
                f"{where} {found}: a key is 64 hexadecimal digits and nothing else, "
                "as `openssl rand -hex 32` prints them"
            )
        return contract, key

    # Streams

    def _keep_for_streams(self) -> None:
        """Forget no key before the consumers have started."""
        with self._lock:
            self._readers = self._readers or {}

    def _held(self) -> dict[str, str]:
        """By result contract, with the expired keys that a pending entry may need."""
        with self._lock:
            self._refresh()
            return dict(self._values)

    def _keep_for(self, reader: Hashable) -> None:
        """Forget no key until this reader says how far it has come."""
        with self._lock:
            self._readers = {reader: 0} | (self._readers or {})

    def _has_read(self, reader: Hashable, up_to: int) -> None:
        with self._lock:
            self._readers = (self._readers or {}) | {reader: up_to}
            self._forget()

    def _keeps_expired(self) -> bool:
        self._refresh()
        return any(each.expires_at <= now() for each in self._ring.earlier)

    def _oldest_pending(self) -> int | None:
        return None if self._readers is None else min(self._readers.values(), default=0)


def as_keys(key: str | Keys) -> Keys:
    if not (isinstance(key, Keys) or is_digest(key)):
        raise DuraspecError(KEY_FORMAT)
    return key if isinstance(key, Keys) else Keys(key)
