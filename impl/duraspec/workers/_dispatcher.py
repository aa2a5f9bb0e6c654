"""The outbox's dispatcher: claim what may be sent now, and nothing else.

A claim spends an attempt. So the dispatcher first asks which destinations have something due, and
claims for each only as much as its limit and its breaker allow. The rest stays untouched.
"""

import asyncio
import math
from collections import ChainMap, Counter, deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from duraspec._internal.clock import clock_of
from duraspec._internal.stepping import Step
from duraspec._internal.topics import topic_of
from duraspec.outbox.store.rules import LEASED
from duraspec.sql import Attempt, CommitUnknownError, Database, Outbox
from duraspec.workers._isolation import Isolation
from duraspec.workers._metrics import Measure, Metrics
from duraspec.workers._routes import Destination, Routes, fair_shares
from duraspec.workers._runtime import Job, Runtime, Wakeup, log
from duraspec.workers._sends import Sends
from duraspec.workers._slow_start import SlowStart
from duraspec.workers._sweeper import Sweeper

_MOST_UNROUTED_NAMED = 100
_LEAST_PAUSE_SECONDS = 0.01
_PAUSE_FOR_A_SECOND_OF_SCANNING = 20
_FORGET_SECONDS = 60


class Dispatcher(Job):
    """Sends the messages of one outbox."""

    database: Database

    def __init__(
        self, outbox: Outbox, routes: Routes, runtime: Runtime, isolation: Isolation
    ) -> None:
        self.database = outbox.database
        self.topic = topic_of("outbox", outbox.name)
        self._outbox = outbox
        self._routes = routes
        self._runtime = runtime
        self._isolation = isolation
        self._loop = runtime.loop
        self._wakeup = Wakeup()
        self._sends = Sends(outbox, runtime, self._room_freed, self._written)
        self._in_doubt: dict[str, Attempt] = {}
        """By token, the attempts of claims whose commit got no answer."""
        ours = ChainMap[str, Any](self._sends.held, self._in_doubt)
        self._sweeper = Sweeper(outbox, routes, runtime, ours, partial(self._written, True))
        self._slow_start = SlowStart()
        self._destinations: dict[str, Destination] = {}
        self._due: dict[str, None] = {}
        """The destinations that have something due, in the order of their turns."""
        self._lately_due: deque[tuple[str, ...]] = deque(maxlen=2)
        self._was_woken = False
        self._with_suspects: set[str] = set()
        self._retrying_suspects: asyncio.Task[None] | None = None
        self._claims = 0
        self._claiming: dict[asyncio.Task[None], int] = {}
        """The ordinary claims under way, and how many deliveries each has asked for."""
        self._has_backlog = False
        self._batch_size = runtime.options.batch_size
        self._poll_at = self._earliest_poll_at = self._scan_at = self._forget_at = -math.inf
        self._unrouted: set[str] = set()

    async def run(self) -> None:
        self._sweeper.start()
        await asyncio.wait([self._runtime.spawn(self._claim_until_stopped())])
        if unfinished := [*self._claiming, *filter(None, [self._retrying_suspects])]:
            await asyncio.wait(unfinished)
        await self._sends.finished()

    def wake(self) -> None:
        self._was_woken = True
        self._poll_at = min(self._poll_at, self._earliest_poll_at)
        self._wakeup.set()

    def abort(self) -> None:
        self._sends.abort()

    async def _claim_until_stopped(self) -> None:
        while not self._runtime.stopping:
            if self._loop.time() >= self._poll_at:
                self._claim_before_asking()
                if self._claiming:  # One that came back short would undo what the poll finds.
                    await asyncio.wait(self._claiming)
                await self._poll()
                if self._runtime.stopping:
                    return
            now = self._loop.time()
            if not self._retrying_suspects and self._rooms(self._with_suspects, now):
                self._retrying_suspects = self._runtime.spawn(self._retry_suspects())
            if not (quotas := self._quotas(now)):
                await self._wakeup.wait(self._next_chance(now))
            elif self._isolation.is_active:
                await self._isolation.wait_until_over()
            else:
                self._start_claim(quotas)
                if len(self._claiming) > self._has_backlog:
                    await asyncio.wait(self._claiming, return_when=asyncio.FIRST_COMPLETED)

    # Finding work.

    def _claim_before_asking(self) -> None:
        """If work is announced, and one destination got it twice running, it is likely its turn."""
        was_woken, self._was_woken = self._was_woken, False
        is_announced = was_woken and self.database in self._runtime.listening
        if not is_announced or self._due or self._isolation.is_active or self._with_suspects:
            return
        match list(self._lately_due):
            case [(earlier,), (later,)] if earlier == later:
                self._due = {later: None}
                if quotas := self._quotas(self._loop.time()):
                    self._start_claim(quotas)

    async def _poll(self) -> None:
        """Learn which destinations have something due, and when to ask again."""
        self._poll_at = self._loop.time() + self._runtime.poll_seconds(self.database)
        due = await self._runtime.retry_transient(self.database, "polling", self._outbox.due)
        now = self._loop.time()
        if due.next_in is not None:
            is_ours = due.next_destination and self._routes.find(due.next_destination)
            wait = max(due.next_in / 1000, 0 if is_ours else _LEAST_PAUSE_SECONDS)
            self._poll_at = min(self._poll_at, now + wait)
        found = self._routed(due.destinations)
        if not due.is_complete:
            found += await self._behind_the_backlog()
        if found:
            self._lately_due.append(tuple(dict.fromkeys(found)))
        in_turn = set(found).intersection(self._due)
        self._due = dict.fromkeys([*(name for name in self._due if name in in_turn), *found])
        self._with_suspects = set(self._routed(due.with_suspects))
        # Work for another worker's destinations, or other outboxes, must not keep this one polling.
        self._earliest_poll_at = -math.inf if found else now + _LEAST_PAUSE_SECONDS
        if now >= self._forget_at:
            self._forget_at = now + _FORGET_SECONDS
            for each in list(self._destinations.values()):
                self._forget_if_idle(each)

    async def _behind_the_backlog(self) -> list[str]:
        """The due destinations, by a scan of all. It gets a twentieth of the time at most."""
        started = self._loop.time()
        if started < self._scan_at:
            self._poll_at = min(self._poll_at, self._scan_at)
            return list(self._due)
        waits = await self._runtime.retry_transient(self.database, "polling", self._outbox.due_in)
        ended = self._loop.time()
        self._scan_at = ended + min(_PAUSE_FOR_A_SECOND_OF_SCANNING * (ended - started), 10)
        if later := [wait for wait in waits.values() if wait > 0]:
            self._poll_at = min(self._poll_at, ended + min(later) / 1000)
        return self._routed(name for name, wait in waits.items() if wait <= 0)

    def _routed(self, destinations: Iterable[str]) -> list[str]:
        routed = []
        for name in destinations:
            if self._routes.find(name):
                routed.append(name)
            elif name not in self._unrouted and len(self._unrouted) < _MOST_UNROUTED_NAMED:
                self._unrouted.add(name)
                log.warning("no route for %r in %r: its messages wait", name, self._outbox.name)
        return routed

    def _next_chance(self, now: float) -> float:
        """The time of the next poll or probe. Room that a send frees needs no timer."""
        waiting = (self._destinations.get(name) for name in (*self._due, *self._with_suspects))
        probes = (each.circuit.probe_at or now for each in waiting if each)
        return min([self._poll_at, self._slow_start.more_at, *(at for at in probes if at > now)])

    # Deciding how much to claim.

    def _quotas(self, now: float) -> dict[str, int]:
        most = self._runtime.options.max_in_flight
        free = self._free()
        # The last tenth goes only to idle destinations, so that those which hang cannot take all.
        shared = free - most // 10
        total = min(self._batch_size, shared if shared > 0 else free)
        rooms: dict[Destination, int] = {}
        certain = 0
        for name in self._due:
            if certain >= total:
                break
            destination = self._destination(name)
            room = destination.room(now) - (name in self._with_suspects)
            if shared <= 0:
                room = min(room, int(destination.is_idle))
            if room > 0:
                rooms[destination] = room
                certain += destination.is_idle or not destination.is_silent(now)
        return fair_shares(self._slow_start.limit(rooms, now), total)

    def _free(self) -> int:
        taken = len(self._sends.held) + sum(self._claiming.values())
        return max(0, self._runtime.options.max_in_flight - taken)

    def _rooms(self, names: Iterable[str], now: float) -> dict[str, int]:
        rooms = {name: self._destination(name).room(now) for name in sorted(names)}
        return {name: room for name, room in rooms.items() if room > 0}

    def _destination(self, name: str) -> Destination:
        if known := self._destinations.get(name):
            return known
        route = self._routes.find(name)
        assert route is not None
        return Destination(name, route, clock_of(self.database))

    def _forget_if_idle(self, destination: Destination) -> None:
        if destination.may_be_forgotten(self._loop.time()):
            self._destinations.pop(destination.name, None)

    # Claiming.

    def _start_claim(self, quotas: dict[str, int]) -> None:
        """Under a backlog two run at once, so that Python works while the server does."""
        for name, quota in quotas.items():
            self._destinations.setdefault(name, self._destination(name)).claiming += quota
            self._due[name] = self._due.pop(name)  # It has had its turn.
        task = self._runtime.spawn(self._claim(quotas))
        task.add_done_callback(self._claiming.pop)
        self._claiming[task] = sum(quotas.values())

    async def _claim(self, quotas: dict[str, int]) -> None:
        claim = partial(self._outbox.claim_from, quotas, suspects=False, begin=True)
        begun = await self._dispatch(claim)
        on_server = self.database.engine.dialect.name != "sqlite"
        self._has_backlog = on_server and len(begun) == self._runtime.options.batch_size
        taken = Counter(attempt.destination for attempt in begun)
        for name, quota in quotas.items():
            destination = self._destinations[name]
            destination.claiming -= quota
            self._room_freed(destination)
            self._due.pop(name, None)
            if taken[name] == quota:  # It may have more, and goes to the back.
                self._due[name] = None
            elif taken[name]:  # A rate limit may have cut it short.
                self._poll_at = -math.inf

    async def _retry_suspects(self) -> None:
        async def send_group(size: int) -> bool:
            rooms = self._rooms(self._with_suspects, self._loop.time())
            quotas = fair_shares(rooms, min(size, self._free()))
            claim = partial(self._outbox.claim_from, quotas, suspects=True, begin=True)
            begun = await self._dispatch(claim)
            await self._sends.finished(begun)
            return bool(begun)

        await self._isolation.take_turn(send_group)
        self._retrying_suspects, self._with_suspects = None, set()
        self._written(True)

    async def _dispatch(self, claim: Callable[[], list[Attempt]]) -> list[Attempt]:
        """Claim and begin in one commit, and start the sends. Gives what was begun."""

        def ask() -> tuple[float, list[Attempt], CommitUnknownError | None]:
            asked_at = self._loop.time()
            try:
                return asked_at, claim(), None
            except CommitUnknownError as error:
                if not error.attempts:
                    raise
                return asked_at, list(error.attempts), error

        self._claims += 1
        try:
            asked_at, begun, doubt = await self._runtime.retry_transient(
                self.database, "claiming", ask
            )
            self._fit_batches(begun, self._loop.time() - asked_at)
            if doubt:
                self._runtime.report_failure("claiming", doubt, 0)
                begun = await self._confirmed(begun)
        finally:
            self._claims -= 1
        now = self._loop.time()
        served = {name: self._destination(name) for name in {each.destination for each in begun}}
        self._destinations |= served
        self._slow_start.spend((served[each.destination] for each in begun), now)
        for destination in served.values():
            destination.circuit.sending(now)
        self._sends.start(begun, served, asked_at)
        self._runtime.activity += bool(begun)
        return begun

    async def _confirmed(self, attempts: list[Attempt]) -> list[Attempt]:
        """Those that a commit without an answer did begin. Left alone they would be parked unsent.

        A repeated `begin` is accepted, and is stale if the claim was lost.
        """
        self._in_doubt |= {each.attempt_token: each for each in attempts}
        answers = await self._runtime.retry_transient(
            self.database, "claiming", partial(self._outbox.begin, attempts), finishing=True
        )
        for each in attempts:
            del self._in_doubt[each.attempt_token]
        self._poll_at = -math.inf
        return [answer for answer in answers if isinstance(answer, Attempt)]

    def _fit_batches(self, claimed: list[Attempt], took: float) -> None:
        """Keep a claim within a quarter of the lease.

        On a slow database, leases would otherwise run out unsent, batch after batch.
        """
        if claimed:
            lease = min(each.delivery.terms.visibility_timeout_ms for each in claimed) / 1000
            fitting = len(claimed) * lease / 4 / max(took, 1e-6)
            self._batch_size = max(1, min(int(fitting), self._runtime.options.batch_size))

    def _room_freed(self, destination: Destination) -> None:
        self._forget_if_idle(destination)
        self._wakeup.set()

    def _written(self, leaves_work: bool) -> None:
        self._runtime.work_done()
        if leaves_work:
            self._poll_at = -math.inf
        self._wakeup.set()

    # For `drain`, metrics and simulations.

    @property
    def is_busy(self) -> bool:
        return bool(self._claims or self._claiming or self._sends.held)

    def is_busy_with_work_since(self, instant: float) -> bool:
        newest = next(reversed(self._sends.held.values()), None)
        return bool(self._claims or self._claiming or (newest and newest.begun_at > instant))

    async def is_drained(self) -> bool:
        def has_work() -> bool:
            due = self._outbox.due()  # It is cheap, and mostly enough.
            named = (*due.destinations, *due.with_suspects, due.next_destination)
            return (
                any(map(self._routes.find, filter(None, named)))
                or any(map(self._routes.find, self._outbox.due_in()))
                or any(self._outbox.counts(LEASED).values())
            )

        return not await self._runtime.retry_transient(self.database, "polling", has_work)

    async def measure(self, metrics: Metrics) -> None:
        outbox = self._outbox
        for route in self._routes.by_name:
            self._gauge_destinations(metrics, route)
        counts = await self._runtime.retry_transient(self.database, "counting", outbox.counts)
        for state, count in counts.items():
            metrics._of(Measure.OUTBOX_DELIVERIES, outbox.name, state.value).set(count)

    def _gauge_destinations(self, metrics: Metrics, route: str) -> None:
        """These gauges are read when they are scraped, perhaps on another thread."""

        def destinations() -> list[Destination]:
            return [each for each in list(self._destinations.values()) if each.route.name == route]

        labels = self._outbox.name, route
        metrics._of(Measure.IN_FLIGHT, *labels).set_function(
            lambda: sum(each.sending for each in destinations())
        )
        metrics._of(Measure.OPEN_BREAKERS, *labels).set_function(
            lambda: sum(each.circuit.probe_at is not None for each in destinations())
        )

    def steps(self) -> list[Step]:
        unrouted: set[str] = set()
        found_nothing = False

        def next_due() -> int | None:
            waiting = self._outbox.due_in(now=0)
            routed = self._routed(waiting)
            unrouted.update(waiting.keys() - routed)
            if routed and found_nothing:  # That was only a hint, and it has just been wrong.
                return self._outbox.next_due(except_destinations=unrouted)
            return min((waiting[name] for name in routed), default=None)

        async def send_one() -> bool:
            nonlocal found_nothing
            begun = await self._dispatch(
                lambda: self._outbox.claim(1, except_destinations=unrouted, begin=True)
            )
            await self._sends.finished(begun)
            found_nothing = not begun
            return bool(begun)

        return [Step("send", self._outbox, next_due, send_one), self._sweeper.step()]
