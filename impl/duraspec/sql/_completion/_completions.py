"""`Completions`: tell subscribers, at least once, that a task or a workflow has ended."""

from collections.abc import Iterable, Sequence
from datetime import timedelta

from duraspec import completion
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
from duraspec.completion._limits import MAX_BATCH, RETENTION_MS
from duraspec.completion.store._commands import Operation, is_valid
from duraspec.completion.store._rules import Writes
from duraspec.core import Json, frozen, is_integer, replace
from duraspec.sql._asynchronous import asynchronous
from duraspec.sql._backend import Caller
from duraspec.sql._completion._listing import read_page
from duraspec.sql._completion._tables import Tables
from duraspec.sql._completion._work import Work
from duraspec.sql._database import Database
from duraspec.sql._errors import RejectedError, StoreError, accepted
from duraspec.sql._store import Store
from duraspec.sql._transaction import Transaction
from duraspec.sql._values import milliseconds, new_id, new_token

_DEFAULT_SCOPE = Scope("default", "default")
_RETENTION = timedelta(milliseconds=RETENTION_MS)


@frozen
class CompletionLease:
    """The right to make one attempt: POST `delivery.body` with `headers`, then settle."""

    delivery: completion.Deliver
    subscription: SubscriptionStatus
    profile: Profile
    """The one that the event was built with."""

    @property
    def headers(self) -> dict[str, str]:
        return completion.request_headers(self.delivery, self.profile)

    def result(self, outcome: completion.Outcome) -> DeliveryResult:
        held = self.delivery
        return DeliveryResult(held.subscription_id, held.generation, held.lease_token, outcome)


