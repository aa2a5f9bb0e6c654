"""`Completions`: tell subscribers, at least once, that a task or a workflow has ended."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from duraspec import completion
from duraspec._internal.completion_limits import MAX_BATCH, RETENTION_MS
from duraspec.completion import (
    NEUTRAL,
    DeliveryResult,
    Destination,
    Execution,
    Kind,
    Profile,
    Reason,
    Scope,
    State,
    SubscriptionStatus,
    Target,
    store,
)
from duraspec.completion.store.rules import Operation, Writes, is_valid
from duraspec.core import Json, frozen, is_integer, replace
from duraspec.sql._arguments import choice
from duraspec.sql._asynchronous import asynchronous
from duraspec.sql._backend import Caller
from duraspec.sql._completion._commands import CommandRun
from duraspec.sql._completion._tables import Tables
from duraspec.sql._database import Database
from duraspec.sql._deadline import Deadline, deadline_in
from duraspec.sql._errors import RejectedError, accepted
from duraspec.sql._store import Store, store_names
from duraspec.sql._transaction import Transaction
from duraspec.sql._values import milliseconds, new_id, new_token

_DEFAULT_SCOPE = Scope("default", "default")
_RETENTION = timedelta(milliseconds=RETENTION_MS)


@frozen
class CompletionLease:
    """A lease for one attempt: POST `delivery.body` with `headers`, then settle."""

    delivery: completion.Deliver
    subscription: SubscriptionStatus
    profile: Profile
    """The one that the event was built with."""

    @property
    def headers(self) -> dict[str, str]:
        """The headers of the request."""
        return completion.request_headers(self.delivery, self.profile)

    def result(self, outcome: completion.Outcome) -> DeliveryResult:
        """The attempt's result, for `Completions.settle`."""
        held = self.delivery
        return DeliveryResult(held.subscription_id, held.generation, held.lease_token, outcome)


