"""The catalog of definitions, and each tenant's limits and count of unfinished sagas."""

from typing import TypeAlias

from duraspec.core import is_integer, replace
from duraspec.saga import Definition, Lifecycle, definition_digest, store
from duraspec.saga.store import ActionRate, CatalogEntry, Tenant, rules
from duraspec.sql._errors import RejectedError, accepted
from duraspec.sql._rows import corrupt
from duraspec.sql._saga._queries import advisory_keys, lock_fairly
from duraspec.sql._saga._unit_of_work import UnitOfWork
from duraspec.sql._statements import Row

Workflow: TypeAlias = Definition | tuple[str, int]
"""A definition, or the name and version of one in the catalog."""


# Definitions


def publish(work: UnitOfWork, command: store.Publish, actor: str | None) -> CatalogEntry:
    transaction, mapping = work.transaction, work.tables.definitions
    new = accepted(rules.publish(None, command))
    subject, key = named_workflow(*new.key[1:]), work.definition_key(*new.key)
    found = transaction.find(mapping.table, key)  # A repeat takes no lock, and so never waits.
    if found is None:
        tenant = tenant_row(work, Tenant(command.tenant_id))
        transaction.insert_if_absent(work.tables.tenants, tenant)
        row = mapping.row(new, store=work.store)
        found = transaction.lock_or_create(mapping.table, row)
        if found is row:
            details = {"tenant": new.tenant_id, "version": new.key[2], "digest": new.digest}
            work.audit(new.definition.name, "publish", actor, details)
    conflict = f"{subject} is registered with other steps, so give these a new version"
    return accepted(rules.publish(work.entry_in(found), command), conflict)


def advance(
    work: UnitOfWork, command: store.Advance, actor: str | None, all_live: bool
) -> CatalogEntry:
    transaction, table = work.transaction, work.tables.definitions.table
    key = work.definition_key(command.tenant_id, command.workflow, command.version)
    row = lock_fairly(transaction, table, key)
    found = None if row is None else work.entry_in(row)
    if found and all_live:
        command = replace(command, live_services=tuple(s.owner for s in found.definition.steps))
    in_use = found is not None and command.to == Lifecycle.RETIRED and _is_in_use(work, found)
    subject = named_workflow(command.workflow, command.version)
    entry = accepted(rules.advance(found, command, in_use=in_use), subject)
    if entry is not found:
        transaction.update(table, {"lifecycle": entry.lifecycle.value}, where=key)
        details = {"tenant": command.tenant_id, "version": command.version, "to": command.to.value}
        work.audit(command.workflow, "advance", actor, details)
    return entry


def _is_in_use(work: UnitOfWork, entry: CatalogEntry) -> bool:
    values = {"store": work.store, "tenant_id": entry.tenant_id, "definition_digest": entry.digest}
    return bool(work.transaction.rows(work.tables.user_of_a_definition, values))


def named_workflow(name: str, version: int) -> str:
    return f"version {version} of the workflow {name[:128]!r}"


def name_and_version(workflow: Workflow) -> tuple[str, int]:
    return (workflow.name, workflow.version) if isinstance(workflow, Definition) else workflow


def terms_of_a_start(
    work: UnitOfWork, workflow: Workflow, tenant: str
) -> tuple[CatalogEntry, int | None]:
    """The catalog's entry and the tenant's cap. Neither can change before the commit."""
    name, version = name_and_version(workflow)
    key = work.definition_key(tenant, name, version)
    values = {**key, **advisory_keys(key, work.tables.definitions.table, work.tables.tenants)}
    rows = work.transaction.rows(work.tables.terms_of_a_start(work.transaction.dialect), values)
    subject = named_workflow(name, version)
    if not rows:
        raise RejectedError(store.Reason.DEFINITION_UNKNOWN, f"{subject} is not registered")
    entry = work.entry_in(rows[0])
    if isinstance(workflow, Definition) and definition_digest(workflow) != entry.digest:
        raise RejectedError(
            store.Reason.DEFINITION_CONFLICT, f"{subject} was registered with other steps"
        )
    return entry, rows[0]["max_unfinished"]


# Tenants


def tenant_row(work: UnitOfWork, tenant: Tenant) -> Row:
    rate = tenant.action_rate
    return {
        **_key(work, tenant.tenant_id),
        "max_unfinished": tenant.max_unfinished,
        "max_actions": rate and rate.max_actions,
        "window_ms": rate and rate.window_ms,
        "window_start": tenant.window_start,
        "actions": tenant.actions,
    }


def tenant_in(work: UnitOfWork, row: Row, unfinished: int = 0) -> Tenant:
    rate = None if row["max_actions"] is None else ActionRate(row["max_actions"], row["window_ms"])
    if rate and not (is_integer(rate.max_actions) and is_integer(rate.window_ms, 1)):
        raise corrupt(work.tables.tenants, row, "its action rate is out of range")
    counters = unfinished, row["window_start"], row["actions"]
    return Tenant(row["tenant_id"], row["max_unfinished"], rate, *counters)


def tenant_to_charge(work: UnitOfWork, tenant_id: str) -> Tenant:
    """Locked only if it has an action rate, since the lock waits for every open start."""
    transaction, table, key = work.transaction, work.tables.tenants, _key(work, tenant_id)
    row = transaction.find(table, key, lock=transaction.reads_may_be_stale)
    if row is not None and row["max_actions"] is not None:
        row = lock_fairly(transaction, table, key)
    return Tenant(tenant_id) if row is None else tenant_in(work, row)


def replace_limits(work: UnitOfWork, limits: Tenant) -> None:
    """Actions that were counted in the current window stay counted."""
    table, first = work.tables.tenants, tenant_row(work, limits)
    work.transaction.insert_if_absent(table, first)
    row = lock_fairly(work.transaction, table, _key(work, limits.tenant_id)) or first
    save_tenant(work, replace(limits, window_start=row["window_start"], actions=row["actions"]))
    save_count(work, limits.tenant_id, None)  # Starts without a cap were not counted.


def save_tenant(work: UnitOfWork, tenant: Tenant) -> None:
    row = tenant_row(work, tenant)
    work.transaction.update(work.tables.tenants, row, where=_key(work, tenant.tenant_id))


def counted_tenant(work: UnitOfWork, tenant_id: str, cap: int | None) -> Tenant:
    """Under a cap, take the quota's lock. The count is exact at the cap, and else perhaps high."""
    if cap is None:
        return Tenant(tenant_id)
    transaction, key = work.transaction, _key(work, tenant_id)
    row = transaction.lock_or_create(work.tables.quotas, {**key, "unfinished_at_most": None})
    at_most = row["unfinished_at_most"]
    if is_integer(at_most) and not rules.is_full(
        tenant := Tenant(tenant_id, cap, unfinished=at_most)
    ):
        return tenant
    query = work.tables.unfinished_count
    if transaction.reads_may_be_stale:
        query = query.with_for_update(read=True)
    return Tenant(tenant_id, cap, unfinished=transaction.execute(query, key).scalar_one())


def save_count(work: UnitOfWork, tenant_id: str, at_most: int | None) -> None:
    values = {"unfinished_at_most": at_most}
    work.transaction.update(work.tables.quotas, values, where=_key(work, tenant_id))


def _key(work: UnitOfWork, tenant_id: str) -> Row:
    return {"store": work.store, "tenant_id": tenant_id}
