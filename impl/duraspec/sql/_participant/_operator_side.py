"""Looking into a participant, and clearing it out. None of this needs its handlers."""

from datetime import timedelta

from sqlalchemy import and_, select

from duraspec.core import frozen, is_integer
from duraspec.participant import Descriptor, Service, Trust
from duraspec.sql._asynchronous import asynchronous
from duraspec.sql._completion._listing import MAX_PAGE, read_page
from duraspec.sql._database import Database
from duraspec.sql._errors import StoreError
from duraspec.sql._hints import through_index
from duraspec.sql._participant._results import GateRecord, InboxEntry
from duraspec.sql._participant._rows import Rows
from duraspec.sql._rows import RowMapping
from duraspec.sql._statements import Row
from duraspec.sql._store import Store
from duraspec.sql._transaction import Transaction
from duraspec.sql._values import milliseconds


@frozen
class Announcement:
    consumer: str
    trust: tuple[Trust, ...]
    steps: tuple[Descriptor, ...]


class OperatorSide(Store):
    def __init__(self, database: Database, name: str) -> None:
        super().__init__(database, name)
        self._rows = Rows(self._backend.schema, name)
        self._announcements = RowMapping(
            Announcement, self._table("participants"), extra=("store",)
        )

    @staticmethod
    def names(database: Database) -> list[str]:
        """The participants that have announced themselves."""
        store = database._backend.schema["participants"].c.store
        return database._backend.run(
            lambda transaction: list(transaction.execute(select(store).order_by(store)).scalars()),
            read_only=True,
        )

    def announced(self) -> Service | None:
        """The trust and the descriptors that were last announced under this name."""
        return self._run(self._announcement, read_only=True)

    def gates(
        self,
        *,
        saga_id: str | None = None,
        needs_attention: bool = False,
        after: tuple[str, str] | None = None,
        limit: int = 100,
    ) -> list[GateRecord]:
        """By saga and step, `after` a record's `key`. Those in doubt or halted need attention."""
        filters: Row = {
            "store": self.name,
            "saga_id": saga_id,
            "needs_attention": needs_attention or None,
        }
        cursor = self._rows.gate_key(after) if after else {}
        gates = self._rows.gates
        return read_page(self._backend, gates, gates.record, filters, cursor, limit)

    def inbox(self, saga_id: str) -> list[InboxEntry]:
        """The commands of one saga that were taken, oldest first."""
        inbox = self._rows.inbox
        query = select(inbox.table).filter_by(store=self.name, saga_id=saga_id)
        rows = self._run(lambda transaction: transaction.rows(query), read_only=True)
        return inbox.sound_records(sorted(rows, key=lambda row: row["number"]))

    def purge(
        self,
        older_than: timedelta,
        *,
        limit: int = 1_000,
        actor: str | None = None,
        now: int | None = None,
    ) -> int:
        """Delete gates that need no attention and have had no command for so long, and count them.

        A purged gate fences nothing: a redelivered execute runs again, and an undo halts.
        """
        age = milliseconds(older_than, "older_than")
        if age <= 0 or not is_integer(limit, 1, MAX_PAGE):
            raise StoreError(f"older_than should be positive, and limit from 1 to {MAX_PAGE:,}")
        gates = self._rows.gates.table

        def operation(transaction: Transaction) -> int:
            at = transaction.follow_indexes(now)
            query = (
                through_index(gates, self._backend.schema.name("participant_gates_by_age"))
                .with_only_columns(gates.c.saga_id, gates.c.step)
                .filter_by(needs_attention=None, store=self.name)
                .where(gates.c.updated_at < at - age)
                .order_by(gates.c.updated_at)
                .limit(limit)
                .with_for_update(skip_locked=True)
            )
            keys = [{"store": self.name, **row} for row in transaction.rows(query)]
            transaction.delete(self._rows.inbox.table, keys)
            transaction.delete(gates, keys)
            if keys:
                details = {"gates": len(keys), "before": at - age}
                transaction.audit(
                    "participant",
                    self.name,
                    self.name,
                    "purge",
                    at=at,
                    actor=actor,
                    details=details,
                )
            return len(keys)

        return self._run(operation)

    def export(self) -> Service | None:
        """The whole state as the specification holds it, if the participant has been announced."""
        gates, inbox = self._rows.gates.table, self._rows.inbox.table
        same_gate = and_(*(column == inbox.c[column.name] for column in gates.primary_key))
        query = (
            select(gates, inbox.c.command_id)
            .select_from(gates.outerjoin(inbox, same_gate))
            .where(gates.c.store == self.name)
            .order_by(inbox.c.number)
        )

        def operation(transaction: Transaction) -> Service | None:
            if (service := self._announcement(transaction)) is None:
                return None
            rows = transaction.rows(query)
            distinct = {(row["saga_id"], row["step"]): row for row in rows}
            return Service(
                service.consumer,
                service.trust,
                service.steps,
                inbox=tuple(row["command_id"] for row in rows if row["command_id"]),
                gates=tuple(self._rows.gates.record(row).row for row in distinct.values()),
            )

        return self._run(operation, read_only=True)

    gates_async = asynchronous(gates)
    inbox_async = asynchronous(inbox)
    purge_async = asynchronous(purge)

    def _announcement(self, transaction: Transaction) -> Service | None:
        row = transaction.find(self._announcements.table, {"store": self.name})
        if row is None:
            return None
        announced = self._announcements.record(row)
        return Service(announced.consumer, announced.trust, announced.steps)
