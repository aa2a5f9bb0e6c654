"""One member of a consumer group. Its methods block, and only one may run at a time."""

import math
import operator
import queue
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from duraspec.outbox import Refused
from duraspec.workers._broker import Received
from duraspec.workers._kafka._client import ID, KIND, SECONDS, TRACEPARENT, Settings
from duraspec.workers._kafka._partition import Checkpoint, Partition, Record

_FETCH_SECONDS = 0.25
_ANSWER_SECONDS = 0.01
_DAY_MS = 86_400_000
_HEADERS_OMITTED = "duraspec-headers-omitted"
_REBALANCING = (
    "REBALANCE_IN_PROGRESS",
    "ILLEGAL_GENERATION",
    "UNKNOWN_MEMBER_ID",
    "_ASSIGNMENT_LOST",
)


class KafkaError(Exception):
    """What the client reported, in words."""


class Delivery(NamedTuple):
    partition: Partition
    record: Record


class Member:
    def __init__(self, settings: Settings, topic: str, group: str, deadline: float) -> None:
        self.answers: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        """Changes to the partitions, which any thread may ask for."""
        self._settings = settings
        self._topic = topic
        self._group = group
        # While every handler is busy, nothing polls until one ends or passes its deadline.
        self._longest_gap_ms = min(300_000 + int(deadline * 1000), _DAY_MS)
        self._client: Any = None
        self._partitions: dict[int, Partition] = {}
        self._trouble: Any = None
        self._last_cause: Any = None

    def fetch(self, limit: int) -> list[Received]:
        """Commit before handing anything over, so that a crash is counted against what it hit."""
        until = time.monotonic() + _FETCH_SECONDS
        try:
            self._join()
            self._take_answers()
            self._read(0, limit)
            while (
                self._next_due() > (now := time.monotonic()) and now < until and not self._trouble
            ):
                self._wait(min(until, self._next_due()) - now, limit)
            if trouble := self._trouble:
                self._trouble = None
                raise self._settings.kafka.KafkaException(trouble)
        except self._settings.kafka.KafkaException as error:
            if error.args[0].fatal():
                self.close()
            raise KafkaError(self._settings.cause(error)) from None
        found: list[Received] = []
        while len(found) < limit and self._next_due() <= time.monotonic():
            found.append(self._start(min(self._partitions.values(), key=lambda it: it.next_due)))
        self._commit()
        return found

    def close(self) -> None:
        if self._client is not None:
            self._take_answers()
            self._commit()
            client, self._client, self._partitions = self._client, None, {}
            client.close()

    def _join(self) -> None:
        if self._client is None:
            own = {"error_cb": self._note, "max.poll.interval.ms": self._longest_gap_ms}
            self._client = self._settings.consumer(self._group, own)
            self._client.subscribe([self._topic], on_revoke=self._hand_on, on_lost=self._forget)

    def _next_due(self) -> float:
        return min((each.next_due for each in self._partitions.values()), default=math.inf)

    def _wait(self, seconds: float, limit: int) -> None:
        """Nothing can interrupt a poll, so while an answer may come it is that which is awaited."""
        if any(each.running for each in self._partitions.values()):
            self._take_answers(min(seconds, _ANSWER_SECONDS))
            seconds = 0
        self._read(seconds, limit)

    def _take_answers(self, seconds: float = 0) -> None:
        with suppress(queue.Empty):
            self.answers.get(timeout=max(seconds, 0))()
            while True:
                self.answers.get_nowait()()

    def _read(self, seconds: float, limit: int) -> None:
        """No faster than records are handed over, so that only those held up fill a partition."""
        for count in range(limit):
            if (message := self._client.poll(0 if count else max(seconds, 0))) is None:
                break
            if (error := message.error()) is None:
                self._partition(message.partition()).add(_readable(message), time.monotonic())
            elif error.name() == "_PARTITION_EOF":
                self._partition(message.partition()).end_at(message.offset())
            else:
                self._trouble = error
        for each in self._partitions.values():
            if (is_full := each.is_full) != each.is_paused:
                (self._client.pause if is_full else self._client.resume)([self._where(each.number)])
                each.is_paused = is_full

    def _partition(self, number: int) -> Partition:
        if number not in self._partitions:
            try:
                (found,) = self._client.committed([self._where(number)], timeout=SECONDS)
            except self._settings.kafka.KafkaException:
                # A record is in hand, and must not be lost.
                self._partitions[number] = Partition(number, Checkpoint(-1, ""))
            else:
                self._partitions[number] = Partition(number, checkpoint_in(found))
        return self._partitions[number]

    def _start(self, partition: Partition) -> Received:
        record, interrupted = partition.start()
        given = dict(record.message.headers() or ())
        name, kind, trace = (
            (given.get(it) or b"").decode(errors="replace") for it in (ID, KIND, TRACEPARENT)
        )
        return Received(
            name or f"{self._topic}:{partition.number}:{record.offset}",
            kind,
            record.message.value() or b"",
            trace,
            record.deliveries,
            record.failures,
            interrupted,
            Refused("message_headers_undecodable") if _HEADERS_OMITTED in given else None,
            handle=Delivery(partition, record),
        )

    def _commit(self) -> None:
        """A commit that fails is repeated at the next fetch. At worst, records come again."""
        now = {each: each.checkpoint() for each in self._partitions.values()}
        changed = {each: it for each, it in now.items() if it != each.committed}
        if not changed:
            return
        offsets = [self._where(each.number, *it) for each, it in changed.items()]
        try:
            answers = self._client.commit(offsets=offsets, asynchronous=False)
            error = next((each.error for each in answers if each.error), None)
        except self._settings.kafka.KafkaException as failure:
            error = failure.args[0]
        if error is None:
            for each, checkpoint in changed.items():
                each.committed = checkpoint
        elif error.name() not in _REBALANCING:
            self._trouble = error

    def _hand_on(self, _client: Any, revoked: Sequence[Any]) -> None:
        """Give the handlers a while to finish, or the next owner would run beside them."""
        leaving = [it for each in revoked if (it := self._partitions.get(each.partition))]
        until = time.monotonic() + SECONDS
        while any(each.running for each in leaving) and time.monotonic() < until:
            self._take_answers(until - time.monotonic())
        for record in (record for each in leaving for record in each.running):
            record.is_unanswered = False  # It is not to blame.
        self._commit()
        self._forget(_client, revoked)

    def _forget(self, client: Any, lost: Sequence[Any]) -> None:
        """A late answer then changes a partition that is never committed."""
        for each in lost:
            if (partition := self._partitions.pop(each.partition, None)) and partition.is_paused:
                client.resume([each])

    def _note(self, error: Any) -> None:
        """The client mends a broken connection by itself, so only the loss of all is reported."""
        if error.name() == "_ALL_BROKERS_DOWN" or error.fatal():
            self._trouble = error if error.fatal() else self._last_cause or error
        else:
            self._last_cause = error

    def _where(self, *place: Any) -> Any:
        return self._settings.kafka.TopicPartition(self._topic, *place)


def _readable(message: Any) -> Any:
    """If a header's name is no UTF-8, the client raises once, and then gives a corrupt list."""
    try:
        # It sets the error and still returns. An optimised direct call would not look for that.
        operator.call(message.headers)
    except (SystemError, UnicodeDecodeError):
        message.set_headers([(_HEADERS_OMITTED, b"undecodable")])
    return message


def checkpoint_in(committed: Any) -> Checkpoint:
    return Checkpoint(committed.offset, committed.metadata or "")
