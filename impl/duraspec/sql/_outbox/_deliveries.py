"""One outbox's rows, within one transaction."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from itertools import compress
from typing import NamedTuple, TypeAlias

from sqlalchemy import Connection

from duraspec._internal.topics import topic_of
from duraspec.core import Accepted, Malformed
from duraspec.outbox import Delivery, Event, Leased, Receipt, receipt
from duraspec.outbox.store import Command, Policy, Reason
from duraspec.outbox.store.rules import holds_its_key, is_valid
from duraspec.sql import _statements as statements
from duraspec.sql._errors import CorruptRowError, RejectedError, UnavailableError
from duraspec.sql._outbox import _history
from duraspec.sql._outbox._mapping import PROGRESS_COLUMNS, delivery_in, new_row, progress
from duraspec.sql._outbox._queries import PagedQuery, Queries
from duraspec.sql._outbox._settings import OutboxRow, SettingsTable
from duraspec.sql._rows import sound
from duraspec.sql._statements import Row
from duraspec.sql._transaction import Transaction

EventSink: TypeAlias = Callable[[Event, Receipt, Connection], object]

_LARGEST_PAGE = 1_000


class Stored(NamedTuple):
    number: int
    """The primary key. It is never reused, and it rises with the sequence."""
    delivery: Delivery


class Deliveries:
    def __init__(
        self,
        transaction: Transaction,
        queries: Queries,
        store: str,
        settings_table: SettingsTable,
        sink: EventSink | None,
    ) -> None:
        self.transaction = transaction
        self.queries = queries
        self.store = store
        self.sink = sink
        self.settings_table = settings_table
        self.settings = settings_table.recent() or settings_table.read(transaction).settings

    def read_settings(self, *, lock: bool = False) -> OutboxRow:
        """Read the outbox's own row, and go by it from now on."""
        outbox = self.settings_table.read(self.transaction, lock=lock)
        self.settings = outbox.settings
        return outbox

    def require_valid(self, command: Command, subject: str) -> None:
        require_valid(command, self.settings.policy, subject)

    def read(self, row: Row) -> Stored:
        try:
            return Stored(row["number"], delivery_in(row, self.settings))
        except (ValueError, TypeError) as error:
            key = (self.store, row["delivery_id"])
            raise CorruptRowError(self.queries.table.name, key, str(error)) from None

    def sound(self, rows: Iterable[Row]) -> Iterator[Stored]:
        return sound(rows, self.read)

    def scan(self, paged: PagedQuery, page: int, **values: object) -> Iterator[Row]:
        """Row after row, for as long as the caller goes on. Usually the first page is enough."""
        query, values = paged.first, {**values, "store": self.store}
        while True:
            rows = self.transaction.rows(query, {**values, "limit": page})
            yield from rows
            if len(rows) < page:
                return
            values |= {f"after_{name}": rows[-1][name] for name in paged.order}
            query, page = paged.rest, min(2 * page, _LARGEST_PAGE)

    def by_ids(self, ids: Sequence[str], *, lock: bool) -> dict[str, Row]:
        values = {"store": self.store, "ids": ids}
        rows = self.transaction.rows(self.queries.by_ids(lock=lock), values)
        return {row["delivery_id"]: row for row in rows}

    def find(self, column: str, value: str) -> Row | None:
        key = {column: value, "store": self.store}
        return self.transaction.find_even_if_new(self.queries.table, key)

    def is_worth_inserting(self, idempotency_key: str | None) -> bool:
        """At MariaDB's default isolation, an insert that meets a duplicate locks the table's end.

        Every other enqueuer would then wait for the caller's commit, so there we look first.
        """
        if idempotency_key is None or not self.transaction.reads_may_be_stale:
            return True
        key = {"idempotency_key": idempotency_key, "store": self.store}
        return self.transaction.find(self.queries.table, key) is None

    def count_open(self) -> int:
        query = self.queries.open_count
        if self.transaction.reads_may_be_stale:
            query = query.with_for_update(read=True)
        return int(self.transaction.execute(query, {"store": self.store}).scalar_one())

    def insert(self, deliveries: Sequence[Delivery], *, counted: bool) -> dict[str, int]:
        """The row numbers, by id, of those whose id and idempotency key were both free."""
        transaction = self.transaction
        rows = [new_row(self.store, delivery, counted=counted) for delivery in deliveries]
        if transaction.dialect == "postgresql":
            used = tuple(sorted(set().union(*rows)))  # Mostly a third of the columns.
            insert = statements.insert_batch(self.queries.table, used, ("delivery_id", "number"))
            numbers = dict(transaction.execute(insert, {"batch": statements.packed(rows)}).all())
            self.wake()
            return numbers
        if transaction.dialect == "sqlite" and len(rows) > 1:
            blank = dict.fromkeys(sorted({name for row in rows for name in row}))
            inserted = transaction.execute(self.queries.insert_each, [blank | row for row in rows])
            return {each.delivery_id: each.number for each in inserted.all()}
        table = self.queries.table
        tried = ((row["delivery_id"], transaction.insert_numbered(table, row)) for row in rows)
        return {delivery_id: number for delivery_id, number in tried if number is not None}

    def write(
        self,
        changes: Sequence[tuple[Stored, Accepted[Delivery, Event]]],
        now: int,
        *,
        remembered: bool = False,
        skip_locked: bool = False,
        suspects: Container[int] = (),
    ) -> list[bool]:
        """Replace each record that is still as it was read, and say of each whether it was.

        A lease `remembered` from an earlier transaction must still have its token as well: a
        failover that loses commits can repeat a generation. The rows `suspects` are marked so.
        """
        rows = []
        for (number, before), verdict in changes:
            row = progress(verdict.state)
            row["number"] = number
            row["expected_generation"] = before.generation
            if number in suspects:
                row["suspect_at"] = row.get("due_at")
            if remembered:
                assert isinstance(before.stage, Leased)
                row["expected_attempt_token"] = before.stage.lease.attempt_token
            rows.append(row)
        expect = ("generation", "attempt_token") if remembered else ("generation",)
        table, columns = self.queries.table, PROGRESS_COLUMNS
        written = self.transaction.update_many(
            table, rows, expect=expect, columns=columns, skip_locked=skip_locked
        )
        self._after_writing(list(compress(changes, written)), now)
        return written

    def _after_writing(
        self, changes: Sequence[tuple[Stored, Accepted[Delivery, Event]]], now: int
    ) -> None:
        ended = []
        for stored, verdict in changes:
            before, after = stored.delivery, verdict.state
            if holds_its_key(before) and not holds_its_key(after):
                self._bring_back_next(stored)
            if attempt := _history.ended_attempt(before, after, now):
                ended.append((stored.number, attempt))
        _history.record(self.transaction, self.queries.attempts, ended)
        for _, verdict in changes if self.sink else ():
            self.publish(verdict.effects, verdict.state)

    def wake(self) -> None:
        """Tell this outbox's idle workers, after the commit, that there is work."""
        self.transaction.wake(topic_of("outbox", self.store))

    def publish(self, events: Iterable[Event], delivery: Delivery) -> None:
        """Hand events to the application's sink, within this transaction."""
        for event in events if self.sink else ():
            assert self.sink is not None
            try:
                self.sink(event, receipt(delivery), self.transaction.connection)
            except Exception as error:
                if not self.transaction.ours:
                    raise
                # Nothing was committed, so a worker should wait and try again.
                raise UnavailableError(f"on_event raised {error!r:.300}") from error

    def delete(self, numbers: Sequence[int], with_history: Sequence[int] = ()) -> None:
        self.transaction.delete(self.queries.table, [{"number": it} for it in numbers])
        self.transaction.delete(self.queries.attempts, [{"number": it} for it in with_history])

    def _bring_back_next(self, released: Stored) -> None:
        """Undo `_claiming._set_aside` for the next delivery of the key."""
        key = released.delivery.label.ordering_key
        values = {"store": self.store, "key": key, "after": released.number}
        following = self._lock_next_holder(values)
        if following and following["phase"] == "waiting" and following["due_at"] is None:
            self.transaction.execute(self.queries.bring_back, {"chosen": following["number"]})
            self.wake()

    def _lock_next_holder(self, values: Row) -> Row | None:
        transaction, queries = self.transaction, self.queries
        if transaction.dialect != "mariadb" or transaction.reads_may_be_stale:
            return next(iter(transaction.rows(queries.next_holder, values)), None)
        # There that locking read would wait for an open transaction that enqueues under the key.
        while number := transaction.execute(queries.first_holder, values).scalar():
            row = transaction.find(queries.table, {"number": number}, lock=True)
            if row and row["held_key"] is not None:
                return row
            values = {**values, "after": number}
        return None


def require_valid(command: Command, policy: Policy, subject: str) -> None:
    if isinstance(command, Malformed) or not is_valid(command, policy):
        raise RejectedError(Reason.INVALID_INPUT, subject)
