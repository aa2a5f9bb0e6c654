"""A card is charged exactly once. Run it: python examples/charge_once.py

The provider takes an idempotency key and offers no way to ask about one. A reply is lost, a
process is killed just after its charge went through, and eight replicas race for one order.
"""

import os
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from duraspec.recovery import Action, Answer, IdempotencyKey, KeyReusedError, Once
from duraspec.sql import Database, RecoveryRecords


class Provider:
    """Stands in for a payment API, with a ledger of its own."""

    def __init__(self, folder: Path) -> None:
        self.path = folder / "provider.db"
        self.loses_next_reply = False
        self.query("CREATE TABLE IF NOT EXISTS charges (key UNIQUE, cents)")

    def charge(self, idempotency_key: str, cents: int) -> int:
        self.query("INSERT OR IGNORE INTO charges VALUES (?, ?)", idempotency_key, cents)
        if self.loses_next_reply:
            self.loses_next_reply = False
            raise TimeoutError
        return self.query("SELECT rowid FROM charges WHERE key = ?", idempotency_key)[0]

    def query(self, statement: str, *values: object) -> list[int]:
        with closing(sqlite3.connect(self.path, timeout=60)) as ledger, ledger:
            return [row[0] for row in ledger.execute(statement, values)]


def payments(database: Database, provider: Provider, *, dies: bool = False) -> Once:
    def send(action: Action) -> Answer:
        charge = provider.charge(action.idempotency_key, action.payload["cents"])
        if dies:
            os._exit(1)
        return Answer("applied", {"charge": charge})

    api = IdempotencyKey(send, retention=timedelta(hours=24))
    return Once(RecoveryRecords(database), api, provider="acme-pay", operation="charge")


def show(story: str, once: Once, order: str, cents: int) -> None:
    result = once.run(order, {"cents": cents})
    print(f"{order}, {story}: {result.state} {result.value.text if result.value else ''}")


def main(folder: Path, database: Database) -> None:
    provider = Provider(folder)
    once = payments(database, provider)

    provider.loses_next_reply = True
    show("after a lost reply", once, "order-1", 1999)
    show("clicked twice", once, "order-1", 1999)
    try:
        once.run("order-1", {"cents": 5})
    except KeyReusedError:
        print("order-1, with another amount: refused")

    subprocess.run([sys.executable, __file__, folder], check=False)
    show("after a crash", once, "order-2", 500)

    with ThreadPoolExecutor(8) as replicas:
        answers = set(replicas.map(lambda _: once.run("order-3", {"cents": 42}), range(8)))
    print(f"order-3, from 8 replicas: {len(answers)} answer")
    print("the provider's ledger:", provider.query("SELECT cents FROM charges ORDER BY rowid"))


def open_database(folder: Path) -> Database:
    database = Database(f"sqlite:///{folder / 'shop.db'}")
    database.upgrade()
    return database


if __name__ == "__main__" and sys.argv[1:]:  # The process that dies.
    shared = Path(sys.argv[1])
    payments(open_database(shared), Provider(shared), dies=True).run("order-2", {"cents": 500})
elif __name__ == "__main__":
    with TemporaryDirectory() as scratch, open_database(Path(scratch)) as opened:
        main(Path(scratch), opened)
