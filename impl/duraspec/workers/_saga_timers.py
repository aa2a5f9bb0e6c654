"""The job that an orchestrator adds to a worker: firing timers, and knowing when sagas rest."""

from collections.abc import Sequence
from functools import partial

from duraspec._internal.stepping import Step
from duraspec.saga import Definition, Status
from duraspec.saga.store import Handled, Handling
from duraspec.sql import Database, Participant, RejectedError, Sagas
from duraspec.workers._metrics import Measure, Metrics
from duraspec.workers._routes import Routes
from duraspec.workers._routing import without_held_timers
from duraspec.workers._runtime import Job, Runtime, log

_TIMERS_AT_ONCE = 32


class Timers(Job):
    """Fires the timers of sagas."""

    database: Database

    def __init__(
        self, sagas: Sagas, participants: Sequence[Participant], routes: Routes, runtime: Runtime
    ) -> None:
        """`routes` are those of the sagas' outbox."""
        self.database = sagas.database
        self._sagas = sagas
        self._participants = participants
        self._routes = routes
        self._runtime = runtime

    async def run(self) -> None:
        await self._runtime.retry_transient(self.database, "counting", self._warn_of_unserved)
        while not self._runtime.stopping:
            if await self._fire(_TIMERS_AT_ONCE) < _TIMERS_AT_ONCE:
                await self._runtime.sleep(self._runtime.poll_seconds(self.database))

    def _warn_of_unserved(self) -> None:
        """Name the unfinished sagas that have a step which a participant here owns, and lacks."""
        served = {each.name: {step.route for step in each.steps} for each in self._participants}

        def is_served(workflow: Definition) -> bool:
            ours = (step for step in workflow.steps if step.owner in served and not step.wait)
            return all(
                (workflow.name, workflow.version, it.name) in served[it.owner] for it in ours
            )

        known = [entry.definition for entry in self._sagas.definitions()]
        try:
            if not all(map(is_served, known)):
                self._sagas.check_ready(filter(is_served, known))
        except RejectedError as error:
            log.warning(
                "this worker lacks handlers for the unfinished sagas of %s in %r: "
                "their commands wait for a worker that has them",
                *(error.subject, self._sagas.name),
            )

    async def _fire(self, most: int) -> int:
        """Gives how many timers it claimed."""
        sagas, runtime, purpose = self._sagas, self._runtime, "firing timers"
        leases = await runtime.retry_transient(
            self.database, purpose, lambda: sagas.claim_timers(most)
        )
        if not leases:
            return 0

        def fire() -> list[Handled]:
            return sagas.fire_timers(without_held_timers(sagas, self._routes, leases))

        fired = await runtime.retry_transient(self.database, purpose, fire, finishing=True)
        for each in fired:
            if each.handling is Handling.REFUSED:
                log.info("a timer of the saga %r did not fire: %s", each.saga_id, each.reason)
            elif runtime.metrics and each.handling is Handling.APPLIED:
                runtime.metrics._of(Measure.SAGA_TIMERS, sagas.name).inc()
        runtime.work_done()
        return len(leases)

    async def is_drained(self) -> bool:
        busy = partial(self._sagas.counts, waiting=False)
        counts = await self._runtime.retry_transient(self.database, "counting", busy)
        return not any(counts[each] for each in counts if each is not Status.MANUAL_INTERVENTION)

    async def measure(self, metrics: Metrics) -> None:
        counts = await self._runtime.retry_transient(self.database, "counting", self._sagas.counts)
        for status, count in counts.items():
            metrics._of(Measure.SAGAS, self._sagas.name, status.value).set(count)

    def steps(self) -> list[Step]:
        async def fire_one() -> bool:
            return bool(await self._fire(1))

        return [Step("timer", self._sagas, self._sagas.next_timer_due, fire_one)]
