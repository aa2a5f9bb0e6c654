"""One attempt at a batch step. It performs the machine's effects: roll back, reserve, wait."""

import logging
from collections.abc import Callable
from threading import Event
from typing import Any, Self

from duraspec import fault
from duraspec.core import Accepted, Data, Json, frozen, replace
from duraspec.fault import (
    Category,
    Command,
    Decided,
    Effect,
    Evidence,
    Outcome,
    Phase,
    Reservation,
    ReserveRetry,
    Retry,
    Skip,
)
from duraspec.sql._backend import Backend, Caller
from duraspec.sql._errors import RejectedError, StoreError
from duraspec.sql._fault._record import (
    RUNNING,
    AttemptEndedError,
    BatchStep,
    StepRows,
    advance,
    checked_checkpoint,
    checked_command,
    require_unreserved,
)
from duraspec.sql._foreign import is_django, is_psycopg
from duraspec.sql._transaction import Transaction

log = logging.getLogger("duraspec.sql")

_NO_EVIDENCE = Evidence(located=False, known_rollback=False, forward_checkpoint_proof=False)
_CARRY_ON = Skip(fault.Disposition.COMMIT_SAFE_SKIP)


@frozen
class SkippedItem:
    """An item that a chunk leaves out, as the listener `on_skip` gets it."""

    phase: Phase
    position: int
    category: Category
    item: Any
    """What was given to `BatchAttempt.fault`. It is never stored."""
    connection: Any = None
    """The chunk's transaction. What is written through it commits with the skip, or not at all."""


