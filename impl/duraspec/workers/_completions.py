"""The completion dispatcher: lease, POST and settle, at the pace that the protocol sets."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from functools import partial

from duraspec import completion
from duraspec._internal.clock import clock_of
from duraspec._internal.stepping import Step
from duraspec.completion import Destination, State, SubscriptionStatus, TryAgain
from duraspec.core import DuraspecError, Rejected
from duraspec.sql import CompletionLease, Completions, Database
from duraspec.wire import codec
from duraspec.workers._breaker import Breaker, Circuit
from duraspec.workers._http import _client, _signing
from duraspec.workers._isolation import Isolation
from duraspec.workers._metrics import Measure
from duraspec.workers._runtime import Job, Runtime, Wakeup, log

_BATCH_SIZE = 2
_BATCHES_AT_ONCE = 8
_BATCH_SECONDS = 25
_DEADLINE = timedelta(seconds=_BATCH_SECONDS)
_POLL_SECONDS = 1.0
_PAUSE_FOR_A_SECOND_OF_POLLING = 10
_ACTIVE = (State.PENDING, State.DELIVERING, State.RETRYING)


class CompletionDispatcher(Job):
    """Sends the events of one store of completions."""

    topic = "completion"
    database: Database

    def __init__(
        self,
        completions: Completions,
        client: _client.HttpClient,
        keys: Mapping[str, tuple[bytes, ...]],
        breaker: Breaker | None,
        runtime: Runtime,
        isolation: Isolation,
    ) -> None:
        self.database = completions.database
        self._completions = completions
        self._keys = keys
        self._breaker = breaker
        self._runtime = runtime
        self._isolation = isolation
        self._loop = runtime.loop
        self._client = client
        self._wakeup = Wakeup()
        self._due: dict[Destination, None] = {}
        """The destinations that have something due, in the order of their turns."""
        self._batches: dict[Destination, asyncio.Task[None]] = {}
        self._circuits: dict[Destination, Circuit] = {}
        """Only those that remember a failure."""
        self._poll_at = self._earliest_poll_at = -math.inf

    async def run(self) -> None:
        await asyncio.wait([self._runtime.spawn(self._lease_until_stopped())])
        await asyncio.gather(*self._batches.values(), return_exceptions=True)
        await self._client.aclose()

    def wake(self) -> None:
        self._poll_at = min(self._poll_at, self._earliest_poll_at)
        self._wakeup.set()

    def abort(self) -> None:
        for batch in self._batches.values():
            batch.cancel()

    async def _lease_until_stopped(self) -> None:
        while not self._runtime.stopping:
            if self._loop.time() >= self._poll_at:
                await self._poll()
            if self._due:
                await self._isolation.wait_until_over()
            await self._wakeup.wait(self._start_batches())

    async def _poll(self) -> None:
        started = self._loop.time()
        self._poll_at = started + (self._runtime.options.poll_interval or _POLL_SECONDS)
        self._due |= dict.fromkeys(await self._due_destinations())
        # A poll reads all that is due, so behind a long backlog they must not follow each other.
        now = self._loop.time()
        self._earliest_poll_at = now + min(_PAUSE_FOR_A_SECOND_OF_POLLING * (now - started), 10)
        self._poll_at = max(self._poll_at, self._earliest_poll_at)

    async def _due_destinations(self) -> list[Destination]:
        poll = self._completions.due_destinations
        return list(
            filter(_url, await self._runtime.retry_transient(self.database, "polling", poll))
        )

    def _start_batches(self) -> float:
        """Start as many as may run, and give the time at which to look again."""
        now, later = self._loop.time(), [self._poll_at]
        for destination in list(self._due):
            if len(self._batches) >= _BATCHES_AT_ONCE or self._runtime.stopping:
                break
            circuit = self._circuit(destination)
            if not (size := circuit.allows(_BATCH_SIZE, now)):
                later.append(circuit.probe_at or now)
            elif destination not in self._batches:
                del self._due[destination]
                batch = self._run_batch(destination, circuit, size)
                self._batches[destination] = self._runtime.spawn(batch)
        return min(later)

    def _circuit(self, destination: Destination) -> Circuit:
        known = self._circuits.get(destination)
        return known or Circuit(self._breaker, destination.destination, clock_of(self.database))

    async def _run_batch(self, destination: Destination, circuit: Circuit, size: int) -> None:
        self._circuits[destination] = circuit
        try:
            if await self._deliver(destination, circuit, size) == size:
                self._due[destination] = None  # It may have more, and goes to the back.
        finally:
            del self._batches[destination]
            if circuit.may_be_forgotten(self._loop.time()):
                del self._circuits[destination]
            self._wakeup.set()

    async def _deliver(self, destination: Destination, circuit: Circuit, size: int) -> int:
        """Lease, send and settle one batch, and say how large it was."""
        loop = self._loop
        take = partial(self._completions.lease, destination, size, deadline=_DEADLINE)
        asked_at, leases = await self._runtime.retry_transient(
            self.database, "leasing events", lambda: (loop.time(), take())
        )
        if leases and loop.time() < asked_at + _BATCH_SECONDS:
            circuit.sending(loop.time())
            self._runtime.activity += 1
            with suppress(TimeoutError):  # The leases expire by themselves.
                async with asyncio.timeout_at(asked_at + _BATCH_SECONDS):
                    sends = (self._send(lease, _url(destination), circuit) for lease in leases)
                    await self._settle(await asyncio.gather(*sends))
        return len(leases)

    async def _settle(self, results: list[completion.DeliveryResult]) -> None:
        store = self._completions
        settle = partial(store.settle, results, deadline=_DEADLINE)
        statuses = await self._runtime.retry_transient(
            self.database, "settling events", settle, finishing=True
        )
        for status in statuses:
            if status.state is not State.DELIVERED:
                report = log.info if status.attempts <= 2 else log.warning
                report("%r is %s (%s)", status.subscription_id, status.state, status.last_failure)
            if metrics := self._runtime.metrics:
                metrics._of(Measure.COMPLETIONS, store.name, status.state.value).inc()

    async def _send(
        self, lease: CompletionLease, url: str, circuit: Circuit
    ) -> completion.DeliveryResult:
        name, started = lease.delivery.subscription_id, self._loop.time()
        try:
            outcome = await self._post(lease, url)
        except Exception as error:
            log.error("sending %r raised %s", name, type(error).__name__)
            outcome = TryAgain("delivery_outcome_uncertain")
        reason = outcome.reason if isinstance(outcome, TryAgain) else None
        outage = reason if _client.blames_the_destination(reason) else None
        circuit.record(name, outage, self._loop.time())
        if metrics := self._runtime.metrics:
            series = metrics._of(Measure.COMPLETION_SEND_SECONDS, self._completions.name)
            series.observe(self._loop.time() - started)
        return lease.result(outcome)

    async def _post(self, lease: CompletionLease, url: str) -> completion.Outcome:
        held = lease.delivery
        status = codec(SubscriptionStatus).encode(lease.subscription)
        verdict = completion.validate_lease(status, held.lease_token, held.body, lease.profile)
        if isinstance(verdict, Rejected):
            return TryAgain(verdict.reason.value)
        body, headers = held.body.encode(), lease.headers
        if keys := self._keys.get(held.destination):
            headers |= _signing.identifying_headers(held.subscription_id, body, keys)
        event = lease.subscription.event.value if lease.subscription.event else {}
        headers |= {name: event[name] for name in ("traceparent",) if name in event}
        answer = await self._client.post(url, headers, body)
        if isinstance(answer, _client.NoResponse):
            log.info("no reply for %r: %s", held.subscription_id, answer.cause)
            return TryAgain(answer.reason)
        return completion.classify_response(*answer)

    @property
    def is_busy(self) -> bool:
        return bool(self._batches)

    async def is_drained(self) -> bool:
        def has_work() -> bool:
            return any(self._completions.subscriptions(state=each, limit=1) for each in _ACTIVE)

        return not await self._runtime.retry_transient(self.database, "polling", has_work)

    def steps(self) -> list[Step]:
        def next_due() -> int | None:
            pages = (self._completions.subscriptions(state=each, limit=1_000) for each in _ACTIVE)
            times = (it.next_attempt_at or it.lease_expires_at for page in pages for it in page)
            return min(filter(None, times), default=None)

        async def send_one() -> bool:
            for destination in await self._due_destinations():
                circuit = Circuit(None, destination.destination, clock_of(self.database))
                if await self._deliver(destination, circuit, 1):
                    return True
            return False

        return [Step("completion", self._completions, next_due, send_one)]


def _url(destination: Destination) -> str:
    """The destination's URL. Empty for a binding of another kind, which has another sender."""
    with suppress(DuraspecError):
        return completion.destination_url(destination)
    return ""
