"""The harness of a queue: plays sequences of moves, and finds which guarantee is to blame."""

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from random import Random

from duraspec._internal import guarantee_names as names
from duraspec._internal.messages import Declaration
from duraspec.conformance._findings import Finding, shorter, with_step
from duraspec.conformance._guarantees._harness import (
    AdapterFaultError,
    Client,
    Harness,
    RefusedError,
    Trial,
    Violation,
)
from duraspec.conformance._guarantees._queue import _producer, _races, _scripts, _workers
from duraspec.conformance._guarantees._queue._model import (
    Aborted,
    Cancel,
    Capabilities,
    Claim,
    Enqueue,
    Heartbeat,
    Lapse,
    Linger,
    Model,
    Move,
    Outcome,
    Race,
    Remove,
    Settle,
    Together,
    Twin,
)
from duraspec.conformance._guarantees._queue._self_check import SelfCheck

_RANDOM_SEQUENCES = 100
_REPEATS_OF_A_RACE = 30
_PATIENCE_SECONDS = 1.0
_NEEDS = {
    Outcome.FAIL: ("no way to fail a job for good", names.STALE_FAILURE),
    Outcome.RETRY: (
        "no way to retry",
        names.STALE_RETRY,
        names.BOUNDED_ATTEMPTS,
        names.ERRORS_SURVIVE_RETRIES,
    ),
    "enqueue_once": (
        "no enqueue_once",
        names.KEYS_DEDUPLICATE,
        names.KEYS_LAST,
        names.KEYS_ARE_EXACT,
        names.KEYS_ARE_FREED,
        names.REUSED_KEYS_DEDUPLICATE,
        names.SHARED_KEYS_LOSE_NOTHING,
    ),
    "remove": ("no remove", names.REMOVAL_IS_CLEAN),
    "observe": ("no observe", names.STALE_HEARTBEAT, names.SHARED_KEYS_LOSE_NOTHING),
    "together": (
        'no together, or concurrent = "all"',
        names.VERBS_ARE_ATOMIC,
        names.RECOVERY_IS_ATOMIC,
        names.RECOVERS_ONCE,
    ),
    "enqueue_in_transaction": ("no enqueue_in_transaction", names.TRANSACTIONAL_ENQUEUE),
    "cancel": ("no cancel", names.CANCEL_STOPS, names.CANCEL_STICKS, names.CANCEL_OUTLASTS_LAPSE),
    "heartbeat": ("no heartbeat or linger", names.HEARTBEAT_KEEPS_LEASE, names.STALE_HEARTBEAT),
}
_NEED_A_LAPSE = (
    names.REDELIVERY,
    names.STALE_SUCCESS,
    names.STALE_FAILURE,
    names.STALE_RETRY,
    names.BOUNDED_CRASHES,
    names.CRASHES_END,
    names.CANCEL_OUTLASTS_LAPSE,
    names.RECOVERY_IS_ATOMIC,
    names.RECOVERS_ONCE,
)
_PARTICULARS = re.compile(r"""'.*'|".*"|None|the job|job \d+|\b[A-Z]\d*\b|\d[\d,]*""")
Script = Callable[[Model], Iterable[Move]]
"""It may look at the model between its moves."""