class Completions(Store):
    """A store of subscriptions to the ends of tasks and workflows.

    A target is a `Target`, or a task's id. `scope` stands wherever a call names none. A refusal
    raises `RejectedError`, whose `reason` is a `duraspec.completion.Reason`.
    """

    def __init__(
        self,
        database: Database,
        name: str = "default",
        *,
        profile: Profile = NEUTRAL,
        scope: Scope = _DEFAULT_SCOPE,
    ) -> None:
        super().__init__(database, name)
        self.profile = profile
        self.scope = scope
        self._tables = Tables(self._backend.schema, name, profile)

    # For applications.

    def configure(
        self, destination: str | Destination, url: str = "", *, scope: Scope | None = None
    ) -> Destination:
        """Bind an alias to a URL, for good. Binding it to the same URL again changes nothing."""
        if not isinstance(destination, Destination):
            destination = completion.http_destination(scope or self.scope, destination, url)
        self._perform(store.Configure(destination), destination.destination)
        return destination

    def track(
        self, target: str | Target, *, scope: Scope | None = None, connection: Caller | None = None
    ) -> None:
        """Say that a target exists, so that it can be subscribed to and ended. May be repeated."""
        command = store.Track(scope or self.scope, _target_of(target))
        self._perform(command, command.target.id, connection=connection)

    def subscribe(
        self,
        target: str | Target,
        destination: str,
        *,
        idempotency_key: str | None = None,
        scope: Scope | None = None,
        subscription_id: str | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> SubscriptionStatus:
        """Subscribe a destination to a target, before or after its end.

        The idempotency key defaults to the destination's alias.
        """
        key = destination if idempotency_key is None else idempotency_key
        request = completion.SubscribeRequest(
            scope or self.scope, _target_of(target), destination, key
        )
        chosen_id = new_id("sub_") if subscription_id is None else subscription_id
        command = store.Subscribe(_given_time(now), chosen_id, request)
        return _statuses_in(self._perform(command, request.target.id, now, connection))[0]

    def end(
        self,
        target: str | Target,
        outcome: str = "succeeded",
        *,
        scope: Scope | None = None,
        correlation_key: str | None = None,
        trace: completion.Trace | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> list[SubscriptionStatus]:
        """End a target now, and return the subscriptions that this activates."""
        named = _target_of(target)
        execution = Execution(
            scope or self.scope,
            named,
            outcome,
            _given_time(now),
            run_id=named.id,
            correlation_key=correlation_key,
            trace=trace,
        )

        def operation(transaction: Transaction) -> list[SubscriptionStatus]:
            ended = replace(execution, terminal_at=transaction.now(now))
            return self.end_execution(ended, now=now, connection=transaction.connection)

        return self._run(operation, connection)

    def end_execution(
        self, execution: Execution, *, now: int | None = None, connection: Caller | None = None
    ) -> list[SubscriptionStatus]:
        """End a target, with the time, run, attempt and lineage that its event should carry."""
        command = store.End(_given_time(now), execution)
        writes = self._perform(command, execution.target.id, now, connection)
        return sorted(map(completion.status, writes.changed), key=lambda each: each.subscription_id)

    def status(self, subscription_id: str, *, scope: Scope | None = None) -> SubscriptionStatus:
        """Read a subscription's status."""
        command = store.GetStatus(scope or self.scope, subscription_id)
        return _statuses_in(self._perform(command, subscription_id))[0]

    # For dispatchers.

    def due_destinations(self, *, now: int | None = None) -> list[Destination]:
        """The destinations that have a subscription due. Idle ones cost nothing."""
        return self._run(lambda each: self._tables.due_destinations(each, now), read_only=True)

    def lease(
        self,
        destination: Destination,
        limit: int = 2,
        *,
        lease_tokens: Sequence[str] | None = None,
        deadline: timedelta | None = None,
        now: int | None = None,
    ) -> list[CompletionLease]:
        """Lease up to `limit` due subscriptions for 30 s, or one for each of `lease_tokens`.

        Past `deadline` it raises `UnavailableError`, and has spent no attempt.
        """
        if lease_tokens is None:
            count = limit if is_integer(limit, 1, MAX_BATCH) else 0
            lease_tokens = [new_token("lease_") for _ in range(count)]
        command = store.LeaseBatch(_given_time(now), destination, tuple(lease_tokens))
        _require_valid(command, destination.destination)

        def operation(transaction: Transaction) -> list[CompletionLease]:
            run = CommandRun(self._tables, transaction, now)
            writes = accepted(run.perform(command), destination.destination)
            statuses = {each.subscription_id: completion.status(each) for each in writes.changed}
            return [
                CompletionLease(
                    each, statuses[each.subscription_id], run.profiles[each.subscription_id]
                )
                for each in writes.effects
                if isinstance(each, completion.Deliver)
            ]

        return self._run(operation, deadline=deadline_in(deadline))

    def settle(
        self,
        results: Iterable[DeliveryResult],
        *,
        deadline: timedelta | None = None,
        now: int | None = None,
    ) -> list[SubscriptionStatus]:
        """Record up to 16 results. Stale ones are skipped, and have no status in the answer.

        Past `deadline` it raises `UnavailableError`, and has recorded none.
        """
        command = store.SettleBatch(_given_time(now), tuple(results))
        return _statuses_in(self._perform(command, "", now, deadline=deadline_in(deadline)))

    # For operators. Changes are audited.

    @staticmethod
    def names(database: Database) -> list[str]:
        """The names of the stores that have a destination."""
        return store_names(database, "completion_destinations")

    def retry(
        self,
        subscription_id: str,
        expected_generation: int,
        *,
        scope: Scope | None = None,
        actor: str | None = None,
        now: int | None = None,
        connection: Caller | None = None,
    ) -> SubscriptionStatus:
        """Rearm a subscription if that generation is exhausted. Asking again changes nothing."""
        request = completion.RetryRequest(scope or self.scope, subscription_id, expected_generation)
        audit = "retry", actor, {"generation": expected_generation}
        command = store.Retry(_given_time(now), request)
        return _statuses_in(self._perform(command, subscription_id, now, connection, audit))[0]

    def retire(
        self,
        target: str | Target,
        *,
        retain: timedelta = _RETENTION,
        scope: Scope | None = None,
        actor: str | None = None,
        now: int | None = None,
    ) -> int:
        """Delete the subscriptions of a target that is long over, hide it, and say how many."""
        scope, named = scope or self.scope, _target_of(target)
        command = store.Retire(_given_time(now), scope, named, milliseconds(retain, "retain"))
        audit = "retire", actor, {**self._tables.of_target(scope, named)}
        return len(self._perform(command, named.id, now, None, audit).removed)

    def subscriptions(
        self,
        *,
        state: State | str | None = None,
        scope: Scope | None = None,
        destination: str | None = None,
        target: str | Target | None = None,
        subscription_id: str | None = None,
        after: str | None = None,
        limit: int = 100,
    ) -> list[SubscriptionStatus]:
        """List subscriptions by id, of every scope unless one is named, `after` the last id."""
        filters = {
            **(self._tables.in_scope(scope) if scope else {}),
            "state": None if state is None else choice(State, state, "state").value,
            "destination": destination,
            "subscription_id": subscription_id,
        }
        index = "completion_by_state" if state and not subscription_id else None
        if target is not None:
            filters |= {"kind": str(_target_of(target).kind), "target_id": _target_of(target).id}
            index = "completion_by_key"
        cursor = None if after is None else {"subscription_id": after}
        table, read = self._tables.subscriptions.table, self._tables.subscription
        leading = "state" if index == "completion_by_state" else None
        page = self._page(table, read, filters, cursor, limit, index, leading=leading)
        return list(map(completion.status, page))

    def targets(
        self, *, scope: Scope | None = None, after: store.Tracked | None = None, limit: int = 100
    ) -> list[store.Tracked]:
        """List targets by scope, kind and id. `after` is the last one seen."""
        tables = self._tables
        filters = tables.in_scope(scope) if scope else {}
        cursor = tables.of_target(after.scope, after.target) if after else None
        return self._page(tables.targets.table, tables.tracked, filters, cursor, limit)

    def destinations(
        self, *, after: Destination | None = None, limit: int = 100
    ) -> list[Destination]:
        """List destinations by scope and alias. `after` is the last one seen."""
        mapping = self._tables.destinations
        cursor = mapping.row(after) if after else None
        return self._page(mapping.table, mapping.record, {}, cursor, limit)

    configure_async = asynchronous(configure)
    track_async = asynchronous(track)
    subscribe_async = asynchronous(subscribe)
    end_async = asynchronous(end)
    end_execution_async = asynchronous(end_execution)
    status_async = asynchronous(status)
    due_destinations_async = asynchronous(due_destinations)
    lease_async = asynchronous(lease)
    settle_async = asynchronous(settle)
    retry_async = asynchronous(retry)
    retire_async = asynchronous(retire)
    subscriptions_async = asynchronous(subscriptions)
    targets_async = asynchronous(targets)
    destinations_async = asynchronous(destinations)

    def _perform(
        self,
        command: Operation,
        subject: str,
        now: int | None = None,
        connection: Caller | None = None,
        audit: tuple[str, str | None, Json] | None = None,
        deadline: Deadline | None = None,
    ) -> Writes:
        _require_valid(command, subject)

        def operation(transaction: Transaction) -> Writes:
            run = CommandRun(self._tables, transaction, now)
            writes = accepted(run.perform(command), subject)
            if audit and (writes.changed or writes.target):
                action, actor, details = audit
                transaction.audit(
                    "completion",
                    self.name,
                    subject,
                    action,
                    at=run.now(),
                    actor=actor,
                    details=details,
                )
            return writes

        read_only = isinstance(command, store.GetStatus)
        return self._run(operation, connection, read_only=read_only, deadline=deadline)


def _given_time(now: int | None) -> int:
    """A command is validated with this, and gets the database's time once its rows are locked."""
    return 0 if now is None else now


def _target_of(target: str | Target) -> Target:
    return target if isinstance(target, Target) else Target(Kind.TASK, target)


def _require_valid(command: Operation, subject: str) -> None:
    if not is_valid(command):
        raise RejectedError(Reason.INVALID_COMMAND, ascii(subject)[:140] if subject else "")


def _statuses_in(writes: Writes) -> list[SubscriptionStatus]:
    return [each.subscription for each in writes.effects if isinstance(each, store.Answer)]