class BatchAttempt:
    """One attempt at a batch step, from `FaultBudgets.begin`.

    Every method may raise `AttemptEndedError`. As a context manager it never leaves the step
    running: an exception counts as a crash, and leaving without `complete` as a stop.
    """

    def __init__(
        self,
        backend: Backend,
        rows: StepRows,
        record: BatchStep,
        stop: Event,
        on_skip: Callable[[SkippedItem], object] | None = None,
    ) -> None:
        self.step = record.step
        self.number = record.budget.attempt
        self.resume_from: Json = None if record.checkpoint is None else record.checkpoint.value
        """The checkpoint with which this attempt began."""
        self._is_atomic = record.budget.delivery_mode == fault.DeliveryMode.ATOMIC_SAME_RESOURCE
        self._run = backend.run
        self._rows = rows
        self._stop = stop
        # A commit-safe skip leaves the chunk's transaction open, and must outlive its rollback.
        # So it waits here for the next write, filed under the number of commits before it.
        self._unsaved_skips: dict[int, list[Command]] = {}
        self._on_skip = on_skip
        self._skipped: dict[int, list[SkippedItem]] = {}
        """For the listener, filed in the same way."""
        self._joined: tuple[Any, Callable[[], bool]] | None = None
        """What the caller last passed as `connection`, and whether that transaction is open."""

    def fault(
        self,
        phase: Phase,
        position: int,
        category: Category,
        evidence: Evidence = _NO_EVIDENCE,
        *,
        connection: Caller | None,
        item: Any = None,
    ) -> Retry | Skip:
        """Report a fault, and return when the step may go on. Without evidence nothing is skipped.

        After a commit-safe skip, carry on with the next item. In every other case `connection`
        has been rolled back: replay the chunk, after a `Skip` without the item. `item` is only
        passed on to the listener `on_skip`.
        """
        stopping = self._stop.is_set()
        command = checked_command(fault.Fault(phase, position, category, evidence, stopping))
        # Not on the caller's connection: the fault may have left its transaction unusable.
        seen = self._run(lambda transaction: self._load(transaction, lock=False), read_only=True)
        expected = advance(self.step, seen, command)
        skipped = SkippedItem(Phase(phase), position, Category(category), item)
        if expected.effects[0] == Decided(_CARRY_ON):
            earlier = self._unsaved_skips.get(seen.budget.commits, [])
            self._unsaved_skips = {seen.budget.commits: [*earlier, command]}
            self._note(skipped, seen)
            return _CARRY_ON
        if connection is not None:
            _roll_back(connection)
        wanted = None
        for effect in expected.effects:
            if isinstance(effect, ReserveRetry):
                wanted = Reservation(Phase(phase), position, category, effect.ordinal)
        change = self._write(command, reserving=wanted)
        match change.effects[0]:
            case Decided(Retry() as retry) if change.state.budget.status in RUNNING:
                self._wait(retry.delay_ns)
                return retry
            case Decided(Skip() as skip):
                self._note(skipped, change.state)
                return skip
        raise AttemptEndedError(change.state, self.number)

    def commit(
        self,
        checkpoint: Json,
        *,
        connection: Caller | None = None,
        outcome: Outcome = Outcome.COMMITTED,
    ) -> None:
        """Write the checkpoint and the chunk's skips into your transaction, which you commit.

        A chunk that went to another resource has no `connection`; `outcome` says how it went.
        """
        if connection is None and self._is_atomic and outcome == Outcome.COMMITTED:
            raise StoreError("an atomic step commits in the chunk's transaction: give connection=")
        if connection is not None and outcome != Outcome.COMMITTED:
            raise StoreError(f"the outcome {outcome} is stored on its own: leave out connection=")
        command, reached = checked_command(fault.Commit(outcome)), checked_checkpoint(checkpoint)
        if outcome != Outcome.NOT_COMMITTED:
            self._tell_of_skips(connection)
        record = self._write(command, reached, connection=connection).state
        if record.budget.status not in RUNNING:
            raise AttemptEndedError(record, self.number)

    def complete(self, *, connection: Caller | None = None) -> BatchStep:
        """Complete the step, once its input has ended and its last chunk is committed."""
        return self._write(fault.Complete(), connection=connection).state

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_details: object) -> None:
        # A transaction that we joined holds the row: another of ours would wait for it for ever.
        holder = self._joined[0] if self._joined and self._joined[1]() else None
        try:
            if error_type is None:
                self._write(fault.Stop(interrupts_attempt=False), connection=holder)
                return
            if holder is not None:
                _roll_back(holder)
            self._write(fault.Crash())
        except AttemptEndedError:
            pass
        except StoreError as error:
            if error_type is None:
                raise
            log.warning("%r is left running, and needs take_over: %s", self.step, error)

    def _note(self, skipped: SkippedItem, record: BatchStep) -> None:
        if self._on_skip:
            commits = record.budget.commits
            self._skipped = {commits: [*self._skipped.get(commits, ()), skipped]}

    def _tell_of_skips(self, connection: Caller | None) -> None:
        """Before the checkpoint is written, so that no skip is counted without being told."""
        if not (self._on_skip and self._skipped):
            return

        def operation(transaction: Transaction) -> int:
            if connection is not None:
                self._joined = connection, transaction.is_open
            return self._load(transaction, lock=True).budget.commits

        commits = self._run(operation, connection)
        if commits not in self._skipped:  # Their chunk has been committed.
            self._skipped = {}
        for each in self._skipped.get(commits, ()):
            self._on_skip(replace(each, connection=connection))

    def _wait(self, delay_ns: int) -> None:
        if self._stop.wait(delay_ns / 1e9):
            stopped = self._write(fault.Stop(interrupts_attempt=False)).state
            raise AttemptEndedError(stopped, self.number)
        self._write(fault.Wake())

    def _load(self, transaction: Transaction, *, lock: bool) -> BatchStep:
        record = self._rows.load(transaction, self.step, lock=lock)
        if record is None:
            raise RejectedError(fault.Reason.NOT_STARTED, self.step)
        if record.budget.attempt != self.number or record.budget.status not in RUNNING:
            raise AttemptEndedError(record, self.number)
        for skipped in self._unsaved_skips.get(record.budget.commits, ()):
            record = advance(self.step, record, skipped).state
        return record

    def _write(
        self,
        command: Command,
        checkpoint: Data | None = None,
        *,
        reserving: Reservation | None = None,
        connection: Caller | None = None,
    ) -> Accepted[BatchStep, Effect]:
        def operation(transaction: Transaction) -> Accepted[BatchStep, Effect]:
            if connection is not None:
                self._joined = connection, transaction.is_open
            record = self._load(transaction, lock=True)
            if reserving is not None:
                require_unreserved(record, reserving)
            change = advance(self.step, record, command, checkpoint)
            return Accepted(self._rows.save(transaction, change.state), change.effects)

        change = self._run(operation, connection)
        if connection is None:  # The caller's transaction may yet be rolled back.
            self._unsaved_skips = {}
        return change


def _roll_back(holder: Any) -> None:
    try:
        holder.rollback()
    except Exception as error:  # Django and psycopg refuse inside their own blocks.
        if not (is_django(holder) or is_psycopg(holder)):
            raise
        raise StoreError("leave atomic() or transaction() first, so that it rolls back") from error
