"""Spreads out the sends to destinations that have not answered lately.

Opening a connection costs the event loop milliseconds, and so does giving it up. If a hundred
hanging endpoints each got all their sends at once, everybody else would wait for seconds.
"""

import math
from collections.abc import Iterable

from duraspec.workers._routes import Destination, fair_shares

_SENDS_A_SECOND = 100
_BURST = 50
_LEAST_GRANT = 10  # Each grant costs a claim.


class SlowStart:
    """A silent destination may always have one send. Further ones come from one token bucket."""

    def __init__(self) -> None:
        self._empty_at = -math.inf
        self.more_at = math.inf
        """When sends that were held back may start."""

    def limit(self, rooms: dict[Destination, int], now: float) -> dict[str, int]:
        """How much of its room each destination may use now, by name."""
        silent = {each: room for each, room in rooms.items() if each.is_silent(now)}
        wanted = {each.name: room - each.is_idle for each, room in silent.items()}
        wanted = {name: count for name, count in wanted.items() if count}
        tokens = int(min(_BURST, (now - self._empty_at) * _SENDS_A_SECOND))
        granted = fair_shares(wanted, tokens) if tokens >= _LEAST_GRANT else {}
        self.more_at = math.inf if granted == wanted else now + _LEAST_GRANT / _SENDS_A_SECOND
        allowed = {
            each.name: each.is_idle + granted.get(each.name, 0) if each in silent else room
            for each, room in rooms.items()
        }
        return {name: room for name, room in allowed.items() if room}

    def spend(self, sends: Iterable[Destination], now: float) -> None:
        """Note the destination of each send that is about to start."""
        silent = [each for each in sends if each.is_silent(now)]
        extra = len(silent) - sum(each.sending == 0 for each in set(silent))
        full_since = now - _BURST / _SENDS_A_SECOND
        self._empty_at = max(self._empty_at, full_since) + extra / _SENDS_A_SECOND