class Completions(Store):
    """A target is a `Target`, or a task's id. `scope` stands wherever a call names none.

    A refusal raises `RejectedError`, whose `reason` is a `duraspec.completion.Reason`.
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
        if not isinstance(profile, Profile):
            raise StoreError(f"profile should be a duraspec.completion.Profile, not {profile!r}")
        self.profile = profile
        self.scope = scope
        self._tables = Tables(self._backend.schema, name, profile)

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
        command = store.Track(scope or self.scope, _target(target))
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
        """Before or after the target's end. The key defaults to the destination's alias."""
        key = destination if idempotency_key is None else idempotency_key
        request = completion.SubscribeRequest(
            scope or self.scope, _target(target), destination, key
        )
        chosen_id = new_id("sub_") if subscription_id is None else subscription_id
        command = store.Subscribe(_given(now), chosen_id, request)
        return _statuses(self._perform(command, request.target.id, now, connection))[0]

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
        named = _target(target)
        execution = Execution(
            scope or self.scope,
            named,
            outcome,
            _given(now),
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
        """As `end`, with the time, run, attempt and lineage that the event should carry."""
        command = store.End(_given(now), execution)
        writes = self._perform(command, execution.target.id, now, connection)
        return sorted(map(completion.status, writes.changed), key=lambda each: each.subscription_id)

    def status(self, subscription_id: str, *, scope: Scope | None = None) -> SubscriptionStatus:
        command = store.GetStatus(scope or self.scope, subscription_id)
        return _statuses(self._perform(command, subscription_id))[0]

    def lease(
        self,
        destination: Destination,
        limit: int = 2,
        *,
        lease_tokens: Sequence[str] | None = None,
        now: int | None = None,
    ) -> list[CompletionLease]:
        """Lease up to `limit` due subscriptions for 30 s, or one for each of `lease_tokens`."""
        if not isinstance(destination, Destination):
            raise StoreError("destination should be the Destination that `configure` returned")
        if lease_tokens is None:
            count = limit if is_integer(limit, 1, MAX_BATCH) else 0
            lease_tokens = [new_token("lease_") for _ in range(count)]
        command = store.LeaseBatch(_given(now), destination, tuple(lease_tokens))
        _require_valid(command, destination.destination)

        def operation(transaction: Transaction) -> list[CompletionLease]:
            work = Work(self._tables, transaction, now)
            writes = accepted(work.perform(command), destination.destination)
            statuses = {each.subscription_id: completion.status(each) for each in writes.changed}
            return [
                CompletionLease(
                    each, statuses[each.subscription_id], work.profiles[each.subscription_id]
                )
                for each in writes.effects
                if isinstance(each, completion.Deliver)
            ]

        return self._run(operation)

    def settle(
        self, results: Iterable[DeliveryResult], *, now: int | None = None
    ) -> list[SubscriptionStatus]:
        """Record up to 16 results. Stale ones are skipped, and have no status in the answer."""
        return _statuses(self._perform(store.SettleBatch(_given(now), tuple(results)), "", now))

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
        """Rearm that generation if it is exhausted. Asking again changes nothing."""
        request = completion.RetryRequest(scope or self.scope, subscription_id, expected_generation)
        audit = "retry", actor, {"generation": expected_generation}
        command = store.Retry(_given(now), request)
        return _statuses(self._perform(command, subscription_id, now, connection, audit))[0]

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
        scope, named = scope or self.scope, _target(target)
        command = store.Retire(_given(now), scope, named, milliseconds(retain, "retain"))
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
        """A page in order of id, of every scope unless one is named, `after` the last id seen."""
        if state is not None and state not in tuple(State):
            raise StoreError(f"state should be one of {', '.join(State)}, not {state!r}")
        filters = {
            "store": self.name,
            **(self._tables.in_scope(scope) if scope else {}),
            "state": state and str(state),
            "destination": destination,
            "subscription_id": subscription_id,
        }
        if target is not None:
            filters |= {"kind": str(_target(target).kind), "target_id": _target(target).id}
        cursor = {} if after is None else {"subscription_id": after}
        tables = self._tables
        found = read_page(
            self._backend, tables.subscriptions, tables.subscription, filters, cursor, limit
        )
        return list(map(completion.status, found))

    def targets(
        self, *, scope: Scope | None = None, after: store.Tracked | None = None, limit: int = 100
    ) -> list[store.Tracked]:
        """A page in order of scope, kind and id. `after` is the last one seen."""
        tables = self._tables
        filters = tables.in_scope(scope) if scope else {"store": self.name}
        cursor = tables.of_target(after.scope, after.target) if after else {}
        return read_page(self._backend, tables.targets, tables.tracked, filters, cursor, limit)

    def destinations(
        self, *, after: Destination | None = None, limit: int = 100
    ) -> list[Destination]:
        """A page in order of scope and alias. `after` is the last one seen."""
        mapping = self._tables.destinations
        cursor = mapping.row(after) if after else {}
        return read_page(
            self._backend, mapping, mapping.record, {"store": self.name}, cursor, limit
        )

    def _perform(
        self,
        command: Operation,
        subject: str,
        now: int | None = None,
        connection: Caller | None = None,
        audit: tuple[str, str | None, Json] | None = None,
    ) -> Writes:
        _require_valid(command, subject)

        def operation(transaction: Transaction) -> Writes:
            work = Work(self._tables, transaction, now)
            writes = accepted(work.perform(command), subject)
            if audit and (writes.changed or writes.target):
                action, actor, details = audit
                transaction.audit(
                    "completion",
                    self.name,
                    subject,
                    action,
                    at=work.now(),
                    actor=actor,
                    details=details,
                )
            return writes

        return self._run(operation, connection, read_only=isinstance(command, store.GetStatus))

    configure_async = asynchronous(configure)
    track_async = asynchronous(track)
    subscribe_async = asynchronous(subscribe)
    end_async = asynchronous(end)
    end_execution_async = asynchronous(end_execution)
    status_async = asynchronous(status)
    retry_async = asynchronous(retry)


def _given(now: int | None) -> int:
    """A command is validated with this, and gets the database's time once its rows are locked."""
    return 0 if now is None else now


def _target(target: str | Target) -> Target:
    return target if isinstance(target, Target) else Target(Kind.TASK, target)


def _require_valid(command: Operation, subject: str) -> None:
    if not is_valid(command):
        raise RejectedError(Reason.INVALID_COMMAND, ascii(subject)[:140] if subject else "")


def _statuses(writes: Writes) -> list[SubscriptionStatus]:
    return [each.subscription for each in writes.effects if isinstance(each, store.Answer)]
