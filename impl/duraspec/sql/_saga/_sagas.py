"""The store of sagas: every public method, over the functions of the other modules."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta
from typing import Any, TypeVar, Unpack

from sqlalchemy import Executable, Table, func

from duraspec import saga
from duraspec._internal.saga_limits import MOST_CLAIMED, MOST_ITEMS
from duraspec.core import Data, Json, Rejected, is_text, replace
from duraspec.saga import (
    Action,
    Definition,
    Lifecycle,
    Phase,
    Policy,
    RawPayload,
    Saga,
    Status,
    TriggerKind,
    store,
)
from duraspec.saga.store import (
    AuditLine,
    BatchReport,
    CatalogEntry,
    Handled,
    Lease,
    Log,
    Reason,
    Started,
    Summary,
    Tenant,
    rules,
)
from duraspec.sql._arguments import choice
from duraspec.sql._asynchronous import asynchronous
from duraspec.sql._backend import Caller
from duraspec.sql._database import Database
from duraspec.sql._errors import RejectedError, StoreError, accepted
from duraspec.sql._outbox import Outbox
from duraspec.sql._paging import first_sound
from duraspec.sql._saga import _catalog as catalog
from duraspec.sql._saga import _transitions as transitions
from duraspec.sql._saga._catalog import Workflow, name_and_version, named_workflow
from duraspec.sql._saga._outbox import CommandOutbox, outgoing_in
from duraspec.sql._saga._queries import UNFINISHED, tables_for
from duraspec.sql._saga._rows import SagaTimes, summary_in, times_in
from duraspec.sql._saga._start import Answer, StartOptions, start_all
from duraspec.sql._saga._tallies import Stage, count_refusal, count_stages
from duraspec.sql._saga._transitions import Arrival, named_saga, require_valid
from duraspec.sql._saga._unit_of_work import Grant, UnitOfWork
from duraspec.sql._statements import Row
from duraspec.sql._store import Store, store_names
from duraspec.sql._transaction import Transaction
from duraspec.sql._values import data_of, instant, milliseconds, new_id, new_token

Result = TypeVar("Result")

DEFAULT_TENANT = "default"
_PAGE = "a page of 1 to 1,000 rows"


class Sagas(Store):
    """A store of sagas: workflows whose steps run in other services, and are undone on failure.

    Their commands wait in `outbox`, for a dispatcher. A refusal raises `RejectedError`.
    A silent participant is asked again for as long as `patience`, within the limits on attempts
    that `policy` was given. With `patience=None`, the policy alone decides.
    """

    def __init__(
        self,
        database: Database,
        name: str = "default",
        *,
        policy: Policy = rules.DEFAULT_POLICY,
        patience: timedelta | None = timedelta(days=1),
    ) -> None:
        super().__init__(database, name)
        if not is_text(name, 250):
            raise StoreError("the name of a store of sagas has at most 250 bytes")
        self.policy = policy
        self._patience_ms = milliseconds(patience, "patience")
        if self._patience_ms is not None and self._patience_ms < 1:
            raise StoreError("patience should be positive, or None")
        self._commands = CommandOutbox(database, f"sagas.{name}")
        self.outbox: Outbox = self._commands
        self._tables = tables_for(self._backend.schema)

    @staticmethod
    def names(database: Database) -> list[str]:
        """List the stores of sagas that a database holds."""
        return store_names(database, "saga_tenants")

    # Starting

    def start(
        self,
        workflow: Workflow,
        business_key: str,
        *,
        input: Json = None,
        raw_payload: RawPayload | None = None,
        saga_id: str | None = None,
        trigger: tuple[TriggerKind, str] | None = None,
        **options: Unpack[StartOptions],
    ) -> Started:
        """Start the one saga of this business key. With `connection` it joins your transaction."""
        request = _request(workflow, options, business_key, input, saga_id)
        kind, trigger_id = trigger or (request.trigger_kind, request.trigger_id)
        request = replace(
            request,
            raw_payload=raw_payload,
            trigger_kind=choice(TriggerKind, kind, "trigger"),
            trigger_id=trigger_id,
        )
        (answer,) = self._start(workflow, [request], options)
        return accepted(answer, f"the start of {business_key[:256]!r}")

    def start_batch(
        self,
        workflow: Workflow,
        starts: Iterable[tuple[str, Json]],
        **options: Unpack[StartOptions],
    ) -> list[Started | Rejected[Any]]:
        """Start a saga for each of up to 1,000 pairs of business key and input.

        They share one transaction, but each is `Started` or `Rejected` by itself.
        """
        requests = [_request(workflow, options, key, given) for key, given in starts]
        if len(requests) > MOST_ITEMS:
            raise RejectedError(Reason.INVALID_REQUEST, f"more than {MOST_ITEMS} starts")
        return self._start(workflow, requests, options) if requests else []

    def start_scheduled(
        self,
        workflow: Workflow,
        task_name: str,
        scheduled_at: datetime | int,
        objects: Iterable[tuple[str, Json] | store.Turn],
        *,
        max_items: int | None = None,
        stop_at: datetime | int | None = None,
        is_leader: Callable[[], bool] = lambda: True,
        tenant: str = DEFAULT_TENANT,
    ) -> BatchReport:
        """Start a saga for each pair of object id and input. A repeated task starts no more."""
        given, until = list(objects), None if stop_at is None else instant(stop_at)
        command = store.StartScheduled(
            tenant,
            *name_and_version(workflow),
            task_name,
            instant(scheduled_at),
            (),
            max_items,
            until,
        )
        require_valid(command, "the task's name, time or max_items")

        def turn_at(position: int) -> store.Turn:
            each = given[position]
            if isinstance(each, store.Turn):
                return each
            return store.Turn(each[0], new_id(), self.database.now(), is_leader(), _data(each[1]))

        def start_one(request: store.Start) -> Answer:
            try:
                return self._start(workflow, [request], {"now": request.now})[0]
            except RejectedError as error:
                reason: Any = error.reason
                return Rejected(reason)

        return rules.run_scheduled(command, len(given), turn_at, start_one)

    # Running

    def receive(
        self,
        results: Iterable[Arrival],
        *,
        authority: Grant = None,
        connection: Caller | None = None,
        now: int | None = None,
    ) -> list[Handled]:
        """Apply up to 1,000 results in one transaction. Acknowledge each that is not refused.

        A paused saga keeps its result, and applies it when it is resumed.
        """
        arrivals = list(results)
        if not arrivals:
            return []
        if len(arrivals) > MOST_ITEMS:
            raise RejectedError(store.Reason.INVALID_REQUEST, f"more than {MOST_ITEMS} results")
        return self._work(
            lambda work: transitions.receive(work, arrivals, self._policy, authority, now),
            connection,
        )

    def claim_timers(
        self, limit: int = MOST_CLAIMED, *, token: str | None = None, now: int | None = None
    ) -> list[Lease]:
        """Lease up to 32 due timers for a minute, past those that other workers have locked."""
        chosen = new_token() if token is None else token
        return self._work(lambda work: transitions.claim_timers(work, chosen, limit, now))

    def fire_timers(self, leases: Iterable[Lease], *, now: int | None = None) -> list[Handled]:
        """Fire leased timers in one transaction. A paused saga's comes back after 30 seconds."""
        held = tuple(leases)
        if not held:
            return []
        return self._work(lambda work: transitions.fire_timers(work, held, self._policy, now))

    def next_timer_due(self) -> int | None:
        """Give the earliest time at which a timer can be claimed, or `None` if none is armed."""

        def operation(work: UnitOfWork) -> int | None:
            work.transaction.follow_indexes()
            found = work.transaction.execute(self._tables.next_available, {"store": self.name})
            return min((time for time in found.one() if time is not None), default=None)

        return self._work(operation, read_only=True)

    def purge(
        self,
        older_than: timedelta,
        *,
        limit: int = MOST_ITEMS,
        actor: str | None = None,
        now: int | None = None,
    ) -> list[str]:
        """Delete the sagas that ended longest ago, and give their ids. Their keys become free."""
        require_valid(store.Purge(now or 0, limit), f"a purge of 1 to {MOST_ITEMS} sagas")

        def delete(transaction: Transaction, before: int) -> list[str]:
            work, values = self._work_in(transaction), {"store": self.name, "before": before}
            query, order = self._tables.ended, ("ended_at", "saga_id")
            old = first_sound(transaction, query, order, work.record_in, limit, values=values)
            keys = [{"saga_id": record.key, "store": self.name} for record in old]
            transaction.delete(self._tables.sagas, keys)
            work.delete_timers(timer for each in old for timer in rules.pending_timers(each))
            return [record.key for record in old]

        return self._purge("saga", delete, older_than, limit, actor, now)

    def purge_inbox(self, saga_id: str) -> None:
        """Forget which results a saga has had. A second, different one is then a conflict."""

        def operation(work: UnitOfWork) -> None:
            work.lock([saga_id])
            work.note(accepted(rules.purge_inbox(work.record(saga_id)), named_saga(saga_id)))
            work.write(now=0)

        self._work(operation)

    def signal(
        self,
        saga_id: str,
        step: str,
        output: Json = None,
        *,
        rejected: str | None = None,
        encode: bool = False,
        actor: str | None = None,
        tenant: str | None = None,
        connection: Caller | None = None,
        now: int | None = None,
    ) -> Handled:
        """End a saga's wait with an output, or turn the saga back with a `rejected` code.

        A signal may come before the saga has reached the wait, and the same one may come twice.
        With an `actor`, it is entered in the audit trail.
        """
        given = _data(output, "output", encode)
        request = store.Signal(
            now or 0, step, given, rejected, tenant, self._policy, saga_id=saga_id
        )
        require_valid(request, "now")
        return self._work(lambda work: transitions.signal(work, request, actor, now), connection)

    # Operating

    def abort(
        self,
        saga_id: str,
        *,
        actor: str,
        reason: str,
        operation_id: str | None = None,
        tenant: str | None = None,
        connection: Caller | None = None,
        now: int | None = None,
    ) -> Handled:
        """Turn back a saga that has not passed its pivot. A step in flight is settled first.

        If that step is the pivot and succeeds, the saga goes on, and its `abort_state` is "lost".
        """
        return self.operate(
            saga_id,
            Action.ABORT,
            actor=actor,
            reason=reason,
            operation_id=operation_id,
            tenant=tenant,
            connection=connection,
            now=now,
        )

    def operate(
        self,
        saga_id: str,
        action: Action | str,
        *,
        actor: str,
        reason: str,
        operation_id: str | None = None,
        permissions: Iterable[str] = tuple(Action),
        tenant: str | None = None,
        expected_version: int | None = None,
        expected_control_version: int | None = None,
        step: str | None = None,
        phase: Phase | str | None = Phase.EXECUTE,
        happened: bool | None = None,
        output: Json = None,
        connection: Caller | None = None,
        now: int | None = None,
    ) -> Handled:
        """Carry out an operator's command on a saga. The same `operation_id` again is a replay.

        For `record_outcome`, `happened` says whether that `phase` of that `step` took effect.
        """
        chosen_id = new_id() if operation_id is None else operation_id
        request = store.Operate(
            now or 0,
            chosen_id,
            actor,
            reason,
            tuple(permissions),
            tenant,
            expected_version,
            expected_control_version,
            self._policy,
            saga_id=saga_id,
            action=choice(Action, action, "action"),
        )
        if request.action == Action.RECORD_OUTCOME:
            chosen = None if phase is None else choice(Phase, phase, "phase")
            given = _data(output, "output")
            request = replace(request, step=step, phase=chosen, happened=happened, output=given)
        elif (step, happened, output) != (None, None, None):
            raise StoreError("step, happened and output go with record_outcome alone")
        require_valid(request, "now, or a record without its step and happened")
        return self._work(lambda work: transitions.operate(work, request, now), connection)

    # Definitions and limits

    def register(
        self, definition: Definition, *, tenant: str = DEFAULT_TENANT, actor: str | None = None
    ) -> CatalogEntry:
        """Publish a definition, and activate it if it is new. Safe at every start of a program."""
        command = _publication(definition, tenant)
        if fault := rules.runnable_fault(definition):
            raise RejectedError(fault, named_workflow(definition.name, definition.version))

        def operation(work: UnitOfWork) -> CatalogEntry:
            entry = catalog.publish(work, command, actor)
            if entry.lifecycle != Lifecycle.CANDIDATE:
                return entry
            return catalog.advance(
                work, store.Advance(*entry.key, Lifecycle.ACTIVE), actor, all_live=True
            )

        return self._work(operation)

    def publish(
        self, definition: Definition, *, tenant: str = DEFAULT_TENANT, actor: str | None = None
    ) -> CatalogEntry:
        """Enter a definition as a candidate. Its name and version stand for it for ever."""
        command = _publication(definition, tenant)
        return self._work(lambda work: catalog.publish(work, command, actor))

    def advance(
        self,
        workflow: str,
        version: int,
        to: Lifecycle | str,
        *,
        live_services: Iterable[str] | None = None,
        tenant: str = DEFAULT_TENANT,
        actor: str | None = None,
    ) -> CatalogEntry:
        """Move a definition one stage on. Without `live_services`, all count as live."""
        stage, live = choice(Lifecycle, to, "to"), tuple(live_services or ())
        command = store.Advance(tenant, workflow, version, stage, live)
        return self._work(lambda work: catalog.advance(work, command, actor, live_services is None))

    def set_limits(
        self,
        *,
        max_unfinished: int | None = None,
        max_actions: int | None = None,
        per: timedelta = timedelta(minutes=1),
        tenant: str = DEFAULT_TENANT,
        actor: str | None = None,
    ) -> None:
        """Replace a tenant's cap on unfinished sagas and its rate of operators' commands."""
        window_ms = milliseconds(per, "per")
        rate = None if max_actions is None else store.ActionRate(max_actions, window_ms)
        require_valid(store.SetLimits(tenant, max_unfinished, rate), "the limits")
        details = {
            "max_unfinished": max_unfinished,
            "max_actions": max_actions,
            "per_ms": window_ms,
        }

        def operation(work: UnitOfWork) -> None:
            catalog.replace_limits(work, Tenant(tenant, max_unfinished, rate))
            work.audit(tenant, "set_limits", actor, details)

        self._work(operation)

    # Reading, which takes no lock

    def get(
        self, saga_id: str, *, tenant: str | None = None, connection: Caller | None = None
    ) -> Saga:
        """Read a whole saga, data included. With `tenant`, another tenant's is `not_found`."""
        found = self._saga_with(connection, saga_id=saga_id)
        if found is None or tenant not in (None, found.tenant_id):
            raise RejectedError(saga.Reason.NOT_FOUND, named_saga(saga_id))
        return found

    def find(
        self,
        workflow: str,
        business_key: str,
        *,
        tenant: str = DEFAULT_TENANT,
        connection: Caller | None = None,
    ) -> Saga | None:
        """Read the saga of a business key, if there is one."""
        return self._saga_with(
            connection, business_key=business_key, workflow=workflow, tenant_id=tenant
        )

    def summaries(
        self,
        *,
        tenant: str = DEFAULT_TENANT,
        status: Status | str | None = None,
        workflow: str | None = None,
        paused: bool | None = None,
        business_key: str | None = None,
        older_than: timedelta | None = None,
        after: str | None = None,
        limit: int = 100,
        permissions: Iterable[str] = (rules.READ,),
    ) -> list[Summary]:
        """List a page of one tenant's sagas, without their data, `after` the last id seen."""
        wanted = None if status is None else choice(Status, status, "status")
        command = store.List(tenant, tuple(permissions), wanted, workflow, paused, after, limit)
        require_valid(command, _PAGE)
        age = milliseconds(older_than, "older_than")

        def operation(transaction: Transaction) -> list[Row]:
            now = transaction.follow_indexes()
            filters: Row = {
                "tenant_id": tenant,
                "workflow": workflow,
                "business_key": business_key,
                "started_before": None if age is None else now - age,
            }
            given = {name: value for name, value in filters.items() if value is not None}
            page = {"store": self.name, "after": after or "", "limit": limit}
            return transaction.rows(self._tables.page(wanted, paused, tuple(given)), given | page)

        return list(map(summary_in, self._run(operation, read_only=True)))

    def audit(
        self,
        saga_id: str,
        log: Log | str = Log.TRANSITIONS,
        *,
        tenant: str = DEFAULT_TENANT,
        after: int = 0,
        limit: int = 100,
        permissions: Iterable[str] = (rules.READ,),
    ) -> list[AuditLine]:
        """List a page of a saga's transitions, controls, operations or conflicts."""
        chosen = choice(Log, log, "log")
        command = store.Audit(tenant, tuple(permissions), saga_id, chosen, after, limit)
        require_valid(command, _PAGE)
        return list(rules.audit_page(self.get(saga_id, tenant=tenant), command))

    def times(self, saga_ids: Iterable[str]) -> dict[str, SagaTimes]:
        """Read when each of these sagas started, moved and ended. Unknown ids are left out."""
        keys = [{"saga_id": saga_id, "store": self.name} for saga_id in saga_ids]
        rows = self._run(lambda each: each.find_many(self._tables.sagas, keys), read_only=True)
        return {row["saga_id"]: times_in(row) for row in rows}

    def counts(self, *, waiting: bool = True) -> dict[Status, int]:
        """Count the unfinished sagas in each status, over all tenants.

        `waiting=False` leaves out those that wait for a signal, and still have time.
        """
        until = self._tables.sagas.c.waiting_until
        is_busy = () if waiting else (func.coalesce(until, 0) <= self.database.now(),)
        rows = self._rows(self._tables.unfinished_by("status").where(*is_busy))
        found = {row["status"]: row["sagas"] for row in rows}
        return {status: found.get(status, 0) for status in UNFINISHED}

    def check_ready(self, definitions: Iterable[Definition]) -> None:
        """Raise unless every unfinished saga has one of these definitions."""
        names = "workflow", "definition_version", "definition_digest"
        columns = [self._tables.sagas.c[name] for name in names]
        rows = self._rows(self._tables.unfinished.with_only_columns(*columns).distinct())
        needed = sorted((row[names[0]], row[names[1]], row[names[2]]) for row in rows)
        known = tuple(definitions)
        if fault := rules.readiness_fault(needed, known):
            lacking = (each for each in needed if rules.readiness_fault([each], known))
            raise RejectedError(
                fault, ", ".join(f"{each[0]} version {each[1]}" for each in lacking)
            )

    def definitions(self) -> list[CatalogEntry]:
        """List the catalog of definitions, by tenant, workflow and version."""
        return self._work(self._definitions, read_only=True)

    def tenants(self) -> list[Tenant]:
        """List every tenant's limits, and the number of its unfinished sagas."""
        return self._work(self._tenants, read_only=True)

    def export(self) -> store.Store:
        """Read the whole store as a state of `duraspec.saga.store`. For tests, and at rest."""
        tables = self._tables
        commands = map(outgoing_in, self.outbox.export().deliveries)
        outbox = tuple(sorted(commands, key=lambda command: command.key))

        def operation(work: UnitOfWork) -> store.Store:
            timers = map(tables.timers.record, self._all_of(work, tables.timers.table))
            return store.Store(
                catalog=tuple(self._definitions(work)),
                tenants=tuple(self._tenants(work)),
                sagas=tuple(map(work.record_in, self._all_of(work, tables.sagas))),
                timers=tuple(sorted(timers, key=lambda timer: timer.key)),
                outbox=outbox,
            )

        return self._work(operation, read_only=True)

    start_async = asynchronous(start)
    start_batch_async = asynchronous(start_batch)
    start_scheduled_async = asynchronous(start_scheduled)
    receive_async = asynchronous(receive)
    claim_timers_async = asynchronous(claim_timers)
    fire_timers_async = asynchronous(fire_timers)
    next_timer_due_async = asynchronous(next_timer_due)
    purge_async = asynchronous(purge)
    purge_inbox_async = asynchronous(purge_inbox)
    signal_async = asynchronous(signal)
    abort_async = asynchronous(abort)
    operate_async = asynchronous(operate)
    register_async = asynchronous(register)
    publish_async = asynchronous(publish)
    advance_async = asynchronous(advance)
    set_limits_async = asynchronous(set_limits)
    get_async = asynchronous(get)
    find_async = asynchronous(find)
    summaries_async = asynchronous(summaries)
    audit_async = asynchronous(audit)
    times_async = asynchronous(times)
    counts_async = asynchronous(counts)
    check_ready_async = asynchronous(check_ready)
    definitions_async = asynchronous(definitions)
    tenants_async = asynchronous(tenants)

    @property
    def _policy(self) -> Policy:
        if self._patience_ms is None:
            return self.policy
        return self.policy.patient(self.policy.patience_ms or self._patience_ms)

    def _work(
        self,
        operation: Callable[[UnitOfWork], Result],
        connection: Caller | None = None,
        *,
        read_only: bool = False,
    ) -> Result:
        def run(transaction: Transaction) -> tuple[Result, list[Stage]]:
            work = self._work_in(transaction)
            return operation(work), work.stages

        try:
            result, stages = self._run(run, connection, read_only=read_only)
        except RejectedError as error:
            count_refusal(self.name, error.reason)
            raise
        count_stages(self.name, stages)
        return result

    def _work_in(self, transaction: Transaction) -> UnitOfWork:
        return UnitOfWork(transaction, self._tables, self.name, self._commands)

    def _start(
        self, workflow: Workflow, requests: Sequence[store.Start], options: StartOptions
    ) -> list[Answer]:
        require_valid(requests[0], "now")
        traceparent = options.get("traceparent")
        if traceparent is not None and not is_text(traceparent, 256):
            raise StoreError("traceparent should be text of 1 to 256 bytes")
        answers = self._work(
            lambda work: start_all(work, workflow, requests, options), options.get("connection")
        )
        for each in answers:
            if isinstance(each, Rejected):
                count_refusal(self.name, each.reason)
        return answers

    def _saga_with(self, connection: Caller | None, **key: str) -> Saga | None:
        def operation(work: UnitOfWork) -> Saga | None:
            row = work.transaction.find(self._tables.sagas, {**key, "store": self.name})
            return None if row is None else work.record_in(row).saga

        return self._work(operation, connection, read_only=True)

    def _definitions(self, work: UnitOfWork) -> list[CatalogEntry]:
        mapping = self._tables.definitions
        return mapping.sound_records(self._all_of(work, mapping.table))

    def _tenants(self, work: UnitOfWork) -> list[Tenant]:
        query = self._tables.unfinished_by("tenant_id")
        counted = work.transaction.rows(query, {"store": self.name})
        counts = {row["tenant_id"]: row["sagas"] for row in counted}
        rows = self._all_of(work, self._tables.tenants)
        return [catalog.tenant_in(work, row, counts.get(row["tenant_id"], 0)) for row in rows]

    def _all_of(self, work: UnitOfWork, table: Table) -> list[Row]:
        return work.transaction.rows(self._tables.all_of(table), {"store": self.name})

    def _rows(self, query: Executable) -> list[Row]:
        given = {"store": self.name}
        return self._run(lambda transaction: transaction.rows(query, given), read_only=True)


def _request(
    workflow: Workflow, options: StartOptions, key: str, given: Json, saga_id: str | None = None
) -> store.Start:
    if unknown := options.keys() - StartOptions.__annotations__.keys():
        raise TypeError(f"a start has no option {min(unknown)!r}")
    if not isinstance(key, str):
        raise StoreError(f"business_key should be text, not {type(key).__name__}")
    chosen_id = new_id() if saga_id is None else saga_id
    now, tenant = options.get("now") or 0, options.get("tenant", DEFAULT_TENANT)
    trigger = TriggerKind.EVENT, "start"
    return store.Start(
        now,
        chosen_id,
        tenant,
        *name_and_version(workflow),
        key,
        *trigger,
        input=_data(given, encode=options.get("encode", False)),
    )


def _data(given: Json, name: str = "input", encode: bool = False) -> Data | None:
    try:
        return None if given is None else data_of(given, encode)
    except ValueError as error:
        raise RejectedError(saga.Reason.INVALID_PAYLOAD, f"{name} ({error})") from None


def _publication(definition: Definition, tenant: str) -> store.Publish:
    command = store.Publish(tenant, definition)
    require_valid(command, "the tenant or the definition")
    return command
