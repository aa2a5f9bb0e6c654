"""What a consumer knows of one partition: which records are unfinished, and which may run next.

Records of one key run one after another, and those of other keys pass them. So the committed offset
is that of the oldest unfinished record, and the commit's metadata tells the next owner the rest:

    duraspec 9 0:3:2 4:1:0!

Counted from the committed offset, the records before 9 are finished, except those that are listed
with their deliveries and failures. A `!` marks one that is with a handler. If another owner reads
that mark, the delivery was interrupted.
"""

import heapq
import math
import re
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any, NamedTuple

_METADATA = re.compile(r"duraspec (\d{1,18})((?: \d{1,18}:\d{1,18}:\d{1,18}!?)*)", re.ASCII)
_METADATA_BYTES = 4_000  # A broker's `offset.metadata.max.bytes` is 4,096 by default.
_MOST_RECORDS = 1_000
_MOST_BYTES = 32 * 2**20


@dataclass(eq=False)
class Record:
    offset: int
    deliveries: int = 0
    failures: int = 0
    is_unanswered: bool = False
    """Whether its latest delivery, here or at an earlier owner, has had no answer."""
    message: Any = None
    """The client's, or `None` until it has been read."""


class Checkpoint(NamedTuple):
    offset: int
    metadata: str


class Partition:
    def __init__(self, number: int, committed: Checkpoint) -> None:
        self.number = number
        self.committed = committed
        self.running: set[Record] = set()
        self.is_paused = False
        self._known_before, records = _remembered(committed)
        self._unread = deque(records)
        self._unfinished: dict[int, Record] = {}
        self._by_key: dict[bytes | None, deque[Record]] = defaultdict(deque)
        self._due: list[tuple[float, int]] = []
        """The first record of each key, unless it is running: when it may run, and its offset."""
        self._read_before = committed.offset
        self._started_before = self._known_before
        self._bytes = 0

    @property
    def next_due(self) -> float:
        return self._due[0][0] if self._due else math.inf

    @property
    def is_full(self) -> bool:
        """Reading resumes at half the limits, since a pause throws away what was fetched ahead."""
        share = 0.5 if self.is_paused else 1
        return len(self._unfinished) >= share * _MOST_RECORDS or self._bytes >= share * _MOST_BYTES

    def add(self, message: Any, now: float) -> None:
        offset = message.offset()
        self._pass_to(offset)
        self._read_before = offset + 1
        if self._unread and self._unread[0].offset == offset:
            record = self._unread.popleft()
        elif offset < self._known_before or offset in self._unfinished:
            return
        else:
            record = Record(offset)
        record.message, self._unfinished[offset] = message, record
        self._bytes += len(message)
        (queue := self._by_key[message.key()]).append(record)
        if len(queue) == 1:
            heapq.heappush(self._due, (now, offset))

    def end_at(self, offset: int) -> None:
        """Note the log's end. A transaction's marker takes an offset, and is never read."""
        self._pass_to(offset)
        self._known_before = min(self._known_before, offset)
        if offset < self._started_before:
            self._started_before = offset
            self._unread.clear()

    def _pass_to(self, offset: int) -> None:
        if offset < self._read_before:  # The log was cut short, and its offsets are used again.
            self._known_before = self._started_before = offset
            self._unread.clear()
        while self._unread and self._unread[0].offset < offset:  # These have been deleted.
            self._unread.popleft()
        self._read_before = offset

    def start(self) -> tuple[Record, bool]:
        """Take the record that is due first. Says whether its last delivery was interrupted."""
        record = self._unfinished[heapq.heappop(self._due)[1]]
        interrupted, record.is_unanswered = record.is_unanswered, True
        record.deliveries += 1
        record.failures += interrupted
        self.running.add(record)
        self._started_before = max(self._started_before, record.offset + 1)
        return record, interrupted

    def finish(self, record: Record, now: float) -> None:
        self.running.remove(record)
        del self._unfinished[record.offset]
        self._bytes -= len(record.message)
        (queue := self._by_key[record.message.key()]).popleft()
        if queue:
            heapq.heappush(self._due, (now, queue[0].offset))
        else:
            del self._by_key[record.message.key()]

    def give_back(self, record: Record, due: float, failed: bool) -> None:
        self.running.remove(record)
        record.is_unanswered = False
        record.failures += failed
        heapq.heappush(self._due, (due, record.offset))

    def checkpoint(self) -> Checkpoint:
        """What does not fit into the metadata is read again by the next owner."""
        records = sorted((*self._unfinished.values(), *self._unread), key=lambda it: it.offset)
        first = records[0].offset if records else max(self._read_before, self._started_before)
        before, listed = max(self._started_before, first), ""
        for each in records:
            if each.offset >= before or len(listed) > _METADATA_BYTES:
                before = min(before, each.offset)
                break
            mark = "!" * each.is_unanswered
            listed += f" {each.offset - first}:{each.deliveries}:{each.failures}{mark}"
        return Checkpoint(first, f"duraspec {before - first}{listed}" if listed else "")


def unfinished_in(committed: Checkpoint, low: int, high: int) -> int:
    """How many of the records from `low` up to `high` a group has yet to finish."""
    before, records = _remembered(committed)
    if committed.offset > high:
        return high - low
    return max(high - max(before, low), 0) + sum(low <= each.offset < high for each in records)


def _remembered(committed: Checkpoint) -> tuple[int, list[Record]]:
    """Another program's metadata says nothing, and everything from its offset on is unfinished."""
    found = _METADATA.fullmatch(committed.metadata)
    if not found:
        return committed.offset, []
    records = []
    for entry in found[2].split():
        distance, deliveries, failures = map(int, entry.rstrip("!").split(":"))
        records.append(Record(committed.offset + distance, deliveries, failures, "!" in entry))
    return committed.offset + int(found[1]), records
