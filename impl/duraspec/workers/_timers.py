"""Fires the timers of sagas."""

from contextlib import suppress

from duraspec.saga import Status
from duraspec.saga.store import Handled, Handling
from duraspec.sql import Database, Sagas
from duraspec.workers._metrics import Measure, Metrics
from duraspec.workers._shift import Duty, Shift, StoppingError
from duraspec.workers._transport import log
from duraspec.workers._virtual import given_now

_BATCH_SIZE = 32


class Timers(Duty):
    database: Database

    def __init__(self, sagas: Sagas, shift: Shift) -> None:
        self.database = sagas.database
        self._sagas = sagas
        self._shift = shift

    async def run(self) -> None:
        with suppress(StoppingError):
            while not self._shift.stopping:
                if len(await self._fire_some()) < _BATCH_SIZE:
                    await self._shift.rest(self._shift.poll_seconds(self.database))

    async def _fire_some(self) -> list[Handled]:
        sagas, shift = self._sagas, self._shift
        leases = await shift.patiently(
            self.database, lambda: sagas.claim_timers(_BATCH_SIZE, now=given_now())
        )
        if not leases:
            return []
        fired = await shift.patiently(
            self.database, lambda: sagas.fire_timers(leases, now=given_now()), finishing=True
        )
        for each in fired:
            if each.handling is Handling.REFUSED:
                log.info("a timer of the saga %r did not fire: %s", each.saga_id, each.reason)
            elif shift.metrics and each.handling is Handling.APPLIED:
                shift.metrics._of(Measure.SAGA_TIMERS, sagas.name).inc()
        shift.worked()
        return fired

    async def is_drained(self) -> bool:
        counts = await self._shift.patiently(self.database, self._sagas.counts)
        return not any(counts[each] for each in counts if each is not Status.MANUAL_INTERVENTION)

    async def measure(self, metrics: Metrics) -> None:
        counts = await self._shift.patiently(self.database, self._sagas.counts)
        for status, count in counts.items():
            metrics._of(Measure.SAGAS, self._sagas.name, status.value).set(count)
