"""The circuit breaker: while a destination is down, its messages wait unclaimed."""

import random
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta

from duraspec.workers import _options
from duraspec.workers._transport import log


@dataclass(frozen=True)
class Breaker:
    """Opens when `failures` different messages fail in a row. Any other outcome closes it.

    While it is open one message goes out after each pause, and the pause doubles.
    """

    _: KW_ONLY
    failures: int = 5
    first_pause: timedelta = timedelta(seconds=1)
    longest_pause: timedelta = timedelta(seconds=30)

    def __post_init__(self) -> None:
        _options.count(self.failures, "failures", 10_000)
        _options.seconds(self.first_pause, "first_pause")
        _options.seconds(self.longest_pause, "longest_pause")


DEFAULT_BREAKER = Breaker()


class Circuit:
    """The breaker of one destination, in one process."""

    def __init__(self, breaker: Breaker | None, destination: str) -> None:
        self._breaker = breaker
        self._destination = destination
        self._failed: set[str] = set()
        self._pause = 0.0
        self.probe_at: float | None = None
        """When the next message may go. `None` while the circuit is closed."""

    @property
    def is_clean(self) -> bool:
        return not self._failed

    def allows(self, wanted: int, now: float) -> int:
        if self.probe_at is None:
            return wanted
        return min(wanted, 1) if now >= self.probe_at else 0

    def sending(self, now: float) -> None:
        if self._breaker and self.probe_at is not None:
            self._wait(min(2 * self._pause, self._breaker.longest_pause.total_seconds()), now)

    def record(self, message_id: str, is_outage: bool, now: float) -> None:
        if not is_outage:
            if self.probe_at is not None:
                log.warning("%r answers again", self._destination)
            self._failed.clear()
            self.probe_at = None
        elif self._breaker and self.probe_at is None:
            self._failed.add(message_id)
            if len(self._failed) >= self._breaker.failures:
                log.warning("%r seems to be down: holding its messages", self._destination)
                self._wait(self._breaker.first_pause.total_seconds(), now)

    def _wait(self, pause: float, now: float) -> None:
        self._pause = pause
        self.probe_at = now + pause * random.uniform(0.75, 1)
