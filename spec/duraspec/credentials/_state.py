"""A keyring, its commands and its refusals.

A keyring holds no secret. It knows each key by a digest: the result contract of a signing key, or
the fingerprint of a certificate. Times are milliseconds on a clock that never goes back.
"""

from enum import StrEnum
from typing import ClassVar, TypeAlias

from duraspec.core import Malformed, frozen

MOST_LISTED = 256
MOST_EARLIER = 8
LONGEST_OVERLAP_MS = 3_600_000


@frozen
class Earlier:
    """A key that is no longer listed."""

    key: str
    expires_at: int
    """The first instant at which it is not accepted."""


@frozen
class Keyring:
    """The keys that one process accepts from one producer."""

    generation: int
    """The number of publications so far."""
    listed: tuple[str, ...]
    """They do not expire, and the first one signs."""
    earlier: tuple[Earlier, ...]
    """By key. An expired one stays until it is forgotten, for a stream's sake."""


@frozen
class Grant:
    """The right to commit a message, frozen when the message was verified."""

    type: ClassVar[str] = "grant"
    generation: int
    expires_at: int


@frozen
class Publish:
    """Replace the list of keys. Each that leaves the list is accepted for the overlap."""

    type: ClassVar[str] = "publish"
    now: int
    keys: tuple[str, ...]
    overlap_ms: int


@frozen
class Verify:
    """Take a message that this key vouches for."""

    type: ClassVar[str] = "verify"
    now: int
    key: str
    written_at: int | None = None
    """For an entry of a stream: when the broker took it."""


@frozen
class Confirm:
    """Ask, just before a commit, whether a grant still holds."""

    type: ClassVar[str] = "confirm"
    now: int
    grant: Grant


@frozen
class Forget:
    """Drop the expired keys that no entry of a stream can still need."""

    type: ClassVar[str] = "forget"
    now: int
    oldest_pending: int | None = None
    """When the oldest entry was written that is unread or unacknowledged, if there is one."""


Command: TypeAlias = Publish | Verify | Confirm | Forget | Malformed
"""Any command of a keyring."""


class Reason(StrEnum):
    """Why a keyring refused a command."""

    INVALID_INPUT = "invalid_input"
    NOT_PUBLISHED = "not_published"
    """There is no keyring yet."""
    TIME_OVERFLOW = "time_overflow"
    UNCHANGED = "unchanged"
    """These keys are listed already, in this order."""
    TOO_MANY_KEYS = "too_many_keys"
    """Over eight earlier keys would be unexpired. No overlap is cut short to make room."""
    KEY_UNKNOWN = "key_unknown"
    """The key was never listed, or has been forgotten."""
    KEY_EXPIRED = "key_expired"
    """The key's overlap had ended when the message arrived, or when the entry was written."""
    AUTHORITY_UNAVAILABLE = "authority_unavailable"
    """The grant is void: roll back, and verify the message again."""
    NOTHING_TO_FORGET = "nothing_to_forget"
    """Every earlier key is unexpired, or may have signed an entry that is pending."""
