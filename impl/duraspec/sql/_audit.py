"""Reading what operators did."""

from sqlalchemy import Table, select

from duraspec.core import Data, frozen
from duraspec.sql._transaction import Transaction


@frozen
class AuditEntry:
    number: int
    at: int
    actor: str | None
    machine: str
    store: str
    subject: str
    action: str
    details: Data | None


def read_audit(
    transaction: Transaction, table: Table, after: int, limit: int, **filters: str | None
) -> list[AuditEntry]:
    wanted = (table.c[name] == value for name, value in filters.items() if value is not None)
    query = select(table).where(table.c.number > after, *wanted)
    return [
        AuditEntry(**{**row, "details": row["details"] and Data(row["details"])})
        for row in transaction.rows(query.order_by(table.c.number).limit(limit))
    ]
