"""One participant's gates, inbox entries and announcement, as rows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import TypeAlias

from sqlalchemy import Executable, and_, bindparam, select, text

from duraspec._internal.handlers import BatchWatch, GateBusyError
from duraspec.core import Flat, frozen
from duraspec.participant import CommandEnvelope, Descriptor, Gate, GateRow, Trust
from duraspec.participant.rules import Stage, is_pending, stage_of
from duraspec.saga import ForwardStatus, Phase
from duraspec.sql._errors import RetryableError
from duraspec.sql._rows import RowMapping
from duraspec.sql._schema._builder import Schema
from duraspec.sql._statements import Row
from duraspec.sql._transaction import Transaction

GateKey: TypeAlias = tuple[str, str]
"""The saga's id and the step."""

_IDENTITY = ("saga_id", "step", "tenant_id", "workflow", "definition_version", "definition_digest")
_STATUSES = ("forward", "cancel", "compensation", "resolution")
_PROGRESS = (*_STATUSES, "output", "needs_attention", "updated_at")
_NEEDING_ATTENTION = (Stage.UNKNOWN, Stage.HALTED, Stage.UNDO_UNKNOWN, Stage.UNDO_HALTED)
_UNANSWERED = Gate(ForwardStatus.PENDING)


@frozen
class GateRecord:
    """A participant's gate for one step of one saga, and when it last changed."""

    row: Flat[GateRow]
    updated_at: int

    @property
    def key(self) -> tuple[str, str]:
        """The gate's saga id and step."""
        return self.row.saga_id, self.row.step

    @property
    def stage(self) -> str:
        """The gate in one word, as its diagram names it."""
        return stage_of(self.row.gate)


@frozen
class InboxEntry:
    """A command that a participant has taken, and will not take again."""

    saga_id: str
    step: str
    command_id: str
    phase: Phase
    attempt: int
    producer: str
    recovery_operation_id: str | None
    received_at: int


@frozen
class Announcement:
    consumer: str
    trust: tuple[Trust, ...]
    steps: tuple[Descriptor, ...]


def key_of(named: CommandEnvelope | GateRow) -> GateKey:
    return named.saga_id, named.step


@lru_cache(maxsize=64)
def _mappings(
    schema: Schema,
) -> tuple[RowMapping[GateRecord], RowMapping[InboxEntry], RowMapping[Announcement]]:
    gates = RowMapping(
        GateRecord,
        schema["participant_gates"],
        extra=("store", "needs_attention"),
        check=lambda record: not is_pending(record.row.gate),
    )
    inbox = RowMapping(
        InboxEntry, schema["participant_inbox"], extra=("store", "number", "gateless_at")
    )
    return gates, inbox, RowMapping(Announcement, schema["participants"], extra=("store",))


@lru_cache(maxsize=64)
def commands_with_gates(schema: Schema) -> Executable:
    """Every command that the participant named `store` took, oldest first, beside its gate."""
    gates, inbox = schema["participant_gates"], schema["participant_inbox"]
    same_gate = and_(*(column == inbox.c[column.name] for column in gates.primary_key))
    return (
        select(gates, inbox.c.command_id, inbox.c.gateless_at)
        .select_from(inbox.outerjoin(gates, same_gate))
        .where(inbox.c.store == bindparam("store"))
        .order_by(inbox.c.number)
    )


