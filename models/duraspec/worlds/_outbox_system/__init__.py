"""Two outbox workers and a sweeper with a receiver, searched exhaustively."""

from collections.abc import Hashable, Iterator

from duraspec.outbox import Delivery, UnknownOutcomePolicy
from duraspec.worlds._data import Pick
from duraspec.worlds._outbox._data import deadlines, token
from duraspec.worlds._outbox_system._properties import FALSE_CLAIMS, GOALS, LIVENESS, PROPERTIES
from duraspec.worlds._outbox_system._system import (
    MACHINE,
    Enqueue,
    Fate,
    Happen,
    Move,
    Phase,
    Send,
    System,
    Work,
)
from duraspec.worlds._world import World


def _moves_of(worker: int) -> dict[Phase, tuple[Move, ...]]:
    busy = (Work("heartbeat", worker), Work("crash", worker))
    return {
        Phase.IDLE: (Work("claim", worker),),
        Phase.CLAIMED: (Work("begin", worker), *busy),
        Phase.BEGUN: (*(Send(worker, fate) for fate in Fate), *busy),
        Phase.SENT: (Work("settle", worker), *busy),
    }


_WORKERS_MOVES = (_moves_of(0), _moves_of(1))
_TICK, _CANCEL, _RETRY = Happen("tick"), Happen("cancel"), Happen("operator_retry")
_READ, _WRITE = Happen("sweep_reads"), Happen("sweep_writes")


class SystemWorld(World[System, Move, None]):
    machine = MACHINE
    properties = PROPERTIES
    false_claims = FALSE_CLAIMS
    goals = GOALS
    liveness = LIVENESS

    def __init__(self, enqueue: Enqueue, operator_retries: int) -> None:
        self._enqueue = enqueue
        self._operator_retries = operator_retries
        self.bounds = (
            f"2 workers, policy {enqueue.policy}, {enqueue.max_attempts} attempts, "
            f"operator retries: {operator_retries}, time-outs of {enqueue.visibility_timeout_ms} "
            f"and {enqueue.attempt_timeout_ms} ms, any number of crashes"
        )

    def start(self) -> None:
        return None

    def commands(self, state: System | None, ghost: None, pick: Pick) -> Iterator[Move]:
        if state is None:
            yield self._enqueue
            return
        for worker, moves in zip(state.workers, _WORKERS_MOVES, strict=True):
            yield from moves[worker.phase]
        yield from (_TICK, _WRITE if state.sweep else _READ, _CANCEL)
        if state.operator_retries < self._operator_retries:
            yield _RETRY

    def reduce(self, state: System | None, ghost: None) -> Hashable:
        """Times become waits, a token is the latest or not, and the two workers are alike."""
        if state is None:
            return None
        latest = token(state.claims)
        workers = sorted(
            (
                each.phase,
                each.token == latest,
                each.idempotency_key or "",
                type(each.outcome).__name__,
            )
            for each in state.workers
        )
        sweep: Hashable = state.sweep and "overtaken"
        if state.sweep and state.sweep.read.generation == state.delivery.generation:
            sweep = _record(state.sweep.expired, state.now), state.sweep.read == state.delivery
        record = _record(state.delivery, state.now)
        return record, *workers, sweep, state.receiver, state.operator_retries


def _record(delivery: Delivery, now: int) -> Hashable:
    waits = [max(0, deadline - now) for deadline in deadlines(delivery)]
    key = delivery.label.external_idempotency_key
    return delivery.state, delivery.attempt, delivery.max_attempts, key, *waits


def explorations(deep: bool) -> list[SystemWorld]:
    attempts, timeouts, retries = (5, (4, 8), 3) if deep else (2, (1, 2), 1)
    return [
        SystemWorld(Enqueue(policy, attempts, *timeouts), retries)
        for policy in UnknownOutcomePolicy
    ]
