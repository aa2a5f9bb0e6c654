"""The store of fault budgets."""

from collections.abc import Callable, Sequence
from datetime import timedelta
from inspect import iscoroutinefunction
from threading import Event

from duraspec import fault
from duraspec.core import Accepted, Json
from duraspec.sql._asynchronous import asynchronous
from duraspec.sql._backend import Caller
from duraspec.sql._database import Database
from duraspec.sql._errors import RejectedError, StoreError
from duraspec.sql._fault._attempt import BatchAttempt, SkippedItem
from duraspec.sql._fault._record import (
    RUNNING,
    AttemptEndedError,
    BatchStep,
    StepRows,
    advance,
    checked_checkpoint,
    checked_command,
    checked_name,
)
from duraspec.sql._store import Store
from duraspec.sql._transaction import Transaction
from duraspec.sql._values import milliseconds

_NANOSECONDS_PER_MILLISECOND = 1_000_000


class FaultBudgets(Store):
    """A store of what each batch step has committed, retried and skipped, over all attempts."""

    def __init__(self, database: Database, name: str = "default") -> None:
        super().__init__(database, name)
        self._rows = StepRows(name, self._table("fault_budgets"), self._table("fault_attempts"))

    @staticmethod
    def policy(
        rules: Sequence[fault.Rule],
        *,
        retry_limit: int = 3,
        skip_limit: int = 0,
        retry_state_limit: int = 256,
        first_delay: timedelta = timedelta(seconds=1),
        longest_delay: timedelta = timedelta(minutes=1),
        revision: str = "1",
    ) -> fault.Policy:
        """Make a fault policy whose delays double."""
        backoff = fault.Exponential(
            initial_ns=milliseconds(first_delay, "first_delay") * _NANOSECONDS_PER_MILLISECOND,
            multiplier=2,
            maximum_ns=milliseconds(longest_delay, "longest_delay") * _NANOSECONDS_PER_MILLISECOND,
        )
        limits = retry_limit, retry_state_limit, skip_limit
        return fault.Policy(revision, tuple(rules), *limits, backoff)

    def begin(
        self,
        step: str,
        policy: fault.Policy,
        *,
        delivery_mode: fault.DeliveryMode = fault.DeliveryMode.ATOMIC_SAME_RESOURCE,
        take_over: bool = False,
        stop: Event | None = None,
        on_skip: Callable[[SkippedItem], object] | None = None,
    ) -> BatchAttempt:
        """Start a step, or restart it from its checkpoint with what is left of its budgets.

        `take_over` declares a running attempt dead; if it lives, it can commit nothing more.
        Setting `stop` cancels a wait, and stops the step instead of retrying. `on_skip` is told of
        each skip as its chunk commits.
        """
        if iscoroutinefunction(on_skip):
            raise StoreError("on_skip should be a plain function, since `commit` cannot await it")
        step, start = checked_name(step), checked_command(fault.Start(policy, delivery_mode))
        fresh = advance(step, None, start).state

        def operation(transaction: Transaction) -> BatchStep:
            if self._rows.create(transaction, fresh):
                return fresh
            record = self._locked(transaction, step)
            if _terms(record.budget) != _terms(fresh.budget):
                raise StoreError(f"{step!r} began under another policy or mode; neither may change")
            if take_over and record.budget.status in RUNNING:
                record = advance(step, record, fault.Crash()).state
            restarted = advance(step, record, fault.Restart()).state
            self._rows.keep_attempt(transaction, record)
            return self._rows.save(transaction, restarted)

        record = self._run(operation)
        return BatchAttempt(self._backend, self._rows, record, stop or Event(), on_skip)

    def find(self, step: str, *, connection: Caller | None = None) -> BatchStep | None:
        """Read a batch step, if it has begun."""
        step = checked_name(step)
        return self._run(
            lambda transaction: self._rows.load(transaction, step, lock=False),
            connection,
            read_only=True,
        )

    def attempts(self, step: str, *, connection: Caller | None = None) -> list[BatchStep]:
        """List a step's earlier attempts as they ended, then the current one."""
        step = checked_name(step)

        def operation(transaction: Transaction) -> list[BatchStep]:
            current = self._rows.load(transaction, step, lock=False)
            if current is None:
                return []
            earlier = self._rows.earlier_attempts(transaction, step, of=current.budget.attempt)
            return [*earlier, current]

        return self._run(operation, connection, read_only=True)

    def recover(
        self,
        step: str,
        *,
        applied: bool,
        actor: str | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> BatchStep:
        """Say whether the commit in doubt landed, so that the step can be restarted."""

        def operation(transaction: Transaction) -> BatchStep:
            change = self.apply(step, fault.Recover(applied), connection=transaction.connection)
            at, details = transaction.now(now), {"applied": applied}
            transaction.audit(
                "fault", self.name, step, "recover", at=at, actor=actor, details=details
            )
            return change.state

        return self._run(operation, connection)

    def apply(
        self,
        step: str,
        command: fault.Command,
        *,
        checkpoint: Json = None,
        attempt: int | None = None,
        connection: Caller | None = None,
    ) -> Accepted[BatchStep, fault.Effect]:
        """Store one command, for a runner of your own, which then performs the effects.

        `checkpoint` goes with a `Commit`. Given `attempt`, no other attempt is touched.
        """
        step, command = checked_name(step), checked_command(command)
        reached = checked_checkpoint(checkpoint)
        if reached is not None and not isinstance(command, fault.Commit):
            raise StoreError(f"a checkpoint goes with a commit, not with {command.type}")

        def start(transaction: Transaction) -> Accepted[BatchStep, fault.Effect]:
            change = advance(step, self._rows.load(transaction, step, lock=False), command)
            if not self._rows.create(transaction, change.state):
                raise RejectedError(fault.Reason.ALREADY_STARTED, step)
            return change

        def go_on(transaction: Transaction) -> Accepted[BatchStep, fault.Effect]:
            record = self._locked(transaction, step)
            if attempt is not None and attempt != record.budget.attempt:
                raise AttemptEndedError(record, attempt)
            change = advance(step, record, command, reached)
            if isinstance(command, fault.Restart):
                self._rows.keep_attempt(transaction, record)
            return Accepted(self._rows.save(transaction, change.state), change.effects)

        return self._run(start if isinstance(command, fault.Start) else go_on, connection)

    find_async = asynchronous(find)
    attempts_async = asynchronous(attempts)
    recover_async = asynchronous(recover)
    apply_async = asynchronous(apply)

    def _locked(self, transaction: Transaction, step: str) -> BatchStep:
        record = self._rows.load(transaction, step, lock=True)
        if record is None:
            raise RejectedError(fault.Reason.NOT_STARTED, step)
        return record


def _terms(budget: fault.Budget) -> tuple[fault.Policy, fault.DeliveryMode]:
    return budget.policy, budget.delivery_mode
