"""Each command in one transaction: lock the rows that it concerns, ask its rule, and write.

Only the holder of the registry's row adds, changes or deletes a capability, and takes that row
first. A renewal locks just its own rows, so that a frozen replica lets no other's lease lapse.
The clock is read after the locks.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TypeAlias

from sqlalchemy import Select, Table, select

from duraspec.capability import (
    Capability,
    Choose,
    Reason,
    Receipt,
    Register,
    Registration,
    Registry,
    Retire,
    Routes,
    Version,
    Withdraw,
    rules,
)
from duraspec.core import Json, Rejected, replace
from duraspec.sql._errors import RetryableError
from duraspec.sql._rows import RowMapping
from duraspec.sql._schema._builder import Schema
from duraspec.sql._statements import Row
from duraspec.sql._transaction import Transaction

Answer: TypeAlias = Receipt | Rejected[Reason]

_KEY = ("tenant_id", "workflow", "definition_version", "step", "owner", "replica")
_IN_THE_DESCRIPTOR = ("workflow", "definition_version", "step")
_PATHS = {
    **{name: f"capability.contract.descriptor.{name}" for name in _IN_THE_DESCRIPTOR},
    **{name: f"capability.contract.{name}" for name in ("tenant_id", "owner")},
    "replica": "capability.replica",
}


class Tables:
    def __init__(self, schema: Schema) -> None:
        self.registries = schema["capability_registries"]
        self.retirements = schema["capability_retirements"]
        self.capabilities = schema["capabilities"]
        self.mapping = RowMapping(
            Registration, self.capabilities, paths=_PATHS, extra=["store"], rest="terms"
        )


class CommandRun:
    def __init__(
        self, tables: Tables, store: str, transaction: Transaction, now: int | None
    ) -> None:
        self._tables = tables
        self._store = store
        self._transaction = transaction
        self._now = now

    def register(self, commands: Sequence[Register]) -> list[Answer]:
        """The commands are valid, and have different keys."""
        retired = self._retired()  # That is for good, so it needs no lock.
        wanted = [each for each in commands if each.capability.contract.version not in retired]
        made: dict[Capability, Registration] = {}
        if wanted:
            is_renewal = _only_renews(self._find(wanted, lock=False), wanted)
            made = self._renew(wanted) if is_renewal else self._change(wanted)
        return [
            rules.receipt(made[each.capability])
            if each.capability in made
            else Rejected(Reason.DEFINITION_RETIRED)
            for each in commands
        ]

    def _renew(self, commands: Sequence[Register]) -> dict[Capability, Registration]:
        found = self._find(commands, lock=True)
        if not _only_renews(found, commands):
            raise RetryableError("a capability changed while it was being renewed")
        made = self._decide(commands, found, generation=0, retired=set())
        self._write(made, found)
        return made

    def _change(self, commands: Sequence[Register]) -> dict[Capability, Registration]:
        generation, found = self._lock_registry(), self._find(commands, lock=True)
        made = self._decide(commands, found, generation, self._retired())
        self._write(made, found)
        if changed := [each for each in made.values() if each.catalog_generation > generation]:
            self._forget_the_long_lapsed()
            self._set_generation(generation + len(changed))
            for each in (registration.capability for registration in changed):
                details = {**self._key(each.key), "address": str(each.address)}
                self._audit(each.replica, "register", each.contract.owner, details)
        return made

    def _decide(
        self,
        commands: Sequence[Register],
        found: dict[object, Registration],
        generation: int,
        retired: set[Version],
    ) -> dict[Capability, Registration]:
        made = {}
        for command in commands:
            offered = command.capability
            new = rules.register(
                found.get(offered.key),
                replace(command, now=self.now()),
                generation=generation,
                is_retired=offered.contract.version in retired,
            )
            if isinstance(new, Registration):
                made[offered], generation = new, max(generation, new.catalog_generation)
        return made

    def _forget_the_long_lapsed(self) -> None:
        table = self._tables.capabilities
        old = self._select(table).where(table.c.accepted_until <= self.now() - rules.REMEMBERED_MS)
        held = self._tables.mapping.sound_records(self._lock_all(old))
        self._delete([each for each in held if rules.is_forgotten(each, self.now())])

    def withdraw(self, command: Withdraw) -> Rejected[Reason] | None:
        generation, table = self._lock_registry(), self._tables.capabilities
        rows = self._lock_all(self._select(table).filter_by(**asdict(command)))
        if not rows:
            return Rejected(Reason.NOT_REGISTERED)
        self._transaction.delete(table, list(map(_key_in, rows)))
        self._set_generation(generation + 1)
        self._audit(command.replica, "withdraw", command.owner, None)
        return None

    def choose(self, command: Choose) -> Routes | Rejected[Reason]:
        """One statement, which takes no lock."""
        query = self._select(self._tables.capabilities).filter_by(**self._key(command.contract.key))
        held = self._tables.mapping.sound_records(self._transaction.rows(query))
        return rules.choose(held, replace(command, now=self.now()))

    def retire(self, command: Retire) -> Rejected[Reason] | None:
        generation, key = self._lock_registry(), self._key(command.version.key)
        if command.version in self._retired():
            return None
        rows = self._lock_all(self._select(self._tables.capabilities).filter_by(**key))
        held = list(map(self._tables.mapping.record, rows))
        if fault := rules.retirement_fault(held, self.now()):
            return Rejected(fault)
        self._delete(held)
        self._transaction.insert(self._tables.retirements, [key])
        self._set_generation(generation + 1)
        return None

    def registrations(self) -> list[Registration]:
        rows = self._transaction.rows(self._select(self._tables.capabilities))
        return self._tables.mapping.sound_records(rows)

    def export(self) -> Registry | None:
        row = self._transaction.find(self._tables.registries, {"store": self._store})
        if row is None or not row["generation"]:
            return None
        retired = sorted(self._retired(), key=lambda each: each.key)
        return Registry(row["generation"], tuple(self.registrations()), tuple(retired))

    def now(self) -> int:
        """Read once, when first needed."""
        self._now = self._transaction.now(self._now)
        return self._now

    # Rows

    def _key(self, key: Sequence[object]) -> dict[str, object]:
        """The columns of a capability's key, or of its beginning."""
        return {"store": self._store, **dict(zip(_KEY, key, strict=False))}

    def _select(self, table: Table) -> Select[*tuple[Json, ...]]:
        return select(table).filter_by(store=self._store).order_by(*table.primary_key)

    def _find(self, commands: Sequence[Register], *, lock: bool) -> dict[object, Registration]:
        keys = list(map(self._key, sorted(each.capability.key for each in commands)))
        rows = self._transaction.find_many(self._tables.capabilities, keys, lock=lock)
        return {each.capability.key: each for each in map(self._tables.mapping.record, rows)}

    def _lock_all(self, query: Select[*tuple[Json, ...]]) -> list[Row]:
        """Lock by key, since on MariaDB a locking scan waits for every row that it passes."""
        keys = list(map(_key_in, self._transaction.rows(query)))
        return self._transaction.find_many(self._tables.capabilities, keys, lock=True)

    def _lock_registry(self) -> int:
        first = {"store": self._store, "generation": 0}
        return int(self._transaction.lock_or_create(self._tables.registries, first)["generation"])

    def _set_generation(self, generation: int) -> None:
        values = {"generation": generation}
        self._transaction.update(self._tables.registries, values, where={"store": self._store})

    def _retired(self) -> set[Version]:
        rows = self._transaction.rows(self._select(self._tables.retirements))
        return {Version(*(row[name] for name in _KEY[:3])) for row in rows}

    def _write(
        self, made: dict[Capability, Registration], found: dict[object, Registration]
    ) -> None:
        table, mapping = self._tables.capabilities, self._tables.mapping
        rows = {each.key: mapping.row(made[each], store=self._store) for each in made}
        self._transaction.update_many(table, [rows[key] for key in rows if key in found])
        self._transaction.insert(table, [rows[key] for key in rows if key not in found])

    def _delete(self, registrations: Sequence[Registration]) -> None:
        keys = [self._key(each.capability.key) for each in registrations]
        self._transaction.delete(self._tables.capabilities, keys)

    def _audit(self, replica: str, action: str, owner: str, details: Json) -> None:
        entry = "capability", self._store, replica, action
        self._transaction.audit(*entry, at=self.now(), actor=owner, details=details)


def _only_renews(found: dict[object, Registration], commands: Sequence[Register]) -> bool:
    return all(rules.is_renewal(found.get(each.capability.key), each) for each in commands)


def _key_in(row: Row) -> Row:
    return {name: row[name] for name in ("store", *_KEY)}
