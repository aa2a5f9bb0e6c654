"""Loading and saving steps. A row is trusted only if its format and checksum are right."""

from sqlalchemy import Table, select

from duraspec.core import canonical_json, replace, sha256
from duraspec.sql._errors import RetryableError
from duraspec.sql._fault._record import BatchStep, is_sound
from duraspec.sql._rows import RowMapping, corrupt
from duraspec.sql._statements import Row
from duraspec.sql._transaction import Transaction
from duraspec.wire import codec

_FORMAT = 1
_OUTSIDE_THE_RECORD = ("store", "format", "checksum")
_PATHS = {
    f"{phase}_{counter}": f"{counter}.{phase}"
    for phase in ("read", "process", "write")
    for counter in ("retries", "skips")
}


def _checksum(record: BatchStep) -> str:
    return sha256(canonical_json(codec(BatchStep).encode(record)))


class StepRows:
    def __init__(self, store: str, current: Table, earlier: Table) -> None:
        self._store = store
        self._current = current
        self._earlier = earlier
        self._mappings = {
            table: RowMapping(BatchStep, table, paths=_PATHS, extra=_OUTSIDE_THE_RECORD)
            for table in (current, earlier)
        }

    def load(self, transaction: Transaction, step: str, *, lock: bool) -> BatchStep | None:
        row = transaction.find(self._current, {"store": self._store, "step": step}, lock=lock)
        return None if row is None else self._record(self._current, row)

    def earlier_attempts(self, transaction: Transaction, step: str, *, of: int) -> list[BatchStep]:
        table = self._earlier
        query = select(table).filter_by(store=self._store, step=step).where(table.c.attempt < of)
        return [self._record(table, row) for row in transaction.rows(query.order_by("attempt"))]

    def create(self, transaction: Transaction, record: BatchStep) -> bool:
        return transaction.insert_if_absent(self._current, self._row(record))

    def keep_attempt(self, transaction: Transaction, ended: BatchStep) -> None:
        transaction.insert(self._earlier, [self._row(ended)])

    def save(self, transaction: Transaction, record: BatchStep) -> BatchStep:
        """Write over the version that `record` was loaded with."""
        saved = replace(record, version=record.version + 1)
        row = dict(self._row(saved))
        loaded = {"store": row.pop("store"), "step": row.pop("step"), "version": record.version}
        if not transaction.update(self._current, row, where=loaded):
            raise RetryableError(f"{record.step!r} changed while it was being written")
        return saved

    def _row(self, record: BatchStep) -> Row:
        mapping = self._mappings[self._current]
        return mapping.row(record, store=self._store, format=_FORMAT, checksum=_checksum(record))

    def _record(self, table: Table, row: Row) -> BatchStep:
        if row["format"] != _FORMAT:
            raise corrupt(table, row, f"its format {row['format']!r} is unknown")
        record = self._mappings[table].record(row)
        if row["checksum"] != _checksum(record):
            raise corrupt(table, row, "its checksum does not match")
        if not is_sound(record):
            raise corrupt(table, row, "it breaks the limits of its policy")
        return record
