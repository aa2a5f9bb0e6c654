"""Ends an outbox's lapsed leases, and deletes its old rows. Neither waits for the other."""

from collections.abc import Callable, Container
from functools import partial

from duraspec._internal.stepping import Step
from duraspec.outbox import EventType
from duraspec.outbox.store.rules import LEASED
from duraspec.sql import Outbox, StoreError
from duraspec.workers._metrics import Measure
from duraspec.workers._routes import Routes
from duraspec.workers._runtime import Runtime, log

_LONGEST_PAUSE_SECONDS = 60
_LARGE_DELETION = 100


class Sweeper:
    def __init__(
        self,
        outbox: Outbox,
        routes: Routes,
        runtime: Runtime,
        held: Container[str],
        on_expired: Callable[[], None],
    ) -> None:
        """`held` has the tokens of this worker's own attempts.

        Their leases may lapse while the database is away. The worker knows how they really stand,
        so it never ends them itself.
        """
        self._outbox = outbox
        self._routes = routes
        self._runtime = runtime
        self._held = held
        self._on_expired = on_expired

    def start(self) -> None:
        self._runtime.spawn(self._expire_until_stopped())
        self._runtime.spawn(self._retire_until_stopped())

    async def _expire_until_stopped(self) -> None:
        while not self._runtime.stopping:
            await self._expire()
            await self._runtime.sleep(self._runtime.options.sweep_interval)

    async def _expire(self) -> bool:
        outbox, runtime = self._outbox, self._runtime
        expire = partial(outbox.expire, except_tokens=self._held, deduplicates=self._deduplicates)
        events = await runtime.retry_transient(outbox.database, "ending lapsed leases", expire)
        for event in events:
            if event.type is EventType.RETRIED:
                log.warning("%r is retried, since its inbox drops a repeat", event.delivery_id)
                continue
            log.warning("the lease on %r ran out: it is %s", event.delivery_id, event.state.value)
            if runtime.metrics:
                runtime.metrics._of(Measure.LEASES_EXPIRED, outbox.name, event.state.value).inc()
        if events:
            self._on_expired()
        return bool(events)

    def _deduplicates(self, destination: str) -> bool:
        route = self._routes.find(destination)
        return route is not None and route.deduplicates

    async def _retire_until_stopped(self) -> None:
        """No failure here stops the worker: keeping old rows harms no message."""
        runtime, purpose = self._runtime, "deleting old deliveries"
        pause = interval = runtime.options.sweep_interval
        while not runtime.stopping:
            try:
                deleted = await runtime.call(self._outbox.database, purpose, self._outbox.retire)
                pause = min(interval, 0.05) if deleted >= _LARGE_DELETION else interval
            except StoreError as error:
                pause = max(interval, 1, min(2 * pause, _LONGEST_PAUSE_SECONDS))
                runtime.report_failure(purpose, error, pause)
            await runtime.sleep(pause)

    def step(self) -> Step:
        def next_due() -> int | None:
            leased = self._outbox.receipts(states=LEASED, limit=1_000).receipts
            return min(filter(None, (each.visibility_expires_at for each in leased)), default=None)

        async def sweep() -> bool:
            return await self._expire() | bool(self._outbox.retire())

        return Step("sweep", self._outbox, next_due, sweep)
