"""Feeds work to the fleet, strikes it again and again, lets it finish, and asks the judge."""

import itertools
import math
import random
import sys
import time
from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import dataclass

from sqlalchemy import func, select
from sqlalchemy.exc import SQLAlchemyError

from duraspec.outbox._record import LEASED, WAITING
from duraspec.sql import StoreError
from tests.crash import judge
from tests.crash.fleet import Fleet
from tests.crash.outside import Outside
from tests.crash.process import BOUNDARIES
from tests.crash.servers import site
from tests.crash.shop import CHANNELS, Shop
from tests.support.transports import WAYS

_SIGNALS = ("SIGKILL", "SIGSTOP")
_TRAP_SECONDS = 1
_STALL_SECONDS = 120
_CATCH_UP_SECONDS = 10
_OUTAGE_SECONDS = 10
_STRAGGLER_SECONDS = 60
_MOST_BEHIND = 200
_RARE = ("heartbeat", "sweep", "claim timers", "fire timers")


@dataclass
class Plan:
    """The seed fixes the faults and their order. The system's scheduler has its own say."""

    deliveries: int = 10_000
    sagas: int = 1_000
    completions: int = 300
    hung: int = 3
    poison: int = 3
    faults: int = 200
    workers: int = 3
    seed: int = 1
    plant: str = ""
    transport: str = "in_process"


def run(kind, plan):
    """Gives the figures, and the violations."""
    started = time.monotonic()
    with ExitStack() as stack:
        where, outside = stack.enter_context(site(kind)), stack.enter_context(Outside(plan.seed))
        shop = Shop(where.database, outside.server_port)
        stack.callback(shop.tables.drop_all, where.database.engine)
        shop.open()
        way = stack.enter_context(WAYS[plan.transport](*CHANNELS))
        campaign = Campaign(plan, where, shop, outside, way)
        try:
            campaign.strike()
            starved = campaign.finish(despite_hangs=True)
            campaign.fleet.end_the_hangs()
            unfinished = campaign.finish()
            campaign.await_stragglers()
        finally:
            campaign.fleet.close()
        evidence = judge.gather(shop, outside, way)
    violations = judge.violations(evidence)
    violations += [f"unfinished: {unfinished}"] if unfinished else []
    violations += [f"starved beside a hung handler: {starved}"] if starved else []
    seconds = round(time.monotonic() - started)
    figures = campaign.figures() | outside.troubles | judge.figures(evidence)
    return figures | {"seconds": seconds}, violations


def _show(progress):
    if sys.stderr.isatty():
        print(f"{progress:40}", end="\r", file=sys.stderr)


