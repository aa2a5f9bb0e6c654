"""Writes one kind of change to leases, in batches, and lets no locked row hold up the rest."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Generic, Protocol, TypeVar

from duraspec._internal.outbox_limits import MOST_IN_A_BATCH
from duraspec.core import Rejected
from duraspec.sql import Attempt, Outbox, SchemaError, StoreError
from duraspec.workers._runtime import Runtime, log

_LOCKED_ROW_SECONDS = 0.1


class HasAttempt(Protocol):
    attempt: Attempt


Item = TypeVar("Item", bound=HasAttempt)
Answer = Attempt | Rejected[Any]


class LeaseWriter(Generic[Item]):
    """One batch is written at a time, and whatever arrives meanwhile is the next.

    A row may be locked for long, as by an application that cancels a delivery in a transaction
    of its own. One such row at a time waits for its lock, in a second queue. The others are tried
    again shortly, since their locks may be released long before that one.
    """

    def __init__(
        self,
        outbox: Outbox,
        runtime: Runtime,
        purpose: str,
        write: Callable[[list[Item], bool], list[Answer]],
        on_written: Callable[[list[tuple[Item, Answer | None]]], None],
    ) -> None:
        """`write` runs on a thread, and is told whether to skip locked rows.

        `on_written` gets every item once, with `None` if the store could not be asked.
        """
        self._database = outbox.database
        self._runtime = runtime
        self._purpose = purpose
        self._write = write
        self._on_written = on_written
        self._queues: dict[bool, list[Item]] = {}
        """By whether they skip locked rows. A queue exists for as long as a task serves it."""

    def add(self, item: Item, *, skip_locked: bool = True) -> None:
        if skip_locked not in self._queues:
            self._queues[skip_locked] = []
            self._runtime.spawn(self._serve(skip_locked))
        self._queues[skip_locked].append(item)

    async def _serve(self, skip_locked: bool) -> None:
        queue = self._queues[skip_locked]
        while batch := _take_batch(queue):
            answered = []
            for item, answer in zip(batch, await self._ask(batch, skip_locked), strict=True):
                if isinstance(answer, Rejected) and answer.reason == "row_locked":
                    self._put_off(item)
                else:
                    answered.append((item, answer))
            self._on_written(answered)
        del self._queues[skip_locked]

    def _put_off(self, item: Item) -> None:
        async def add_later() -> None:
            await asyncio.sleep(_LOCKED_ROW_SECONDS)
            self.add(item)

        if False in self._queues:
            self._runtime.spawn(add_later())
        else:
            self.add(item, skip_locked=False)

    async def _ask(self, batch: list[Item], skip_locked: bool) -> Sequence[Answer | None]:
        purpose = self._purpose if skip_locked else f"{self._purpose} behind a lock"
        write = partial(self._write, batch, skip_locked)
        try:
            return await self._runtime.retry_transient(
                self._database, purpose, write, finishing=True
            )
        except Exception as error:
            if isinstance(error, SchemaError) or not isinstance(error, StoreError):
                self._runtime.stop(error)
            elif len(batch) > 1:  # The database may refuse only one row's values.
                return [(await self._ask([item], skip_locked))[0] for item in batch]
            else:
                log.error("%s failed for %r: %s", purpose, batch[0].attempt.delivery_id, error)
                self._runtime.count_failure(error)
            return [None] * len(batch)


def _take_batch(queue: list[Item]) -> list[Item]:
    """A batch names a delivery once, but a lapsed attempt may still run beside the next."""
    batch: dict[str, Item] = {}
    for item in queue[:MOST_IN_A_BATCH]:
        if batch.setdefault(item.attempt.delivery_id, item) is not item:
            break
    del queue[: len(batch)]
    return list(batch.values())