class QueueHarness(Harness[Move]):
    most_shrinks = 80

    def __init__(self, client: Client, declaration: Declaration) -> None:
        super().__init__(client, declaration)
        patience = _PATIENCE_SECONDS if declaration.patience is None else declaration.patience
        self._capabilities = Capabilities(
            declaration.max_attempts,
            patience,
            declaration.max_crashes,
            frozenset(declaration.claims),
        )
        self._attributions: dict[Hashable, str] = {}
        """The guarantee that was blamed for each kind of finding."""

    def self_check(self) -> None:
        capabilities = self._capabilities
        SelfCheck(self.client, capabilities).run()
        for verb, (why, *guarantees) in _NEEDS.items():
            if verb in capabilities.lacks:
                self.mark_uncheckable(why, *guarantees)
        if capabilities.max_attempts is None:
            self.mark_uncheckable("no max_attempts", names.BOUNDED_ATTEMPTS)
            if capabilities.max_crashes is None:
                self.mark_uncheckable("no max_attempts", names.BOUNDED_CRASHES, names.CRASHES_END)
        if not capabilities.keeps_errors:
            why = "observe gives no error text"
            self.mark_uncheckable(why, names.ERROR_TEXTS_SURVIVE, names.ERRORS_SURVIVE_RETRIES)
        if "lapse" in capabilities.lacks:
            why = "lapse ends no lease, and either the adapter or the queue may be the cause"
            self.mark_inconclusive(why, *_NEED_A_LAPSE)
        if "race" in capabilities.lacks:
            self.remarks[names.ONE_HOLDER] = "claims were made in turn, never at once"

    def trials(
        self, random: Random, effort: float, broken: Collection[str]
    ) -> Iterator[Trial[Move]]:
        for moves in _scripts.systematic(self._capabilities):
            # Once whole, since a broken guarantee may break in other ways; then round what is.
            yield (whole := self._trial(partial(_then_finish, _fixed(moves)), broken))
            if whole.was_cut_short:
                yield self._trial(partial(_then_finish, _fixed(moves)), broken, avoided=broken)
        if "together" not in self._capabilities.lacks:
            yield from map(self.play, _races.races(self._capabilities))
        for _ in range(round(_RANDOM_SEQUENCES * effort)):
            script = partial(_scripts.random_moves, random=Random(random.getrandbits(64)))
            yield self._trial(partial(_then_finish, script), broken, avoided=broken)

    def play(self, moves: Sequence[Move]) -> Trial[Move]:
        if not (moves and isinstance(moves[-1], Together)):
            return self._trial(_fixed(moves), ())
        if "together" in self._capabilities.lacks:
            return Trial(was_cut_short=True)
        try:
            return self.client.surviving(
                partial(_races.play, self.client, self._capabilities, moves)
            )
        except AdapterFaultError as fault:
            return Trial(fault=str(fault))

    def simpler(self, moves: tuple[Move, ...]) -> Iterator[tuple[Move, ...]]:
        if isinstance(moves[-1], Together):
            return
        yield from shorter(moves, 2)
        for at, move in enumerate(moves):
            yield from (with_step(moves, at, each) for each in _plainer(move))

    def needs_repeating(self, moves: Sequence[Move]) -> bool:
        return not _has_a_race(moves)

    def repeats(self, moves: Sequence[Move]) -> int:
        return _REPEATS_OF_A_RACE if _has_a_race(moves) else super().repeats(moves)

    def kind_of(self, violation: Violation[Move]) -> Hashable:
        """How it ends, apart from names, numbers and texts."""
        example = violation.observed
        return _PARTICULARS.sub("", f"{example.steps[-1].text}\n{example.problem}").strip()

    def _trial(
        self, script: Script, broken: Collection[str], avoided: Collection[str] = ()
    ) -> Trial[Move]:
        model = play(self.client, self._capabilities, script, avoided)
        violations = {}
        for name, violation in model.trial.violations.items():
            stale = frozenset(model.stale_moves.values())
            kind = name, self.kind_of(violation), stale
            if self._attributions.get(kind) not in broken:
                blamed, violations[blamed] = self._attributed(model, name, violation)
                self._attributions[kind] = blamed
        model.trial.violations = violations
        return model.trial

    def _attributed(
        self, model: Model, name: str, violation: Violation[Move]
    ) -> tuple[str, Violation[Move]]:
        """Controls decide which guarantee is to blame, so that one fault is not taken for two."""
        if plain := _without_the_subject(name, violation.input):
            for other, found in self._control(plain).items():
                if other not in model.trial.violations:
                    return other, found
        if len(violation.input) - 1 in model.stale_moves or _has_a_race(violation.input):
            return name, violation
        return self._without_stale_moves(model, name, violation)

    def _without_stale_moves(
        self, model: Model, name: str, violation: Violation[Move]
    ) -> tuple[str, Violation[Move]]:
        """A stale report may do harm that shows only later. Playing without it tells if it did."""
        moves = list(violation.input)
        for at in sorted((each for each in model.stale_moves if each < len(moves)), reverse=True):
            del moves[at]
            if (control := self._control(moves).get(name)) is None:
                problem = (
                    f"{violation.observed.problem} Without the stale report, that does not happen."
                )
                return model.stale_moves[at], Finding(
                    violation.input, replace(violation.observed, problem=problem)
                )
            violation = control
        return name, violation

    def _control(self, moves: Sequence[Move]) -> dict[str, Violation[Move]]:
        return play(self.client, self._capabilities, _fixed(moves)).trial.violations


def _has_a_race(moves: Sequence[Move]) -> bool:
    return any(isinstance(move, Race | Together) for move in moves)


def _fixed(moves: Sequence[Move]) -> Script:
    return lambda _: moves


def _then_finish(script: Script, model: Model) -> Iterable[Move]:
    yield from script(model)
    yield from _scripts.finish_all_jobs(model)


def _without_the_subject(name: str, moves: Sequence[Move]) -> list[Move]:
    """The same moves but for what the guarantee is about, if that can be left out."""
    if name == names.HEARTBEAT_KEEPS_LEASE:
        return [move for move in moves if not isinstance(move, Heartbeat | Linger)]
    if name == names.SHARED_KEYS_LOSE_NOTHING:
        return [Enqueue(move.job) if isinstance(move, Twin) else move for move in moves]
    if name in (names.PAYLOADS_SURVIVE, names.ERROR_TEXTS_SURVIVE, names.TRANSACTIONAL_ENQUEUE):
        return [next(_plainer(move), move) for move in moves]
    return []


