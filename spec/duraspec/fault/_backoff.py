"""How long to wait before a retry: exact nanoseconds, without jitter."""

from typing import ClassVar, TypeAlias

from duraspec.core import Rejected, frozen
from duraspec.fault._reasons import Reason
from duraspec.fault._scalars import MAX_DELAY_NS, MAX_RETRIES, Nanoseconds, Unsigned

# 2^47 ns is more than a day, so a delay that grows at all has met its cap by then.
_MOST_MULTIPLICATIONS = 47


@frozen
class NoBackoff:
    kind: ClassVar[str] = "none"


@frozen
class Fixed:
    kind: ClassVar[str] = "fixed"
    delay_ns: Nanoseconds


@frozen
class Exponential:
    kind: ClassVar[str] = "exponential"
    initial_ns: Nanoseconds
    multiplier: Unsigned
    maximum_ns: Nanoseconds


Backoff: TypeAlias = NoBackoff | Fixed | Exponential


def validate_backoff(backoff: Backoff) -> bool | Rejected[Reason]:
    match backoff:
        case Fixed(delay) if delay > MAX_DELAY_NS:
            return Rejected(Reason.BACKOFF_DELAY_TOO_LONG)
        case Exponential(initial, multiplier, maximum):
            if initial > MAX_DELAY_NS or maximum > MAX_DELAY_NS:
                return Rejected(Reason.BACKOFF_DELAY_TOO_LONG)
            if multiplier < 1:
                return Rejected(Reason.ZERO_BACKOFF_MULTIPLIER)
            if maximum < initial:
                return Rejected(Reason.BACKOFF_MAXIMUM_BELOW_INITIAL)
    return True


def backoff_delay(backoff: Backoff, ordinal: Unsigned) -> Nanoseconds | Rejected[Reason]:
    """The wait before retry number `ordinal`. The first call has ordinal 0, and does not wait."""
    if isinstance(refusal := validate_backoff(backoff), Rejected):
        return refusal
    if not 0 <= ordinal <= MAX_RETRIES:
        return Rejected(Reason.RETRY_ORDINAL_OUT_OF_RANGE)
    return delay_before(backoff, ordinal)


def delay_before(backoff: Backoff, ordinal: int) -> int:
    """`backoff_delay` for arguments that are known to be valid."""
    if ordinal == 0 or isinstance(backoff, NoBackoff):
        return 0
    if isinstance(backoff, Fixed):
        return backoff.delay_ns
    delay = backoff.initial_ns
    for done in range(_MOST_MULTIPLICATIONS):
        if done == ordinal - 1:
            break
        # One product can need 79 bits. With fixed-width integers, divide the cap instead.
        delay *= backoff.multiplier
        if delay >= backoff.maximum_ns:
            return backoff.maximum_ns
    return delay
