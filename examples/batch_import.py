"""A batch import that retries, skips and restarts. Run it: python examples/batch_import.py

Prices are imported three at a time. The exchange rate service times out, one line is rubbish,
and the first attempt dies half-way. Each good line still arrives exactly once.
"""

from collections import Counter
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import Column, Connection, Integer, MetaData, String, Table, func, select

from duraspec.fault import Category, Disposition, Evidence, Phase, Rule, Skip
from duraspec.sql import BatchAttempt, Database, FaultBudgets

LINES = ["tea,3", "rice,2", "salt,1", "oil,oops", "figs,6", "oats,2", "jam,4", "soap,3"]
CHUNK_SIZE = 3

POLICY = FaultBudgets.policy(
    [
        Rule(Phase.PROCESS, Category.TIMEOUT, retry=True, skip=None),
        Rule(Phase.PROCESS, Category.USER_COMPONENT, retry=False, skip=Disposition.ROLLBACK),
    ],
    retry_limit=3,
    skip_limit=1,
    first_delay=timedelta(milliseconds=10),
)
ONE_LINE = Evidence(located=True, known_rollback=True, forward_checkpoint_proof=True)

prices = Table("prices", MetaData(), Column("name", String(40)), Column("cents", Integer))


class PowerCutError(Exception):
    """Stands for whatever no policy foresees."""


class Exchange:
    """Times out twice on rice and twice on jam. Between the two for jam, the power goes."""

    def __init__(self) -> None:
        self._calls: Counter[str] = Counter()

    def cents(self, name: str, dollars: int) -> int:
        self._calls[name] += 1
        match name, self._calls[name]:
            case ("rice", 1 | 2) | ("jam", 1 | 3):
                raise TimeoutError
            case "jam", 2:
                raise PowerCutError
        return dollars * 92


def import_chunk(
    attempt: BatchAttempt, connection: Connection, first: int, exchange: Exchange
) -> None:
    positions = list(range(first, min(first + CHUNK_SIZE, len(LINES))))
    checkpoint = positions[-1] + 1
    while True:  # Each turn is one transaction. The budgets bound the number of turns.
        try:
            for position in positions:
                name, dollars = LINES[position].split(",")
                cents = exchange.cents(name, int(dollars))
                connection.execute(prices.insert().values(name=name, cents=cents))
        except (TimeoutError, ValueError) as error:
            kind = Category.TIMEOUT if isinstance(error, TimeoutError) else Category.USER_COMPONENT
            decision = attempt.fault(Phase.PROCESS, position, kind, ONE_LINE, connection=connection)
            if isinstance(decision, Skip):
                positions.remove(position)
                print(f"  skipped {LINES[position]}")
            else:
                print(f"  retry {decision.ordinal} of {LINES[position]}")
        else:
            attempt.commit(checkpoint, connection=connection)
            connection.commit()  # The rows, the checkpoint and the skip count: all or none.
            print(f"  committed up to line {checkpoint}")
            return


def run_import(database: Database, exchange: Exchange) -> None:
    budgets = FaultBudgets(database)
    with budgets.begin("prices", POLICY) as attempt, database.engine.connect() as connection:
        done = attempt.resume_from or 0
        print(f"attempt {attempt.number} begins after line {done}")
        for first in range(done, len(LINES), CHUNK_SIZE):
            import_chunk(attempt, connection, first, exchange)
        budget = attempt.complete().budget
        rows = connection.scalar(select(func.count()).select_from(prices))
    print(f"completed: {rows} rows, {budget.retries.total} retries, {budget.skips.total} skip")


def main() -> None:
    with TemporaryDirectory() as folder, Database(f"sqlite:///{Path(folder, 'shop.db')}") as shop:
        shop.upgrade()
        prices.create(shop.engine)
        exchange = Exchange()
        try:
            run_import(shop, exchange)
        except PowerCutError:
            print("  the power went")
            run_import(shop, exchange)


if __name__ == "__main__":
    main()
