"""`Outbox`: what applications, dispatchers and operators call."""

import inspect
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import Any, ClassVar, Self, TypeAlias, TypeVar, Unpack

from duraspec._internal.outbox_limits import MOST_IN_A_BATCH, MOST_LISTED, is_id
from duraspec.core import Data, Json, Malformed, Rejected, is_integer
from duraspec.outbox import (
    Acknowledged,
    Corruption,
    Delivery,
    Event,
    Message,
    Outcome,
    Retryable,
    State,
    store,
)
from duraspec.outbox.store import CapacityReply, Policy, Reason, Settings
from duraspec.outbox.store.rules import Change, Control
from duraspec.sql._asynchronous import asynchronous
from duraspec.sql._backend import Caller
from duraspec.sql._database import Database
from duraspec.sql._errors import CommitUnknownError, CorruptRowError, RejectedError, StoreError
from duraspec.sql._outbox import (
    _admission,
    _changes,
    _claiming,
    _destinations,
    _history,
    _messages,
    _reading,
)
from duraspec.sql._outbox._deliveries import Deliveries, EventSink, Stored, require_valid
from duraspec.sql._outbox._mapping import PHASES
from duraspec.sql._outbox._messages import MessageOptions
from duraspec.sql._outbox._queries import queries_for
from duraspec.sql._outbox._results import (
    Attempt,
    Changed,
    Due,
    Enqueued,
    PastAttempt,
    ReceiptPage,
    Swept,
)
from duraspec.sql._outbox._settings import PolicyOptions, SettingsTable, policy_from
from duraspec.sql._rows import report
from duraspec.sql._store import Store, store_names
from duraspec.sql._transaction import Transaction
from duraspec.sql._values import instant, milliseconds, new_token

Result = TypeVar("Result")
AnyAttempt: TypeAlias = Attempt | store.Attempt
"""What `claim` gave, or just the delivery's id and the token."""
Answer: TypeAlias = Attempt | Rejected[Any]
States: TypeAlias = Iterable[State | str] | State | str

_A_CLAIM = f"a claim of 1 to {MOST_IN_A_BATCH} deliveries"
_OF_INTEREST = tuple(state for state in State if state not in (State.ACKNOWLEDGED, State.CANCELLED))


