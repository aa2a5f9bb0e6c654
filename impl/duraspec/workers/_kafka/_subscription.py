"""Reads a topic as one of a consumer group, without blocking the event loop."""

import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from duraspec.outbox import Acknowledged
from duraspec.workers._broker import Received, Subscription
from duraspec.workers._kafka._client import SECONDS, TOO_LARGE, Producer, Settings
from duraspec.workers._kafka._member import KafkaError, Member, checkpoint_in
from duraspec.workers._kafka._partition import unfinished_in
from duraspec.workers._threads import in_thread

Result = TypeVar("Result")


class TopicSubscription(Subscription):
    """An answer is only noted here. The next fetch commits it, or else the closing does."""

    def __init__(self, settings: Settings, topic: str, group: str, deadline: float) -> None:
        self._settings = settings
        self._topic = topic
        self._group = group
        self._member = Member(settings, topic, group, deadline)
        self._dead_letters = Producer(settings, f"{topic}.DLT")
        self._observer: Any = None
        """A client that never joins the group, so that its questions delay no fetch."""
        # A call that is cancelled runs on, on its thread.
        self._member_lock, self._observer_lock = threading.Lock(), threading.Lock()

    async def fetch(self, limit: int) -> list[Received]:
        return await _alone(self._member_lock, partial(self._member.fetch, limit))

    async def acknowledge(self, received: Received) -> None:
        partition, record = received.handle
        self._member.answers.put(partial(partition.finish, record, time.monotonic()))

    async def give_back(self, received: Received, delay: float, *, failed: bool) -> None:
        partition, record = received.handle
        due = time.monotonic() + delay
        self._member.answers.put(partial(partition.give_back, record, due, failed))

    async def dead_letter(self, received: Received, reason: str) -> None:
        message = received.handle.record.message
        headers = [
            *(message.headers() or ()),
            ("X-Nasa-DLT-Origin-Topic", self._topic),
            ("X-Nasa-DLT-Origin-Partition", str(message.partition())),
            ("X-Nasa-DLT-Origin-Offset", str(message.offset())),
            ("X-Nasa-DLT-Reason", reason),
            ("X-Nasa-DLT-Delivery-Attempts", str(received.attempt)),
            ("X-Nasa-Dlt-Origin-Group", self._group),
        ]
        outcome = await self._dead_letters.write(message.key(), message.value(), headers)
        if outcome is TOO_LARGE:  # Its origin still says where the value is.
            marked = [*headers, ("duraspec-value-omitted", "too_large")]
            outcome = await self._dead_letters.write(message.key(), None, marked)
        if not isinstance(outcome, Acknowledged):
            raise KafkaError(f"{self._topic}.DLT: {outcome.message}")
        await self.acknowledge(received)

    async def backlog(self) -> int:
        return await _alone(self._observer_lock, self._count_unfinished)

    async def aclose(self) -> None:
        self._dead_letters.close()
        await _alone(self._member_lock, self._member.close)
        await _alone(self._observer_lock, self._close_observer)

    def _count_unfinished(self) -> int:
        if self._observer is None:
            self._observer = self._settings.consumer(self._group, {"log_level": 0})
        client, topic = self._observer, self._topic
        client.poll(0)  # Or its events would pile up.
        found = client.list_topics(topic, timeout=SECONDS).topics[topic]
        if found.error:
            raise KafkaError(self._settings.cause(found.error))
        places = [self._settings.kafka.TopicPartition(topic, each) for each in found.partitions]
        return sum(
            unfinished_in(checkpoint_in(each), *client.get_watermark_offsets(each, SECONDS))
            for each in client.committed(places, timeout=SECONDS)
        )

    def _close_observer(self) -> None:
        if self._observer is not None:
            self._observer.close()


async def _alone(lock: threading.Lock, call: Callable[[], Result]) -> Result:
    def locked() -> Result:
        with lock:
            return call()

    return await in_thread(locked)