class Rows:
    """Every lock is taken by an insert.

    On MariaDB a locking read of a missing row locks a gap, and two holders of one gap deadlock
    when both insert. An insert also sees past a caller's snapshot, on every database.
    """

    def __init__(self, schema: Schema, store: str) -> None:
        self.store = store
        self.gates, self.inbox, self.announcements = _mappings(schema)

    def lock_gates(
        self, transaction: Transaction, envelopes: Sequence[CommandEnvelope], now: int
    ) -> dict[GateKey, Row | None]:
        """In the order of their keys. `None` is a new gate: `save` it or `drop_gates` it."""
        firsts = {key_of(each): each for each in reversed(envelopes)}
        keys = sorted(firsts)
        drafts = [self._gate_row(firsts[key], _UNANSWERED, now) for key in keys]
        created = set(transaction.insert_absent(self.gates.table, drafts, ("saga_id", "step")))
        existing = [self.gate_key(key) for key in keys if key not in created]
        rows = transaction.find_many(self.gates.table, existing, lock=True)
        if len(rows) < len(existing):
            raise RetryableError("a gate was purged while it was being locked")
        return {**dict.fromkeys(created), **{(row["saga_id"], row["step"]): row for row in rows}}

    def claim_commands(
        self,
        transaction: Transaction,
        envelopes: Sequence[CommandEnvelope],
        producer: str,
        now: int,
    ) -> set[str]:
        """Enter these commands in the inbox, and return the ids that were not there yet."""
        inbox = self.inbox.table
        if transaction.reads_may_be_stale:
            # At that isolation, an insert that meets its duplicate makes all other inserts wait.
            envelopes = [e for e in envelopes if not transaction.find(inbox, self._entry_key(e))]
        entries = {
            envelope.command_id: {
                **self._entry_key(envelope),
                "phase": str(envelope.phase),
                "attempt": envelope.attempt,
                "producer": producer,
                "recovery_operation_id": envelope.recovery_operation_id,
                "received_at": now,
            }
            for envelope in envelopes
        }
        return set(transaction.insert_absent(inbox, list(entries.values()), ("command_id",)))

    def is_claimed(self, transaction: Transaction, envelope: CommandEnvelope, now: int) -> bool:
        """Whether the inbox holds the entry that was made for this command at `now`."""
        row = transaction.find(self.inbox.table, self._entry_key(envelope))
        return row is not None and row["received_at"] == now

    def save(self, transaction: Transaction, gates: Iterable[GateRow], now: int) -> None:
        rows = [self._gate_row(each, each.gate, now) for each in gates]
        written = (*_IDENTITY[2:], *_PROGRESS)
        if not all(transaction.update_many(self.gates.table, rows, columns=written)):
            raise RetryableError("the transaction was rolled back while a handler ran")

    def mark_gateless(self, transaction: Transaction, envelope: CommandEnvelope, now: int) -> None:
        transaction.update(self.inbox.table, {"gateless_at": now}, where=self._entry_key(envelope))

    def drop_gates(self, transaction: Transaction, keys: Iterable[GateKey]) -> None:
        transaction.delete(self.gates.table, [self.gate_key(key) for key in keys])

    def drop_commands(self, transaction: Transaction, envelopes: Iterable[CommandEnvelope]) -> None:
        transaction.delete(self.inbox.table, [self._entry_key(each) for each in envelopes])

    def gate_key(self, key: GateKey) -> Row:
        return {"store": self.store, "saga_id": key[0], "step": key[1]}

    def _entry_key(self, envelope: CommandEnvelope) -> Row:
        return {**self.gate_key(key_of(envelope)), "command_id": envelope.command_id}

    def _gate_row(self, identity: CommandEnvelope | GateRow, gate: Gate, now: int) -> Row:
        return {
            "store": self.store,
            **{name: getattr(identity, name) for name in _IDENTITY},
            **{name: str(getattr(gate, name)) for name in _STATUSES},
            "output": None if gate.output is None else gate.output.text,
            "needs_attention": stage_of(gate) in _NEEDING_ATTENTION or None,
            "updated_at": now,
        }


_POSTGRES_IMPATIENT = text(
    "SELECT pg_backend_pid(), current_setting('lock_timeout'),"
    " set_config('lock_timeout', '50ms', true)"
)
_POSTGRES_AS_BEFORE = text("SELECT set_config('lock_timeout', :before, true)")
_MARIADB_SESSION = text("SELECT CONNECTION_ID(), @@innodb_lock_wait_timeout")
_MARIADB_WAIT = text("SET SESSION innodb_lock_wait_timeout = :seconds")  # MySQL takes 0 for 1.


@contextmanager
def without_waiting(transaction: Transaction, watch: BatchWatch) -> Iterator[None]:
    """For a worker: raise `GateBusyError` where a lock is held, perhaps by a handler that hangs."""
    watch.begin()
    try:
        if transaction.dialect == "postgresql":
            watch.session_id, before, _ = transaction.execute(_POSTGRES_IMPATIENT).one()
            yield
            transaction.execute(_POSTGRES_AS_BEFORE, {"before": before})
        elif transaction.dialect == "mariadb":
            watch.session_id, before = transaction.execute(_MARIADB_SESSION).one()
            transaction.execute(_MARIADB_WAIT, {"seconds": 0})
            try:
                yield
            finally:
                if not transaction.connection.invalidated:
                    transaction.execute(_MARIADB_WAIT, {"seconds": before})
        else:
            yield
    except RetryableError as error:
        raise GateBusyError from error


def disconnect(transaction: Transaction, session_id: int) -> None:
    """End another session of ours, and with it that session's locks."""
    on_postgresql = transaction.dialect == "postgresql"
    statement = "SELECT pg_terminate_backend({:d})" if on_postgresql else "KILL CONNECTION {:d}"
    transaction.execute(text(statement.format(session_id)))
