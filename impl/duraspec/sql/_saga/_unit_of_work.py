"""One transaction over some sagas: lock their rows, note what the rules decide, write it all.

Sagas are locked in the order of their ids, and before their timers.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias

from duraspec._internal.outbox_limits import MOST_IN_A_BATCH
from duraspec.core import MAX_SAFE_INTEGER, Json, is_integer
from duraspec.outbox import Message
from duraspec.saga import Authority, Definition, Reason, SendCommand
from duraspec.saga.store import CatalogEntry, PendingTimer, Record
from duraspec.saga.store.rules import Progress, timer_changes
from duraspec.sql._errors import CorruptRowError, RejectedError, RetryableError
from duraspec.sql._rows import corrupt
from duraspec.sql._saga._outbox import CommandOutbox, message_for
from duraspec.sql._saga._queries import Tables
from duraspec.sql._saga._rows import changed_row, record_in
from duraspec.sql._saga._tallies import Stage, stages_ended
from duraspec.sql._statements import Row
from duraspec.sql._transaction import Transaction
from duraspec.wire import WireError

Grant: TypeAlias = Authority | Callable[[], Authority] | None
"""A function is asked anew each time, so that it can tell of a new generation."""

_UNREADABLE = (WireError, ValueError, TypeError, LookupError, RecursionError)


class _Read(NamedTuple):
    row: Row
    record: Record | None
    """`None` for a saga that this transaction inserted."""


class UnitOfWork:
    def __init__(
        self, transaction: Transaction, tables: Tables, store: str, outbox: CommandOutbox
    ) -> None:
        self.transaction = transaction
        self.tables = tables
        self.store = store
        self._outbox = outbox
        self._read: dict[str, _Read] = {}
        self._corrupt: dict[str, CorruptRowError] = {}
        self._changed: dict[str, Record] = {}
        self._messages: list[Message] = []
        self._repeats: list[SendCommand] = []
        self.stages: list[Stage] = []

    def lock(self, saga_ids: Iterable[str]) -> None:
        """Even a command that leaves the version alone needs the row's lock."""
        keys = [{"saga_id": saga_id, "store": self.store} for saga_id in sorted(set(saga_ids))]
        for row in self.transaction.find_many(self.tables.sagas, keys, lock=True):
            try:
                self._read[row["saga_id"]] = _Read(row, self.record_in(row))
            except CorruptRowError as error:
                self._corrupt[row["saga_id"]] = error

    def record(self, saga_id: str) -> Record | None:
        """A locked saga, as the commands so far have left it. Raises `CorruptRowError`."""
        if saga_id in self._corrupt:
            raise self._corrupt[saga_id]
        read = self._read.get(saga_id)
        return self._changed.get(saga_id) or (read.record if read else None)

    def record_in(self, row: Row) -> Record:
        try:
            return record_in(row, self._definition_of(row))
        except _UNREADABLE as error:
            raise corrupt(self.tables.sagas, row, str(error)) from None

    def definition_key(self, tenant: str, workflow: str, version: int) -> Row:
        # No definition has version 0, and no driver takes every integer.
        version = version if is_integer(version) else 0
        return {"store": self.store, "tenant_id": tenant, "workflow": workflow, "version": version}

    def entry_in(self, row: Row) -> CatalogEntry:
        names = self.tables.definitions.table.c.keys()
        return _entry(self.tables, tuple((name, row[name]) for name in names))

    def inserted(self, row: Row, made: Progress) -> None:
        self._read[made.record.key] = _Read(row, None)
        self.note(made)

    def note(self, made: Progress) -> None:
        saga_id = made.record.key
        read = self._read[saga_id]
        if made.record is not read.record:
            self._changed[saga_id] = made.record
        self._messages += [message_for(each, read.row["traceparent"]) for each in made.outgoing]
        self._repeats += [each.command for each in made.outgoing if each.command.attempt > 1]

    def write(self, now: int) -> None:
        """The outbox comes first: it alone can refuse, and then nothing else has been written."""
        transaction, sent_at = self.transaction, min(now, MAX_SAFE_INTEGER)
        for start in range(0, len(self._messages), MOST_IN_A_BATCH):
            batch = self._messages[start : start + MOST_IN_A_BATCH]
            self._outbox.enqueue_batch(batch, connection=transaction.connection, now=sent_at)
        if self._repeats:
            self._outbox._cancel_repeated(self._repeats, transaction.connection, sent_at)
        rows, armed, ended = [], list[PendingTimer](), list[str]()
        for saga_id, after in self._changed.items():
            row, before = self._read[saga_id]
            if before is not None:
                rows.append({**changed_row(after, before.saga, row, now), "store": self.store})
                self.stages += stages_ended(row, before.saga, after.saga, now)
            new, old = timer_changes(before, after)
            armed += new
            ended += old
        transaction.update_many(self.tables.sagas, rows)
        self.delete_timers(ended)
        transaction.insert_many(self.tables.timers.table, list(map(self._timer_row, armed)))

    def lock_timers(self, timer_ids: Iterable[str]) -> dict[str, PendingTimer]:
        timers = self.tables.timers
        rows = self.transaction.find_many(timers.table, self._timer_keys(timer_ids), lock=True)
        return {timer.timer_id: timer for timer in timers.sound_records(rows)}

    def update_timers(self, timers: Iterable[PendingTimer]) -> None:
        rows = list(map(self._timer_row, timers))
        self.transaction.update_many(
            self.tables.timers.table, rows, columns=("available_at", "token")
        )

    def delete_timers(self, timer_ids: Iterable[str]) -> None:
        self.transaction.delete(self.tables.timers.table, self._timer_keys(timer_ids))

    def withdraw(self, command_ids: Iterable[str], actor: str, now: int) -> None:
        """Cancel those of these commands that are still to be sent."""
        for command_id in command_ids:
            with suppress(RejectedError, CorruptRowError):  # It has ended, or is forgotten.
                self._outbox.cancel(
                    command_id,
                    reason="withdrawn by an operator's command on its saga",
                    actor=actor,
                    now=min(now, MAX_SAFE_INTEGER),
                    connection=self.transaction.connection,
                )

    def audit(
        self, subject: str, action: str, actor: str | None, details: Json, now: int | None = None
    ) -> None:
        entry, at = ("saga", self.store, subject, action), self.transaction.now(now)
        self.transaction.audit(*entry, at=at, actor=actor, details=details)

    def confirm_authority(self, authority: Grant, now: int | None) -> None:
        """Look once more, before the commit, at a grant that held when the rules were asked."""
        grant = granted(authority)
        if grant is None or not grant.is_lost(self.transaction.now(now)):
            return
        if self.transaction.ours:
            raise RejectedError(Reason.AUTHORITY_UNAVAILABLE)
        raise RetryableError("the authority lapsed after the writes, so they must be rolled back")

    def _timer_keys(self, timer_ids: Iterable[str]) -> list[Row]:
        return [{"timer_id": timer_id, "store": self.store} for timer_id in sorted(set(timer_ids))]

    def _timer_row(self, timer: PendingTimer) -> Row:
        return self.tables.timers.row(timer, store=self.store)

    def _definition_of(self, row: Row) -> Definition:
        """A digest stands for one definition for ever, so the catalog is read once a process."""
        known = self.tables.known_definitions
        digest, named = row["definition_digest"], (row["workflow"], row["definition_version"])
        if digest not in known:
            key = self.definition_key(row["tenant_id"], *named)
            found = self.transaction.find_even_if_new(self.tables.definitions.table, key)
            if found is None or found["digest"] != digest:
                raise ValueError("its definition is not in the catalog")
            known[digest] = self.entry_in(found).definition
        if (known[digest].name, known[digest].version) != named:
            raise ValueError("its digest is another workflow's")
        return known[digest]


def granted(authority: Grant) -> Authority | None:
    return authority() if callable(authority) else authority


@lru_cache(maxsize=256)
def _entry(tables: Tables, columns: tuple[tuple[str, Any], ...]) -> CatalogEntry:
    return tables.definitions.record(dict(columns))