class Outbox(Store):
    """An outbox: messages that commit with your own writes, and are sent until they are settled.

    Making one touches nothing. Until `configure` is called it has no backlog limit, retries for a
    day, parks a delivery whose result was lost, and keeps the resolved ones for a week.

    `on_event(event, receipt, connection)` is called for each change, within its transaction.
    """

    _default_options: ClassVar[PolicyOptions] = {}
    _payload_limit: ClassVar[int | None] = None

    def __init__(
        self, database: Database, name: str = "default", *, on_event: EventSink | None = None
    ) -> None:
        super().__init__(database, name)
        if inspect.iscoroutinefunction(on_event):
            raise StoreError("on_event should be a plain function: it runs within a transaction")
        self._sink = on_event
        self._queries = queries_for(self._backend.schema)
        default_policy = policy_from(**self._default_options)
        self._settings = SettingsTable(self._table("outboxes"), name, default_policy)

    # For applications.

    message = staticmethod(_messages.message)

    def enqueue(
        self,
        destination: str,
        kind: str,
        payload: Json,
        *,
        connection: Caller | None = None,
        now: int | None = None,
        **options: Unpack[MessageOptions],
    ) -> Enqueued:
        """Add a message. With `connection` it joins your transaction, and you commit."""
        message = self.message(destination, kind, payload, **options)
        return self.enqueue_batch([message], connection=connection, now=now)[0]

    def enqueue_batch(
        self,
        messages: Iterable[Message],
        *,
        connection: Caller | None = None,
        now: int | None = None,
    ) -> list[Enqueued]:
        """Add up to 1,000 messages from `Outbox.message`: all of them, or none."""
        batch = tuple(messages)
        if not batch:
            return []
        if not all(isinstance(each, Message) for each in batch):
            raise StoreError("enqueue_batch takes messages made by Outbox.message")
        recent = self._settings.recent()
        lone = len(batch) == 1 and batch[0].ordering_key is None
        one_write = bool(lone and recent and recent.policy.unlimited_backlog)

        def operation(rows: Deliveries) -> list[Enqueued]:
            if one_write and recent:  # Without a transaction, a limit could not be kept.
                rows.settings = recent
            return _admission.enqueue(rows, batch, now, self._payload_limit)

        return self._with_rows(operation, connection, one_write=one_write)

    def configure(
        self,
        policy: Policy | None = None,
        *,
        namespace: str | None = None,
        owner_id: str | None = None,
        **options: Unpack[PolicyOptions],
    ) -> Self:
        """Replace the whole stored policy. Other processes follow within a second.

        Give options, or a `Policy` of the specification. Deliveries already enqueued keep their
        attempts and time-outs. The namespace and the owner appear in receipts, and never change.
        """
        if policy is not None and options:
            raise StoreError("give a policy or options, not both")
        chosen = policy or policy_from(**(self._default_options | options))

        def operation(transaction: Transaction) -> Settings:
            names = self._settings.owner(transaction)
            command = store.Open(
                names.namespace if namespace is None else namespace,
                names.owner_id if owner_id is None else owner_id,
                chosen,
            )
            require_valid(command, chosen, "the policy, namespace or owner")
            in_use = _reading.last_number(transaction, self._queries, self.name) is not None
            return self._settings.open(transaction, command, in_use=in_use)

        self._settings.remember(self._run(operation))
        return self

    def settings(self) -> Settings:
        """The policy, namespace and owner as they are stored now."""
        return self._run(self._settings.read, read_only=True).settings

    def is_configured(self) -> bool:
        """Whether `configure` has ever been called for this outbox."""
        return self._run(self._settings.read, read_only=True).stored

    # For dispatchers. Each commits by itself: a lease in a longer transaction would fence nothing.

    def claim(
        self,
        limit: int = 100,
        *,
        except_destinations: Iterable[str] = (),
        attempt_tokens: Sequence[str] | None = None,
        begin: bool = False,
        now: int | None = None,
    ) -> list[Attempt]:
        """Lease up to `limit` due deliveries, or one for each of the tokens if you bring them.

        With `begin`, the same commit also records that their sends are about to start.
        """
        tokens = _new_tokens(limit) if attempt_tokens is None else tuple(attempt_tokens)
        return self._claim(_claiming.claim, tokens, tuple(except_destinations), begin, now)

    def claim_from(
        self,
        quotas: Mapping[str, int],
        *,
        suspects: bool | None = None,
        begin: bool = False,
        now: int | None = None,
    ) -> list[Attempt]:
        """Lease up to so many deliveries for each destination, reading no other's backlog.

        A suspect is a delivery whose last send was cut off by a crash. `suspects=False` leaves
        those out. `True` takes only those, and alone one that cannot afford another crash.
        """
        if not all(is_id(name) and is_integer(most) for name, most in quotas.items()):
            raise RejectedError(Reason.INVALID_INPUT, "quotas, a count for each destination")
        wanted = {name: most for name, most in quotas.items() if most}
        if not wanted:
            return []
        claim = partial(_claiming.claim_from, quotas=wanted, suspects=suspects)
        return self._claim(claim, _new_tokens(sum(wanted.values())), (), begin, now)

    def due(self, *, now: int | None = None) -> Due:
        """Say where there is work now, at a cost that does not grow with what waits for later."""
        return self._with_rows(
            lambda rows: _reading.due(rows, rows.transaction.follow_indexes(now)), read_only=True
        )

    def due_in(self, *, now: int | None = None) -> dict[str, int]:
        """For each destination with a waiting delivery, the milliseconds until its first is due.

        A paused destination is left out. This is a hint: a delivery that a claim has yet to find
        corrupt, or behind its ordering key, counts too.
        """

        def operation(rows: Deliveries) -> dict[str, int]:
            return _reading.due_in(rows, rows.transaction.follow_indexes(now))

        return self._with_rows(operation, read_only=True)

    def next_due(self, *, except_destinations: Iterable[str] = ()) -> int | None:
        """When the first claimable delivery is, or was, due. `None` if none waits."""
        excepted = tuple(except_destinations)

        def operation(rows: Deliveries) -> int | None:
            rows.transaction.follow_indexes()
            return _claiming.next_due(rows, excepted)

        return self._with_rows(operation, read_only=True)

    def begin(self, attempts: Iterable[AnyAttempt], *, now: int | None = None) -> list[Answer]:
        """Record that the sends are about to start. Send only those that are not `Rejected`."""
        given = list(attempts)
        return self._advance_each(
            given,
            lambda at: [store.Begin(at, each.delivery_id, each.attempt_token) for each in given],
            now,
        )

    def settle(
        self,
        outcomes: Iterable[tuple[AnyAttempt, Outcome | Malformed]],
        *,
        skip_locked: bool = False,
        now: int | None = None,
    ) -> list[Answer]:
        """Record what came of the sends. Each is accepted or `Rejected` by itself.

        With `skip_locked`, one whose row another transaction holds is `Rejected` as `row_locked`,
        and can be given again.
        """
        given = list(outcomes)
        return self._advance_each(
            [attempt for attempt, _ in given],
            lambda at: [
                store.Settle(at, attempt.delivery_id, attempt.attempt_token, outcome)
                for attempt, outcome in given
            ],
            now,
            skip_locked,
            may_fail=not all(isinstance(outcome, Acknowledged) for _, outcome in given),
        )

    def defer(
        self,
        deferrals: Iterable[tuple[AnyAttempt, Retryable]],
        *,
        skip_locked: bool = False,
        now: int | None = None,
    ) -> list[Answer]:
        """Give back attempts that had no effect, unspent, each for its `retry_after_ms`."""
        given = list(deferrals)
        return self._advance_each(
            [attempt for attempt, _ in given],
            lambda at: [
                store.Defer(
                    at, it.delivery_id, it.attempt_token, why.retry_after_ms or 0, why.message
                )
                for it, why in given
            ],
            now,
            skip_locked,
        )

    def heartbeat(
        self,
        attempts: Iterable[AnyAttempt],
        *,
        transport_activity: Data | None = None,
        skip_locked: bool = False,
        now: int | None = None,
    ) -> list[Answer]:
        """Renew the leases. An answer's `state` tells whether somebody asked to cancel."""
        given = list(attempts)
        return self._advance_each(
            given,
            lambda at: [
                store.Heartbeat(at, each.delivery_id, each.attempt_token, transport_activity)
                for each in given
            ],
            now,
            skip_locked,
        )

    def sweep(self, *, now: int | None = None) -> Swept:
        """`expire` and then `retire`. If deleting fails, the leases end before that is raised."""

        def operation(rows: Deliveries) -> Swept:
            at = _start_sweep(rows, now)
            return Swept(_changes.expire(rows, at), _changes.retire(rows, at))

        try:
            return self._with_rows(operation)
        except StoreError:
            self.expire(now=now)
            raise

    def expire(
        self,
        *,
        except_tokens: Container[str] = (),
        deduplicates: Callable[[str], bool] | None = None,
        now: int | None = None,
    ) -> tuple[Event, ...]:
        """End the leases that have run out, but not those with one of these attempt tokens.

        What this parks is retried in the same commit, if its destination `deduplicates`.
        """

        def operation(rows: Deliveries) -> tuple[Event, ...]:
            at = _start_sweep(rows, now)
            events = _changes.expire(rows, at, except_tokens)
            return events + (
                _changes.unpark(rows, events, deduplicates, at) if deduplicates else ()
            )

        return self._with_rows(operation)

    def retire(self, *, now: int | None = None) -> int:
        """Delete one batch of the deliveries that are past retention, and say how many."""
        return self._with_rows(lambda rows: _changes.retire(rows, _start_sweep(rows, now)))

    # For operators. Changes are audited.

    @staticmethod
    def names(database: Database) -> list[str]:
        """The names of the outboxes that hold anything."""
        found = [store_names(database, "outbox_deliveries", phase=it) for it in {*PHASES.values()}]
        found += (store_names(database, table) for table in ("outboxes", "outbox_destinations"))
        return sorted({name for names in found for name in names})

    def get(self, delivery_id: str, *, connection: Caller | None = None) -> Delivery:
        """Read a delivery, payload and token included. `duraspec.outbox.receipt` hides those."""
        found = self._with_rows(
            lambda it: _reading.get(it, delivery_id), connection, read_only=True
        )
        return found.delivery

    def attempts(self, delivery_id: str) -> list[PastAttempt]:
        """Say how each of a delivery's last 20 attempts ended, the oldest first."""

        def operation(rows: Deliveries) -> list[PastAttempt]:
            stored = _reading.get(rows, delivery_id)
            return _history.read(rows.transaction, self._queries.attempts, *stored)

        return self._with_rows(operation, read_only=True)

    def receipts(
        self,
        *,
        states: States | None = None,
        destination: str | None = None,
        kind: str | None = None,
        ordering_key: str | None = None,
        since: datetime | int | None = None,
        until: datetime | int | None = None,
        after: int | None = None,
        limit: int = 100,
    ) -> ReceiptPage:
        """List up to 1,000 deliveries by sequence. Only the filter on states has an index.

        `since` and `until` bound the time of enqueuing. The first is included, and the second not.
        """
        wanted = tuple(State) if states is None else _states(states)
        equal = {"destination_ref": destination, "kind": kind, "ordering_key": ordering_key}
        times = _times(since=since, until=until)
        if after is not None and not is_integer(after):
            raise RejectedError(Reason.INVALID_INPUT, f"after={after!r}")

        def operation(rows: Deliveries) -> ReceiptPage:
            rows.require_valid(store.List(wanted, limit), f"limit={limit!r}")
            rows.transaction.follow_indexes()
            most = min(limit, MOST_LISTED)
            found = _reading.in_order(rows, most + 1, wanted, after or 0, **equal, **times)
            return _reading.page_of(rows, found, most)

        return self._with_rows(operation, read_only=True)

    def counts(self, states: States = _OF_INTEREST) -> dict[State, int]:
        """Count the deliveries in each state: by default, not the acknowledged or cancelled."""
        wanted = _states(states)
        return self._with_rows(lambda rows: _reading.counts(rows, wanted), read_only=True)

    def capacity(self) -> CapacityReply:
        """Say how many deliveries are open, and how many more fit.

        Only an outbox that always had a limit counts `enqueued`. Otherwise it is a last sequence.
        """
        return self._with_rows(_reading.capacity, read_only=True)

    def export(self) -> store.Store:
        """The whole outbox as a state of `duraspec.outbox.store`, for tests and small outboxes."""
        return self._with_rows(_reading.export, read_only=True)

    def cancel(
        self,
        delivery_id: str,
        *,
        reason: str | None = None,
        actor: str | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> Changed:
        """Stop a delivery. If its send has begun, this can only ask."""
        return self._operate(
            lambda at: store.Cancel(at, delivery_id, reason), actor, now, connection
        )

    def retry(
        self,
        delivery_id: str,
        *,
        actor: str | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> Changed:
        """Give a parked, dead-lettered or rejected delivery at least one more attempt."""
        return self._operate(
            lambda at: store.OperatorRetry(at, delivery_id), actor, now, connection
        )

    def dead_letter(
        self,
        delivery_id: str,
        *,
        reason: str | None = None,
        actor: str | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> Changed:
        """Give up on a parked delivery."""
        return self._operate(
            lambda at: store.OperatorDeadLetter(at, delivery_id, reason), actor, now, connection
        )

    def skip(
        self,
        delivery_id: str,
        *,
        actor: str | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> Changed:
        """Let the later deliveries of its ordering key go ahead of one that failed."""
        return self._operate(lambda at: store.OperatorSkip(at, delivery_id), actor, now, connection)

    def resend(
        self,
        delivery_id: str,
        *,
        new_id: bool = False,
        actor: str | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> Changed:
        """Send an acknowledged delivery again. A receiver that deduplicates needs a `new_id`."""

        def operation(rows: Deliveries) -> Changed:
            at = rows.transaction.now(now)
            if new_id:
                return _changes.resend_as_new(rows, delivery_id, at, actor)
            return _changes.operate(rows, store.OperatorResend(at, delivery_id), actor)

        return self._with_rows(operation, connection)

    def retry_now(
        self,
        delivery_id: str,
        *,
        actor: str | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> Changed:
        """Make a delivery that is backing off due at once."""
        return self._operate(
            lambda at: store.OperatorRetryNow(at, delivery_id), actor, now, connection
        )

    def resend_all(
        self,
        destination: str,
        *,
        since: datetime | int | None = None,
        until: datetime | int | None = None,
        new_ids: bool = False,
        actor: str | None = None,
    ) -> int:
        """Resend a destination's acknowledged deliveries from a span of time, and count them."""
        resend = partial(self.resend, new_id=new_ids, actor=actor)
        return self._for_each(resend, State.ACKNOWLEDGED, destination, since, until)

    def retry_all_now(
        self,
        destination: str,
        *,
        since: datetime | int | None = None,
        until: datetime | int | None = None,
        actor: str | None = None,
    ) -> int:
        """End the backoff of a destination's deliveries from a span of time, and count them."""
        retry_now = partial(self.retry_now, actor=actor)
        return self._for_each(retry_now, State.RETRY_SCHEDULED, destination, since, until)

    # For destinations. Messages that wait because of these spend no attempts.

    def pause(
        self,
        destination: str,
        *,
        reason: str | None = None,
        actor: str | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> None:
        """Let no worker claim a destination's deliveries until `resume`."""
        self._control(
            lambda at: store.Pause(at, destination), now, connection, actor, reason=reason
        )

    def resume(
        self,
        destination: str,
        *,
        actor: str | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> None:
        """End a destination's pause, and any hold."""
        self._control(lambda at: store.Resume(at, destination), now, connection, actor)

    def hold(
        self,
        destination: str,
        duration: timedelta,
        *,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> None:
        """Let no worker claim a destination's deliveries for at least this long."""
        self._control(
            lambda at: store.Hold(at, destination, milliseconds(duration)), now, connection
        )

    def set_rate(
        self,
        destination: str,
        per_second: float | int | None,
        *,
        actor: str | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> None:
        """Limit how many attempts all workers together make at a destination. `None` lifts it."""
        if per_second is not None and not 1e-4 <= per_second <= 1e6:
            raise StoreError("per_second should be from 0.0001 to 1,000,000, or None")
        interval = None if per_second is None else round(1e6 / per_second)
        command_at = partial(store.SetRate, destination=destination, interval_us=interval)
        self._control(command_at, now, connection, actor, per_second=per_second)

    def destinations(self) -> list[store.DestinationControl]:
        """List the destinations that are paused, have a rate limit, or have been held."""
        return list(self._with_rows(_destinations.read, read_only=True).values())

    enqueue_async = asynchronous(enqueue)
    enqueue_batch_async = asynchronous(enqueue_batch)
    configure_async = asynchronous(configure)
    settings_async = asynchronous(settings)
    is_configured_async = asynchronous(is_configured)
    claim_async = asynchronous(claim)
    claim_from_async = asynchronous(claim_from)
    due_async = asynchronous(due)
    due_in_async = asynchronous(due_in)
    next_due_async = asynchronous(next_due)
    begin_async = asynchronous(begin)
    settle_async = asynchronous(settle)
    defer_async = asynchronous(defer)
    heartbeat_async = asynchronous(heartbeat)
    sweep_async = asynchronous(sweep)
    expire_async = asynchronous(expire)
    retire_async = asynchronous(retire)
    get_async = asynchronous(get)
    attempts_async = asynchronous(attempts)
    receipts_async = asynchronous(receipts)
    counts_async = asynchronous(counts)
    capacity_async = asynchronous(capacity)
    cancel_async = asynchronous(cancel)
    retry_async = asynchronous(retry)
    dead_letter_async = asynchronous(dead_letter)
    skip_async = asynchronous(skip)
    resend_async = asynchronous(resend)
    retry_now_async = asynchronous(retry_now)
    resend_all_async = asynchronous(resend_all)
    retry_all_now_async = asynchronous(retry_all_now)
    pause_async = asynchronous(pause)
    resume_async = asynchronous(resume)
    hold_async = asynchronous(hold)
    set_rate_async = asynchronous(set_rate)
    destinations_async = asynchronous(destinations)

    def _with_rows(
        self,
        operation: Callable[[Deliveries], Result],
        connection: Caller | None = None,
        *,
        read_only: bool = False,
        one_write: bool = False,
    ) -> Result:
        def run(transaction: Transaction) -> Result:
            return operation(
                Deliveries(transaction, self._queries, self.name, self._settings, self._sink)
            )

        return self._run(
            run, connection, read_only=read_only, one_write=one_write and not self._sink
        )

    def _operate(
        self,
        command_at: Callable[[int], Change],
        actor: str | None,
        now: int | None,
        connection: Caller | None,
    ) -> Changed:
        def operation(rows: Deliveries) -> Changed:
            return _changes.operate(rows, command_at(rows.transaction.now(now)), actor)

        return self._with_rows(operation, connection)

    def _control(
        self,
        command_at: Callable[[int], Control],
        now: int | None,
        connection: Caller | None,
        actor: str | None = None,
        **details: object,
    ) -> None:
        def operation(rows: Deliveries) -> None:
            _destinations.change(rows, command_at(rows.transaction.now(now)), actor, details)

        self._with_rows(operation, connection)

    def _for_each(
        self,
        act: Callable[[str], object],
        state: State,
        destination: str,
        since: datetime | int | None,
        until: datetime | int | None,
    ) -> int:
        """The ids are read first: workers put more deliveries into the state meanwhile."""
        read = partial(
            self.receipts, states=state, destination=destination, since=since, until=until
        )
        page, ids, done = ReceiptPage((), 0), list[str](), 0
        while page.after is not None:
            page = read(after=page.after, limit=MOST_LISTED)
            ids += (each.label.delivery_id for each in page.receipts)
        for delivery_id in ids:
            try:
                act(delivery_id)
                done += 1
            except RejectedError as error:
                if error.reason is Reason.BACKLOG_FULL:
                    raise  # Any other refusal means that the delivery has moved on.
        return done

    @property
    def _identity(self) -> object:
        """Tells this outbox's attempts from those of another, whose row numbers mean nothing."""
        return self._queries, self.name

    def _claim(
        self,
        claim: Callable[[Deliveries, store.ClaimBatch], list[_claiming.Claim]],
        tokens: tuple[str, ...],
        excepted: tuple[str, ...],
        begin: bool,
        now: int | None,
    ) -> list[Attempt]:
        kind = store.ClaimAndBegin if begin else store.ClaimBatch
        identity, attempts = self._identity, list[Attempt]()

        def operation(rows: Deliveries) -> None:
            command = kind(rows.transaction.follow_indexes(now), tokens, excepted)
            rows.require_valid(command, _A_CLAIM)
            attempts[:] = [
                Attempt(verdict.state, verdict.effects, token, (identity, number))
                for (number, verdict), token in zip(claim(rows, command), tokens, strict=False)
            ]

        try:
            self._with_rows(operation)
        except CommitUnknownError as error:
            error.attempts = attempts
            raise
        return attempts

    def _advance_each(
        self,
        attempts: Sequence[AnyAttempt],
        commands_at: Callable[[int], Sequence[Change]],
        now: int | None,
        skip_locked: bool = False,
        may_fail: bool = False,
    ) -> list[Answer]:
        if not attempts:
            return []
        identity = self._identity
        remembered = {
            each.delivery_id: Stored(each._row[1], each.delivery)
            for each in attempts
            if isinstance(each, Attempt) and each._row[0] == identity
        }

        def operation(rows: Deliveries) -> list[_changes.Decided]:
            commands = commands_at(rows.transaction.estimated_now(now))
            return _changes.advance(rows, commands, remembered, skip_locked)

        # With no ordering key to pass on and no failure to record, the changes are one statement.
        one_write = (
            (skip_locked or len(attempts) == 1)  # Otherwise it could wait, half committed.
            and len(remembered) == len(attempts)
            and not may_fail
            and all(each.delivery.label.ordering_key is None for each in remembered.values())
        )
        decided = self._with_rows(operation, one_write=one_write)
        return [
            _answer(verdict, attempt.attempt_token, (identity, number))
            for (number, verdict), attempt in zip(decided, attempts, strict=True)
        ]


def _start_sweep(rows: Deliveries, now: int | None) -> int:
    rows.read_settings()  # Deleting cannot be undone, so it never goes by a remembered policy.
    command = store.Maintain(rows.transaction.follow_indexes(now))
    rows.require_valid(command, "now")
    return command.now


def _answer(verdict: Any, token: str, row: tuple[object, int]) -> Answer:
    if isinstance(verdict, CorruptRowError):
        report(verdict)
        return Rejected(Corruption.CORRUPT_RECORD)
    if isinstance(verdict, Rejected):
        return verdict
    return Attempt(verdict.state, verdict.effects, token, row)


def _new_tokens(count: int) -> tuple[str, ...]:
    if not is_integer(count, 1, MOST_IN_A_BATCH):
        raise RejectedError(Reason.INVALID_INPUT, _A_CLAIM)
    stem = new_token()
    return tuple(f"{stem}.{position}" for position in range(count))


def _times(**bounds: datetime | int | None) -> dict[str, int]:
    given = {name: instant(each) for name, each in bounds.items() if each is not None}
    if not all(map(is_integer, given.values())):
        raise RejectedError(Reason.INVALID_INPUT, "since and until, as times after 1970")
    return given


def _states(names: States) -> tuple[State, ...]:
    try:
        return tuple(map(State, [names] if isinstance(names, str) else names))
    except ValueError as error:
        subject = f"{error} (choose from {', '.join(State)})"
        raise RejectedError(Reason.INVALID_INPUT, subject) from None