class Campaign:
    def __init__(self, plan, where, shop, outside, way):
        self._plan, self._where, self._shop = plan, where, shop
        self._random = random.Random(plan.seed)
        settings = where.database.prefix, outside.server_port, way
        chance = random.Random(plan.seed)
        self.fleet = Fleet(plan.workers, where.urls_for_workers, settings, chance, plan.plant)
        self._blows = Counter()
        shares = {"retry": 0.4, "inbox": 0.1, "park": 0.4, "ordered": 0.1}
        self._wanted = {kind: math.ceil(plan.deliveries * part) for kind, part in shares.items()}
        self._wanted |= {"saga": plan.sagas, "completion": plan.completions}
        self._wanted |= {"hung": plan.hung, "poison": plan.poison}
        # On SQLite a saga's handler holds the only write lock.
        self._wanted["hung saga"] = plan.hung if where.proxy else 0

    def figures(self):
        sprung, proxy = self.fleet.sprung, self._where.proxy
        faults = Counter(self._blows)
        for (_, _, name), count in sprung.items():
            faults[f"{name} at a commit"] += count
        faults += Counter({"replies to a commit lost": proxy.replies_lost if proxy else 0})
        struck = len({each[:2] for each in sprung})
        sides = {f"sides of a commit struck, of {2 * len(BOUNDARIES)}": struck}
        return {"faults": faults.total(), **dict(sorted(faults.items())), **sides}

    def strike(self):
        """The work is spread over the faults, and fed no faster than it is done."""
        once = self._blows_struck_once()
        for blow in self._blows_in_turn():
            if (done := self.figures()["faults"]) >= self._plan.faults:
                break
            _show(f"{done} of {self._plan.faults} faults")
            self._tend_until(self.fleet.idle_members, _STALL_SECONDS)
            self._tend_until(self._keeps_up, _CATCH_UP_SECONDS)
            with suppress(SQLAlchemyError):
                self._feed((done + 1) / self._plan.faults)
            while once and done >= once[0][0] * self._plan.faults:
                self._hit(*once.pop(0)[1:])
            blow()

    def finish(self, despite_hangs=False):
        """No more faults: whatever is missing is ordered, and everything must come to rest.

        Gives what is left, once its counts have shown nothing new for a long time.
        """
        self.fleet.disarm()
        self.fleet.deploy(self._plan.workers)
        _show("finishing")
        left, seen, deadline = {"the database": 1}, [], math.inf
        while left and time.monotonic() < deadline:
            self.fleet.tend(0.2)
            with suppress(StoreError, SQLAlchemyError):
                left = self._left(despite_hangs)
            if (summary := sorted(left.items())) not in seen:
                seen.append(summary)
                deadline = time.monotonic() + _STALL_SECONDS
        return dict(left)

    def await_stragglers(self):
        """A broker may still hold a message that its saga has done without."""

        def all_arrived():
            self.fleet.tend(0.5)
            with suppress(StoreError, SQLAlchemyError):
                return not judge.unreceived(self._shop)

        self._tend_until(all_arrived, _STRAGGLER_SECONDS)

    def _tend_until(self, condition, seconds):
        deadline = time.monotonic() + seconds
        while not (met := condition()) and time.monotonic() < deadline:
            self.fleet.tend(0.03)
        return met

    def _blows_struck_once(self):
        """Each with the share of the faults that comes before it."""
        fleet, where = self.fleet, self._where
        return [
            (0.2, "deploys to one worker", lambda: fleet.deploy(1)),
            (0.3, "outages of a participant", lambda: fleet.begin_outage(_OUTAGE_SECONDS)),
            *([(0.5, "switchovers", where.switch_over)] if where.pooler else []),
            (0.7, "deploys to the others", lambda: fleet.deploy(self._plan.workers)),
        ]

    def _blows_in_turn(self):
        """Every side of every commit with each signal, with a blow at random between any two."""
        boundaries = [it for it in BOUNDARIES if self._plan.completions or "events" not in it]
        if self._plan.faults < 50:  # A short run has no time to wait for these.
            boundaries = [it for it in boundaries if it not in _RARE]
        sides = list(itertools.product(boundaries, ("before", "after")))
        self._random.shuffle(sides)
        traps = [
            (*side, _SIGNALS[(place + turn) % 2])
            for turn in (0, 1)
            for place, side in enumerate(sides)
        ]
        proxy, postgres = self._where.proxy, self._where.postgres
        others = {f"{it} at random": lambda it=it: self.fleet.strike(it) for it in _SIGNALS}
        others |= {"cuts of all connections": proxy.cut} if proxy else {}
        others |= {None: proxy.lose_next_commit_reply.release} if proxy else {}
        others |= {"crashes of PostgreSQL": lambda: postgres[0].crash()} if postgres else {}
        for trap, other in zip(itertools.cycle(traps), itertools.cycle(others.items())):
            yield lambda other=other: self._hit(*other)
            yield lambda trap=trap: self._spring(trap)

    def _hit(self, name, blow):
        self.fleet.tend(self._random.uniform(0.02, 0.4))
        blow()
        self._blows.update([name] if name else [])
        self.fleet.tend(0.2)

    def _spring(self, trap):
        """Only a trap that goes off counts as a fault. A rare one may do so much later."""
        self.fleet.arm(trap)
        self._tend_until(lambda: trap not in self.fleet.traps, _TRAP_SECONDS)

    def _committed(self):
        """It may be more than the plan: an order that is slow to commit is given again."""
        orders = self._shop.orders
        with self._where.database.engine.connect() as connection:
            counting = select(orders.c.kind, func.count()).group_by(orders.c.kind)
            return Counter(dict(connection.execute(counting).all()))

    def _feed(self, progress):
        """Order what has not committed yet of this part of the plan."""
        missing = Counter({kind: math.ceil(n * progress) for kind, n in self._wanted.items()})
        missing -= self._committed()
        most = {kind: 100 if kind in ("retry", "inbox", "park") else 15 for kind in missing}
        if missing and (idle := self.fleet.idle_members()):
            idle[0].is_idle = False
            idle[0].tell("take", [(kind, min(missing[kind], most[kind])) for kind in missing])
        return missing

    def _keeps_up(self):
        """Behind a long backlog every saga times out before it has been put to the test."""
        with suppress(StoreError, SQLAlchemyError):
            counts = [each.counts(WAITING + LEASED) for each in self._shop.outboxes]
            if sum(sum(each.values()) for each in counts) <= _MOST_BEHIND:
                return True
        self.fleet.tend(0.2)
        return False

    def _left(self, despite_hangs):
        """Counts what is not at rest. Each hung saga may keep itself and a few commands so."""
        shop, fleet = self._shop, self.fleet
        if busy := len(fleet.members) - len(fleet.idle_members()):
            return Counter({"workers taking orders": busy})
        left = Counter({"orders": self._feed(1).total()})
        hung = self._committed() if despite_hangs else Counter()
        sagas = [n for status, n in shop.sagas.counts().items() if status != "manual_intervention"]
        left["sagas"] = sum(sagas) - hung["hung saga"]
        left["completion events"] = sum(
            len(shop.completions.subscriptions(state=each, limit=1_000))
            for each in ("pending", "delivering", "retrying")
        )
        allowed = {shop.webhooks: hung["hung"], shop.sagas.outbox: 10 * hung["hung saga"]}
        for each in shop.outboxes * 2:  # Twice, since a message may pass from one to another.
            unsent = sum(each.counts(WAITING + LEASED).values()) - allowed.get(each, 0)
            left[each.name] = max(left[each.name], unsent)
        return +left