def _plainer(move: Move) -> Iterator[Move]:
    match move:
        case Enqueue() if move != Enqueue(move.job):
            yield Enqueue(move.job)
        case Settle(error=str()):
            yield replace(move, error=None)
        case Race():
            yield Claim(move.worker)


def play(
    client: Client, capabilities: Capabilities, script: Script, avoided: Collection[str] = ()
) -> Model:
    return client.surviving(partial(_play, client, capabilities, script, avoided))


def _play(
    client: Client, capabilities: Capabilities, script: Script, avoided: Collection[str]
) -> Model:
    model = Model(client, capabilities)
    try:
        client("reset")
        for move in script(model):
            if _can_be_made(model, move) and _probed_by(model, move) not in avoided:
                model.moves.append(move)
                _make_or_write_off(model, move)
    except Aborted:
        model.trial.was_cut_short = True
    except AdapterFaultError as fault:
        model.trial.fault = f"{fault}, after: {model.story() or 'nothing'}"
    return model


def _make_or_write_off(model: Model, move: Move) -> None:
    try:
        _make(model, move)
    except RefusedError as refusal:
        if not model.has_twins:
            raise
        model.abort(names.SHARED_KEYS_LOSE_NOTHING, "that raises", f"Its {refusal}".splitlines()[0])
    except Aborted as aborted:
        if not aborted.jobs:
            raise
        model.trial.was_cut_short = True
        for job in aborted.jobs:
            job.is_written_off = True


def _make(model: Model, move: Move) -> None:
    match move:
        case Enqueue():
            _producer.enqueue(model, move)
        case Twin():
            _producer.add_twin(model, move)
        case Cancel():
            _producer.cancel(model, move)
        case Remove():
            _producer.remove(model, move)
        case Claim():
            _workers.claim(model, move)
        case Race():
            _workers.race(model, move)
        case Lapse():
            _workers.lapse(model)
        case Linger():
            _workers.linger(model)
        case Settle():
            _workers.settle(model, move)
        case Heartbeat():
            _workers.heartbeat(model, move)


def _can_be_made(model: Model, move: Move) -> bool:
    lacks = model.capabilities.lacks
    if move.type in lacks:
        return False
    match move:
        case Enqueue(key=str()):
            first = _producer.first_with_key(model, move.key)
            if first and (first.is_uncertain or (first.is_finished and move.job in model.jobs)):
                return False
            if first and first.reuses_a_key and first.attempts and not first.is_finished:
                return False  # Two guarantees would answer for it.
            return "enqueue_once" not in lacks and move.commit is None
        case Enqueue(commit=bool()):
            return "enqueue_in_transaction" not in lacks
        case Twin():
            return _producer.claimed_with_a_key(model) is not None and move.job not in model.jobs
        case Race():
            return not any(job.is_awkward for job in model.jobs.values())
        case Settle():
            return move.worker in model.holders and move.outcome not in lacks
        case Heartbeat():
            # A late one may or may not revive the lease, and nothing would show which.
            holder = model.holders.get(move.worker)
            return holder is not None and (holder.job.is_finished or not holder.job.has_lapsed)
        case Cancel():
            return model.jobs.get(move.job) in model.visible_jobs
        case Remove():
            job = model.jobs.get(move.job)
            return job is not None and job in model.visible_jobs and job.is_finished
    return not isinstance(move, Together)


def _probed_by(model: Model, move: Move) -> str | None:
    """The guarantee that the move is only there to test."""
    match move:
        case Enqueue() if first := _producer.first_with_key(model, move.key):
            return _producer.guarantee_of_key(first)
        case Enqueue(key=str()) if any(job.key for job in model.jobs.values()):
            return names.KEYS_ARE_EXACT
        case Twin():
            return names.SHARED_KEYS_LOSE_NOTHING
        case Enqueue(commit=bool()):
            return names.TRANSACTIONAL_ENQUEUE
        case Settle() if model.holders[move.worker].is_stale:
            return _workers.STALE[move.outcome]
        case Settle() if model.holders[move.worker].job.is_finished:
            return names.FINISHED_STAYS_FINISHED
        case Settle(error=str()):
            return names.ERROR_TEXTS_SURVIVE
        case Heartbeat():
            is_stale = model.holders[move.worker].is_stale
            return names.STALE_HEARTBEAT if is_stale else names.HEARTBEAT_KEEPS_LEASE
        case Cancel():
            return names.CANCEL_STOPS
        case Race():
            return names.ONE_HOLDER
    return None
