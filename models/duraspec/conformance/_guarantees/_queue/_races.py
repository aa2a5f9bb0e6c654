"""Two verbs at once have to end as they do in one order or the other.

The queue is its own model here: the two are played in turn, both ways round, and then together.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, takewhile

from duraspec._internal import guarantee_names as names
from duraspec.conformance._findings import Finding
from duraspec.conformance._guarantees._harness import Client, RefusedError, Trial, worker_name
from duraspec.conformance._guarantees._queue._model import (
    FINISHED,
    VERBS,
    Cancel,
    Capabilities,
    Claim,
    Enqueue,
    Heartbeat,
    Lapse,
    Move,
    Outcome,
    Remove,
    Settle,
    Single,
    Together,
)
from duraspec.core import Json
from duraspec.guarantees import Counterexample, Step

SUCCESS, RETRY = Outcome.SUCCESS, Outcome.RETRY

_STAGGERS = (0.0, 0.0, 0.2, -0.2, 0.4, -0.4, 0.6, -0.6, 0.8, -0.8)
"""How far into the first verb the second begins, or if negative, the other way round."""
_RECHECKS = 3
_MOST_CLAIMS = 3
_PAYLOAD = "payload of job 1"
_KEY = "key"


def races(capabilities: Capabilities) -> Iterator[list[Move]]:
    """Every two things that may happen to one job, when it waits, is held, or has ended."""
    lacks = capabilities.lacks
    first = Enqueue(1, key=None if "enqueue_once" in lacks else _KEY)
    again = [] if first.key is None else [Enqueue(2, key=_KEY)]
    reports = [Settle(1, outcome) for outcome in Outcome if outcome not in lacks]
    held: list[Move] = [first, Claim(1)]
    taken_over: list[Move] = [*held, Lapse(), Lapse(), Claim(2)]
    on_waiting: list[Single] = [Claim(1), Cancel(1), *again]
    on_held: list[Single] = [Lapse(), Claim(2), Cancel(1), Heartbeat(1), *again]
    pairs: list[tuple[list[Move], Single, Single]] = [([], Enqueue(1), Claim(1))]
    for each in again:
        pairs += [([], first, each), ([*held, reports[0]], Remove(1), each)]
    pairs += (([first], one, other) for one, other in combinations(on_waiting, 2))
    pairs += ((held, Lapse(), each) for each in on_held)
    for report in reports:
        pairs += ((held, report, each) for each in on_held)
        pairs += [([*held, Lapse()], report, Claim(2)), (taken_over, report, Settle(2, SUCCESS))]
    if capabilities.max_attempts:  # At its last attempt, recovery ends a job.
        retry: list[Move] = [Settle(1, RETRY), Lapse(), Claim(1)]
        at_its_last = held + retry * (capabilities.max_attempts - 1)
        pairs += [(at_its_last, Lapse(), Lapse()), (at_its_last, Lapse(), reports[0])]
    for before, one, other in pairs:
        moves = (*before, one, other)
        needs = {move.outcome if isinstance(move, Settle) else move.type for move in moves}
        if not needs & lacks:
            yield [*before, Together(one, other)]


def play(client: Client, capabilities: Capabilities, moves: Sequence[Move]) -> Trial[Move]:
    *before, race = moves
    assert isinstance(race, Together)
    player, guarantee = _Player(client, capabilities, before), _guarantee_of(race)
    in_turn: list[tuple[Single, ...]] = [(race.one, race.other), (race.other, race.one)]
    endings = {order: {player.in_turn(*order)} for order in in_turn}
    trial: Trial[Move] = Trial()
    for stagger in _STAGGERS:
        raced, obeyed = player.at_once(race, stagger)
        trial.occasions[guarantee] += 1
        # A verb that raised, as a loser may under a strict isolation, may have done nothing.
        orders = dict.fromkeys([*in_turn, obeyed])
        for _ in range(_RECHECKS + 1):
            if raced in (allowed := {it for each in orders for it in endings.get(each, ())}):
                break
            for order in orders:
                endings.setdefault(order, set()).add(player.in_turn(*order))
        else:
            steps = (*(Step(_words(each)) for each in moves), Step(raced))
            problem = f"In turn, either way round: {'; or '.join(sorted(allowed))}."
            example = Counterexample("; ".join(each.text for each in steps), problem, steps, "")
            trial.violations[guarantee] = Finding(tuple(moves), example)
            break
    return trial


def _guarantee_of(race: Together) -> str:
    match race.one, race.other:
        case Lapse(), Lapse():
            return names.RECOVERS_ONCE
        case (Lapse(), _) | (_, Lapse()):
            return names.RECOVERY_IS_ATOMIC
        case Enqueue(key=str()), Enqueue(key=str()):
            return names.KEYS_DEDUPLICATE
    return names.VERBS_ARE_ATOMIC


def _words(move: Move) -> str:
    match move:
        case Together():
            return f"at once, {_words(move.one)} and {_words(move.other)}"
        case Enqueue():
            return "the job is enqueued" + " again under its key" * (move.job > 1)
        case Claim():
            return f"{worker_name(move.worker - 1)} claims"
        case Settle():
            return f"{worker_name(move.worker - 1)} {VERBS[move.outcome]}"
        case Heartbeat():
            return f"{worker_name(move.worker - 1)} sends a heartbeat"
        case Cancel() | Remove():
            return f"the job is {'cancelled' if isinstance(move, Cancel) else 'removed'}"
    return "the lease lapses"


class _Player:
    """Plays the moves before a race from a reset, then its own, and tells the ending in words."""

    def __init__(self, client: Client, capabilities: Capabilities, before: Sequence[Move]) -> None:
        self._client = client
        self._capabilities = capabilities
        self._before = before
        self._job: Json = None
        self._claims: dict[int, Json] = {}
        self._seconds: dict[Move, float] = {}
        """How long each of the racing moves takes by itself."""

    def in_turn(self, *moves: Single) -> str:
        self._begin()
        for move in moves:
            began = time.monotonic()
            self._make(move)
            self._seconds.setdefault(move, time.monotonic() - began)
        return self._aftermath()

    def at_once(self, race: Together, stagger: float) -> tuple[str, tuple[Single, ...]]:
        """Also returns the moves that did not raise."""
        self._begin()
        pair = race.one, race.other
        delay = abs(stagger) * self._seconds[race.one if stagger > 0 else race.other]
        delays = [0, delay] if stagger > 0 else [delay, 0]
        answer = self._client("together", requests=list(map(self._request, pair)), delays=delays)
        obeyed = []
        for move, reply in zip(pair, answer["replies"], strict=True):
            if reply.get("error") is None:
                self._note(move, reply)
                obeyed.append(move)
        return self._aftermath(), tuple(obeyed)

    def _begin(self) -> None:
        self._client("reset")
        self._job, self._claims = None, {}
        for move in self._before:
            self._make(move)

    def _make(self, move: Move) -> None:
        with suppress(RefusedError):
            self._note(move, self._client(**self._request(move)))

    def _request(self, move: Move) -> Json:
        match move:
            case Enqueue(key=str()):
                return {"op": "enqueue_once", "payload": _PAYLOAD, "key": move.key}
            case Enqueue():
                return {"op": "enqueue", "payload": _PAYLOAD}
            case Settle():
                report = {"outcome": move.outcome.value, "error_text": "an error"}
                return {"op": "settle", "claim": self._claims.get(move.worker), **report}
            case Heartbeat():
                return {"op": "heartbeat", "claim": self._claims.get(move.worker)}
            case Cancel() | Remove():
                return {"op": move.type, "job": self._job}
        return {"op": "claim" if isinstance(move, Claim) else "lapse"}

    def _note(self, move: Move, reply: Json) -> None:
        if isinstance(move, Enqueue) and self._job is None:
            self._job = reply.get("job")
        if isinstance(move, Claim) and reply.get("job") is not None:
            self._claims[move.worker] = (
                reply["job"] if reply.get("claim") is None else reply["claim"]
            )

    def _aftermath(self) -> str:
        """Only what lasts, since a backoff may differ with where in a lapse the other verb fell."""
        state = "open"
        if "observe" not in self._capabilities.lacks and self._job is not None:
            seen = self._client("observe", job=self._job)["state"]
            state = seen if seen in FINISHED else state
        limits = self._capabilities.max_attempts or 0, self._capabilities.max_crashes or 0
        rounds: list[int] = []
        while len(rounds) <= max(limits) and (handed_out := self._claims_after_a_lapse()):
            rounds.append(handed_out)
        return (
            f"{len(self._claims)} claimed, the job is {state}, "
            f"and lapses free {', then '.join(map(str, rounds)) or 'no'} more"
        )

    def _claims_after_a_lapse(self) -> int:
        """Counted over the rest of a job's life, they show an attempt that was charged twice."""
        for _ in range(2):  # A backoff may follow the lease.
            self._make(Lapse())
            claims = (self._client("claim").get("job") for _ in range(_MOST_CLAIMS))
            if count := sum(1 for _ in takewhile(lambda job: job is not None, claims)):
                return count
        return 0
