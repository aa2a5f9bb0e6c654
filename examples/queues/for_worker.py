"""duraspec conform --python examples.queues.for_worker:Adapter

Our worker, in a process of its own, so that a restart is a real kill.
"""

import logging
import multiprocessing
from datetime import timedelta
from importlib import metadata
from multiprocessing.connection import Connection

from duraspec import guarantees
from duraspec.sql import ScratchDatabase
from duraspec.workers import Webhook, Webhooks, Worker

SECOND = timedelta(seconds=1)
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["duraspec.workers", "duraspec.guarantees"])


def work(database_url: str, prefix: str, url: str, ready: Connection) -> None:
    logging.disable(logging.WARNING)  # Every failed attempt is one.
    webhooks = Webhooks(ScratchDatabase(database_url, join=prefix))
    worker = Worker(poll_interval=SECOND / 20, sweep_interval=SECOND / 5)
    worker.route(webhooks, "to", Webhook(url, timeout=SECOND), breaker=None)
    ready.send(True)
    worker.run()


class Adapter(guarantees.Dispatcher):
    name, version = "duraspec worker", metadata.version("duraspec")
    claims, max_attempts, patience = guarantees.OF_A_DISPATCHER, 5, 6

    def __init__(self) -> None:
        self.database, self.process = ScratchDatabase(), None
        self.webhooks = Webhooks(self.database)

    def reset(self) -> None:
        self.kill()
        self.database.empty()
        self.webhooks.configure(
            max_attempts=5, retry_backoff=SECOND / 50, visibility_timeout=SECOND
        )

    def enqueue(self, payload: str, key: str | None = None) -> None:
        self.webhooks.enqueue("to", "message", payload, ordering_key=key)

    enqueue_in_order = enqueue

    def restart(self, url: str) -> None:
        self.kill()
        ours, theirs = PROCESSES.Pipe()
        arguments = self.database.url, self.database.prefix, url, theirs
        self.process = PROCESSES.Process(target=work, args=arguments, daemon=True)
        self.process.start()
        theirs.close()
        ours.recv()

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.join()

    def close(self) -> None:
        self.kill()
        self.database.close()
