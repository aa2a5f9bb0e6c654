"""Whether a running worker can do its work now, for a load balancer or a rolling deploy."""

import asyncio
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial

from duraspec._internal.errors import summary
from duraspec.sql import Database, StoreError
from duraspec.workers._inbox import InboxReceiver
from duraspec.workers._runtime import Job, Runtime
from duraspec.workers._sagas import Receiver
from duraspec.workers._transport import Transport

_SECONDS = 2


class ProbedJob(Job):
    """A job that depends on more than a database of its own to poll."""

    needs: Sequence[Database] = ()
    """The databases in which its receivers commit."""

    @abstractmethod
    def obstacle(self) -> str | None:
        """What keeps it from working at this moment."""


class Readiness:
    """The check of one run."""

    def __init__(self, runtime: Runtime, transports: Iterable[Transport]) -> None:
        self._runtime = runtime
        self._jobs = [job for job in runtime.jobs if isinstance(job, ProbedJob)]
        polled = (job.database for job in runtime.jobs if job.database)
        needed = (each for job in self._jobs for each in job.needs)
        written = (it._database for it in transports if isinstance(it, Receiver | InboxReceiver))
        self._databases = dict.fromkeys([*polled, *needed, *written])
        self._probes: dict[Database, asyncio.Task[str | None]] = {}

    async def obstacles(self) -> list[str]:
        """Ask on the worker's own loop, so that one which is blocked shows too."""
        asking = self._ask_all()
        try:
            answer = asyncio.run_coroutine_threadsafe(asking, self._runtime.loop)
        except RuntimeError:
            asking.close()
            return ["its event loop has closed"]
        answered, _ = await asyncio.wait([asyncio.wrap_future(answer)], timeout=_SECONDS + 1)
        if not answered or answer.cancelled():
            answer.cancel()
            return ["its event loop does not answer"]
        return answer.result()

    async def _ask_all(self) -> list[str]:
        """Checks share a probe that hangs, so that they do not pile up in an outage."""
        for database in self._databases:
            if database not in self._probes or self._probes[database].done():
                self._probes[database] = asyncio.create_task(self._probe(database))
        probes = dict(self._probes)
        if probes:
            await asyncio.wait(probes.values(), timeout=_SECONDS)
        found = [
            probe.result() if probe.done() else f"{database!r} does not answer"
            for database, probe in probes.items()
        ]
        return list(filter(None, [*found, *(job.obstacle() for job in self._jobs)]))

    async def _probe(self, database: Database) -> str | None:
        try:
            await self._runtime.call(database, "health", partial(_ask, database))
        except StoreError as error:
            return f"{database!r} cannot be used: {summary(error)}"
        return None


def _ask(database: Database) -> None:
    """Unlike `Database.now`, this also fails while the tables are missing."""
    database._backend.run(lambda transaction: transaction.now(), read_only=True)
