"""Reads a stream as one of a consumer group.

An entry stays pending until it is acknowledged, and whichever consumer finds it idle for the length
of the deadline takes it over. To give one back is to make it look idle for almost that long.

Redis counts an entry's deliveries, but has no place for its failures. So their number ends the name
of the entry's owner: `waiting/3` if it was given back, or `<consumer>/3` while it is handled.
"""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

from duraspec._internal import rotation
from duraspec._internal.clock import current_clock
from duraspec._internal.errors import summary
from duraspec.workers._broker import Received, Subscription
from duraspec.workers._consumer import is_suspect
from duraspec.workers._redis._signing import age_ms

if TYPE_CHECKING:
    from duraspec.workers._redis._stream import RedisStream

# A script runs alone, and stops at an error: no acknowledgement without the letter, and one letter.
_DEAD_LETTER = """
if #redis.call('XPENDING', KEYS[1], ARGV[1], ARGV[2], ARGV[2], 1) == 0 then return 0 end
redis.call('XADD', KEYS[2], '*', 'group', ARGV[1], 'entry', ARGV[2], unpack(ARGV, 3))
return redis.call('XACK', KEYS[1], ARGV[1], ARGV[2])
"""
# Not if another consumer has taken the entry over.
_GIVE_BACK = """
if #redis.call('XPENDING', KEYS[1], ARGV[1], ARGV[2], ARGV[2], 1, ARGV[3]) == 0 then return 0 end
return redis.call('XCLAIM', KEYS[1], ARGV[1], ARGV[4], 0, ARGV[2], 'IDLE', ARGV[5], 'JUSTID')
"""
_KEPT_IN_A_DEAD_LETTER = (b"id", b"kind", b"payload", b"traceparent", b"signature", b"key_id")
_WAITING = "waiting"
_MOST_FAILURES = 1_001
_BLOCK_MS = 250
_MOST_COUNTED = 1_000
_RELEASE_SECONDS = 1


class Entry(NamedTuple):
    id: bytes
    fields: Mapping[bytes, bytes]
    owner: str


class _Pending(NamedTuple):
    id: bytes
    deliveries: int
    failures: int
    interrupted: bool


