"""What a sequence is made of.

Moves name jobs and workers by number. One whose job or worker is missing is passed over, so that
any part of a sequence is a sequence too.
"""

from enum import StrEnum
from typing import ClassVar, TypeAlias

from duraspec.core import frozen

RACERS = 4


class Outcome(StrEnum):
    SUCCESS = "success"
    RETRY = "retry"
    FAIL = "fail"


@frozen
class Enqueue:
    type: ClassVar[str] = "enqueue"
    job: int
    payload: str | None = None
    """An awkward one. By default it is plain."""
    key: str | None = None
    commit: bool | None = None
    """If given, how the caller's transaction ends."""


@frozen
class Claim:
    type: ClassVar[str] = "claim"
    worker: int


@frozen
class Race:
    """Several claims at once, whose workers are numbered from this one on."""

    type: ClassVar[str] = "race"
    worker: int


@frozen
class Lapse:
    type: ClassVar[str] = "lapse"


@frozen
class Linger:
    type: ClassVar[str] = "linger"


@frozen
class Settle:
    type: ClassVar[str] = "settle"
    worker: int
    outcome: Outcome
    error: str | None = None
    """An awkward text. By default it is plain."""


@frozen
class Heartbeat:
    type: ClassVar[str] = "heartbeat"
    worker: int


@frozen
class Cancel:
    type: ClassVar[str] = "cancel"
    job: int


Move: TypeAlias = Enqueue | Claim | Race | Lapse | Linger | Settle | Heartbeat | Cancel
