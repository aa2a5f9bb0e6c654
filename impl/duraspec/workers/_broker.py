"""What a broker provides, so that `Worker.consume` can read it. It holds no rule of retrying."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from duraspec.outbox import Refused, Retryable
from duraspec.saga import Authority
from duraspec.workers._transport import Transport


@dataclass(frozen=True, eq=False)
class Received:
    """One delivery of a message, as a broker brought it. Nothing in it need be valid."""

    id: str
    kind: str
    body: bytes = field(repr=False)
    """The payload, which should be JSON in UTF-8."""
    traceparent: str | None = None
    attempt: int = 1
    """The number of this delivery."""
    failures: int = 0
    """The earlier deliveries that were given back as failed, or were interrupted."""
    interrupted: bool = False
    """Whether the last delivery ended without an answer, as it does when its consumer dies."""
    verdict: Refused | Retryable | None = None
    """Keeps it from the receiver: `Refused` makes it a dead letter, and `Retryable` defers it."""
    handle: Any = field(default=None, repr=False)
    """Whatever the subscription needs to settle it."""
    authority: Callable[[], Authority] | None = field(default=None, repr=False, kw_only=True)
    """The grant that was frozen when its key was checked. A result commits only while it holds."""


class Subscription(ABC):
    """One consumer's connection to a broker, on one event loop.

    Each delivery is settled at most once, by `acknowledge`, `give_back` or `dead_letter`, and these
    may overlap each other and a `fetch`. One that is not settled must come again. Any method may
    raise: the error is logged, and `fetch` is called again after a pause, so it should reconnect.
    """

    _undecodable: str | None = None
    """The broker's own code for a body that is no JSON."""

    @abstractmethod
    async def fetch(self, limit: int) -> Sequence[Received]:
        """Take at most `limit` deliveries. Wait for the first, but for well under a second."""

    @abstractmethod
    async def acknowledge(self, received: Received) -> None:
        """Forget a message, whose handling has committed."""

    @abstractmethod
    async def give_back(self, received: Received, delay: float, *, failed: bool) -> None:
        """Have a message come again in `delay` seconds, with one failure more if it `failed`."""

    @abstractmethod
    async def dead_letter(self, received: Received, reason: str) -> None:
        """Store a message where an operator finds it. Forget it only once that is confirmed."""

    async def backlog(self) -> int | None:
        """How many messages the group has yet to finish, or `None` if the broker cannot say."""
        return None

    async def trim(self) -> None:  # noqa: B027
        """Delete what every group has finished, where the broker does not do so by itself."""

    async def aclose(self) -> None:  # noqa: B027
        """Leave the group, and let go of connections."""


class Broker(Transport):
    """A stream, topic or queue: a transport for sending to it, which a worker can also consume."""

    name: str
    """The `destination` of the messages that come from it, and their `source` in metrics."""

    @abstractmethod
    def subscribe(self, group: str, *, concurrency: int, deadline: float) -> Subscription:
        """Make one consumer of a group, which connects at its first `fetch`.

        It holds at most `concurrency` deliveries, and a handler has `deadline` seconds for each.
        """
