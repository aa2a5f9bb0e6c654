"""Looks at the stores' tables, which mostly save asking a store in a transaction."""

import sqlite3
from typing import NamedTuple

from duraspec.sql import Outbox, Sagas
from duraspec.workers import Message

WRITES = "duraspec_simulated_writes"

_TABLES_WITH_WORK = """
    SELECT tables.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS columns
    WHERE tables.type = 'table' AND tables.name GLOB ? AND columns.name = 'store'
"""
_DELIVERY = "SELECT 1 FROM duraspec_outbox_deliveries WHERE store = ? AND phase = ?"
_REPEATABLE = f"""
    {_DELIVERY} AND coalesce(external_idempotency_key, delivery_id) = ?
    AND unknown_outcome_policy = 'retry_with_idempotency'
"""
_RUNNING_TIMER = """
    SELECT 1 FROM duraspec_saga_timers JOIN duraspec_sagas USING (store, saga_id)
    WHERE store = ? AND paused IS NULL
"""
_LEFTOVERS = """
    SELECT 'a saga is in manual_intervention', 0, saga_id
    FROM duraspec_sagas WHERE status = 'manual_intervention'
    UNION ALL
    SELECT kind || ' to ' || destination_ref || ' is parked', 0, number
    FROM duraspec_outbox_deliveries WHERE state = 'unknown_outcome' AND skipped_at IS NULL
    UNION ALL
    SELECT kind || ' to ' || destination_ref || ' is dead-lettered', attempt, number
    FROM duraspec_outbox_deliveries WHERE state = 'dead_lettered' AND skipped_at IS NULL
    UNION ALL
    SELECT 'the completion for ' || destination || ' is exhausted', attempts, subscription_id
    FROM duraspec_completion_subscriptions WHERE state = 'exhausted'
"""


class Leftover(NamedTuple):
    """Work that is left with an operator."""

    text: str
    dead_after: int
    """For a dead letter, the attempts that it had. Else 0."""
    key: object


def count_writes_in(driver: sqlite3.Connection) -> None:
    """Triggers count them, and so see those of any connection, and none that is rolled back."""
    driver.execute(f"CREATE TABLE {WRITES} (kind, store, writes, PRIMARY KEY (kind, store))")
    for kind in ("outbox", "completion", "saga"):
        for (table,) in driver.execute(_TABLES_WITH_WORK, [f"duraspec_{kind}*"]).fetchall():
            for verb, row in (("INSERT", "NEW"), ("UPDATE", "NEW"), ("DELETE", "OLD")):
                driver.execute(
                    f"CREATE TRIGGER {table}_{verb} AFTER {verb} ON {table} BEGIN "
                    f"INSERT INTO {WRITES} VALUES ('{kind}', {row}.store, 1) "
                    "ON CONFLICT (kind, store) DO UPDATE SET writes = writes + 1; END"
                )


class Glances:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def count_writes(self) -> dict[tuple[str, str], int]:
        """How many rows that may hold work have been written, by kind of store and its name."""
        rows = self._connection.execute(f"SELECT kind, store, writes FROM {WRITES}")
        return {(kind, store): writes for kind, store, writes in rows}

    def has_delivery(self, outbox: Outbox, phase: str) -> bool:
        return self._exists(_DELIVERY, outbox.name, phase)

    def would_repeat(self, outbox: Outbox, message: Message) -> bool:
        """Whether this message, which is being sent, is sent again if its outcome is unknown."""
        return self._exists(_REPEATABLE, outbox.name, "leased", message.id)

    def has_running_timer(self, sagas: Sagas) -> bool:
        """A paused saga's timer only comes back again and again, which is no work."""
        return self._exists(_RUNNING_TIMER, sagas.name)

    def leftovers(self) -> list[Leftover]:
        """In every store, whether or not the worker serves it."""
        return [Leftover(*row) for row in self._connection.execute(_LEFTOVERS)]

    def _exists(self, query: str, *values: str) -> bool:
        return bool(self._connection.execute(f"{query} LIMIT 1", values).fetchall())