class StreamSubscription(Subscription):
    _undecodable = "saga_stream_payload_undecodable"

    def __init__(self, stream: "RedisStream", group: str, deadline: float) -> None:
        self._stream = stream
        self._client = stream._connect()
        self._where = stream.name, group
        self._idle_ms = int(deadline * 1000)
        self._name = current_clock().new_token()[:16]
        self._own_names = {self._name}
        self._held: set[bytes] = set()
        self._suspect: bytes | None = None
        self._has_joined = False
        self._reclaim_from, self._reclaim_at = b"-", 0.0
        self._keys, self._release_at = stream._signing and stream._signing.keys, 0.0
        if self._keys:
            self._keys._keep_for(self._where)

    async def fetch(self, limit: int) -> list[Received]:
        with self._without_arguments():
            await self._join()
            await self._release_keys()
            is_time = asyncio.get_running_loop().time() >= self._reclaim_at
            found = await (self._reclaim(limit) if is_time else self._read(limit))
        self._held.update(each.handle.id for each in found)
        return found

    async def acknowledge(self, received: Received) -> None:
        with self._settling(received) as entry:
            await self._client.xack(*self._where, entry.id)

    async def give_back(self, received: Received, delay: float, *, failed: bool) -> None:
        owner = _owner(_WAITING, received.failures + failed)
        idle_ms = max(self._idle_ms - int(delay * 1000), 0)
        with self._settling(received) as entry:
            terms = entry.id, entry.owner, owner, idle_ms
            await self._client.eval(_GIVE_BACK, 1, *self._where, *terms)

    async def dead_letter(self, received: Received, reason: str) -> None:
        stream, group = self._where
        with self._settling(received) as entry:
            kept = (
                it for name in _KEPT_IN_A_DEAD_LETTER for it in (name, entry.fields.get(name, b""))
            )
            keys = stream, f"{stream}:dead"
            await self._client.eval(
                _DEAD_LETTER, 2, *keys, group, entry.id, "reason", reason, *kept
            )

    async def backlog(self) -> int:
        stream, group = self._where
        groups = await self._client.xinfo_groups(stream)
        ours = next((each for each in groups if each["name"] == group.encode()), None)
        if ours is None:
            return int(await self._client.xlen(stream))
        # Redis 6 has no lag, and Redis 7 loses track of it when entries are deleted.
        after, lag = b"(" + ours["last-delivered-id"], ours.get("lag")
        unread = await self._client.xrange(stream, min=after, count=1 if lag else _MOST_COUNTED)
        return int(ours["pending"] + (lag if lag and unread else len(unread)))

    async def trim(self) -> None:
        """Up to the oldest entry that some group has not acknowledged."""
        stream, needed = self._where[0], []
        with self._without_arguments():
            await self._join()
            # In this order: what is delivered after the first reading lies beyond it.
            for group in await self._client.xinfo_groups(stream):
                oldest = (await self._client.xpending(stream, group["name"]))["min"]
                needed += [group["last-delivered-id"], *([oldest] if oldest else [])]
            if needed:
                first = min(needed, key=lambda name: tuple(map(int, name.split(b"-"))))
                await self._client.xtrim(stream, minid=first, approximate=False)

    async def aclose(self) -> None:
        """Deleting a consumer would forget its pending entries, so one that has any stays."""
        try:
            for name in self._own_names if self._has_joined else ():
                if not await self._client.xpending_range(*self._where, "-", "+", 1, name):
                    await self._client.xgroup_delconsumer(*self._where, name)
        finally:
            await self._client.aclose()

    async def _join(self) -> None:
        if not self._has_joined:
            try:
                await self._client.xgroup_create(*self._where, id="0", mkstream=True)
            except self._stream._redis.ResponseError as error:
                if "BUSYGROUP" not in str(error):
                    raise
            self._has_joined = True

    async def _release_keys(self) -> None:
        """Let the expired keys go that signed nothing which this group has yet to finish."""
        now = asyncio.get_running_loop().time()
        if not (self._keys and now >= self._release_at and self._keys._keeps_expired()):
            return
        self._release_at, (stream, group) = now + _RELEASE_SECONDS, self._where
        # In this order, so that an entry which is delivered meanwhile is seen by one or the other.
        for each in await self._client.xinfo_groups(stream):
            if each["name"] == group.encode():
                asked_at, after = rotation.now(), b"(" + each["last-delivered-id"]
                unread = await self._client.xrange(stream, min=after, count=1)
                pending = (await self._client.xpending(stream, group))["min"]
                oldest = pending or (unread and unread[0][0])
                self._keys._has_read(self._where, asked_at - (age_ms(oldest) if oldest else 0))

    async def _read(self, limit: int) -> list[Received]:
        stream, group = self._where
        found = await self._client.xreadgroup(group, self._name, {stream: ">"}, limit, _BLOCK_MS)
        entries = (Entry(it, fields, self._name) for _, page in found or () for it, fields in page)
        return [self._stream._received(entry) for entry in entries]

    async def _reclaim(self, limit: int) -> list[Received]:
        """One page of a pass over the pending entries. New entries get a turn after each."""
        page = await self._client.xpending_range(
            *self._where, self._reclaim_from, "+", limit, idle=self._idle_ms
        )
        has_more = len(page) == limit
        self._reclaim_from = b"(" + page[-1]["message_id"] if has_more else b"-"
        pause = 0.01 if has_more else min(self._idle_ms / 2000, 0.5)
        self._reclaim_at = asyncio.get_running_loop().time() + pause
        by_owner: dict[str, dict[bytes, _Pending]] = defaultdict(dict)
        for each in self._to_take([_pending(each) for each in page]):
            by_owner[_owner(self._name, each.failures)][each.id] = each
        found = []
        for owner, wanted in by_owner.items():
            self._own_names.add(owner)
            for name, fields in await self._client.xclaim(
                *self._where, owner, self._idle_ms, [*wanted]
            ):
                if was := wanted.get(name):
                    history = was.deliveries + 1, was.failures, was.interrupted
                    found.append(self._stream._received(Entry(name, fields or {}, owner), *history))
        return found

    def _to_take(self, pending: list[_Pending]) -> Iterator[_Pending]:
        """One suspect at a time: a crash counts against every entry that this consumer holds."""
        may_take_a_suspect = self._suspect not in self._held
        for each in pending:
            if each.id in self._held:
                continue
            if not is_suspect(each.interrupted, each.failures):
                yield each
            elif may_take_a_suspect:
                self._suspect, may_take_a_suspect = each.id, False
                yield each

    @contextmanager
    def _settling(self, received: Received) -> Iterator[Entry]:
        try:
            with self._without_arguments():
                yield received.handle
        finally:
            self._held.discard(received.handle.id)
            if received.handle.id == self._suspect:
                self._reclaim_at = 0.0

    @contextmanager
    def _without_arguments(self) -> Iterator[None]:
        try:
            yield
        except (self._stream._redis.RedisError, OSError) as error:
            self._has_joined = False  # The group may have gone.
            error.args = (cause(error),)
            raise


def _owner(consumer: str, failures: int) -> str:
    return f"{consumer}/{min(failures, _MOST_FAILURES)}"


def _pending(listed: Mapping[str, Any]) -> _Pending:
    consumer, _, count = listed["consumer"].rpartition(b"/")
    deliveries, interrupted = listed["times_delivered"], consumer != _WAITING.encode()
    # An owner without a number had its first turn, or is of a release that kept no budget.
    failures = int(count[:4]) if consumer and count.isdigit() else int(deliveries > 1)
    return _Pending(listed["message_id"], deliveries, failures + interrupted, interrupted)


def cause(error: Exception) -> str:
    """What went wrong, without the arguments of the command, which Redis may quote."""
    return f"{type(error).__name__} ({summary(error).partition(', with args')[0]:.200})"
