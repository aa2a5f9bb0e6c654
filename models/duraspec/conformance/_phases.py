"""The phases of a check: fixtures, tour, random histories, kills and races."""

import random
from collections.abc import Callable, Iterator, Sequence
from itertools import permutations
from math import ceil

from duraspec._internal.history_tree import Query, Transition, covering_paths
from duraspec._internal.levels import CONCURRENT, RANDOM, RESTART, STORE, TRANSITION
from duraspec._internal.tour import Rank, tour_of
from duraspec.conformance._checker import Checker
from duraspec.conformance._fixtures import fixtures_of
from duraspec.conformance._histories import (
    History,
    HistoryStep,
    history_to,
    replayed,
    trace_of,
)
from duraspec.conformance._kills_and_races import KillsAndRaces
from duraspec.conformance._long_histories import long_histories
from duraspec.conformance._random_histories import KEYS, Walker
from duraspec.conformance._variations import Variations

RANDOM_COMMANDS = {TRANSITION: 12_000, STORE: 1_200}
_VARIATIONS_TRIED = 30_000
_LONG_HISTORY_MOVES = 600
_MOST_IDLE_WALKS = 50
INTERRUPTIONS = 8


def run_phases(checker: Checker, chosen: Sequence[str], seed: int, effort: float) -> bool:
    """Returns whether all ran that the target's features allow."""
    runner, recorder = checker.runner, checker.recorder
    phases: dict[str, Callable[[], None]] = {
        "fixtures": lambda: _run_fixtures(checker),
        "tour": lambda: _run_tour(checker),
        RANDOM: lambda: _run_random(checker, seed, effort),
    }
    if runner.level == STORE:
        phases[RESTART] = lambda: _run_restarts(checker, seed, effort)
        phases[CONCURRENT] = lambda: _run_races(checker, seed, effort)
    whole = True
    for name, phase in phases.items():
        if name in (RESTART, CONCURRENT) and name not in runner.features:
            declared = name in runner.declaration.features
            recorder.skip(name, "a URL cannot be killed" if declared else "not declared")
        elif name not in chosen:
            recorder.skip(name, "not chosen")
            whole = False
        else:
            with recorder.phase(name):
                phase()
    return whole


def _run_fixtures(checker: Checker) -> None:
    pure = checker.runner.level != STORE
    fixtures = fixtures_of(checker.world)
    asked = (each for each in fixtures if pure or not isinstance(each.question, Query))
    checker.ask_cases((each.question, each.case) for each in asked)


def _run_tour(checker: Checker) -> None:
    tour = tour_of(checker.world)
    novel = [transition for transition, rank in tour.transitions.items() if rank < Rank.REPEAT]
    checker.check_properties(novel)
    if checker.runner.level != STORE:
        checker.ask_directly([*tour.transitions, *tour.queries])
        return
    checked = _checked_by_fixtures(checker)
    histories = covering_paths(transition for transition in novel if transition not in checked)
    checker.ask_histories(
        ([HistoryStep(transition) for transition in each] for each in histories), checked
    )
    covering = covering_paths(
        transition for transition in novel if tour.transitions[transition] is Rank.COVERAGE
    )
    checker.ask_histories(filter(None, map(_on_two_keys, covering)))


def _on_two_keys(path: list[Transition]) -> list[HistoryStep]:
    """The same ids and tokens under keys that differ only in case, which must not meet."""
    return [
        HistoryStep(transition, key) for transition in path if transition.moves for key in KEYS[:2]
    ]


def _checked_by_fixtures(checker: Checker) -> set[Transition]:
    """After a failure the rest of its case went unasked, so then the tour asks everything."""
    if checker.failed or not checker.covered:
        return set()
    return {
        step.transition
        for each in fixtures_of(checker.world)
        if not isinstance(each.question, Query)
        and checker.runner.may_ask(frozenset(each.case.requires))
        for step in each.question
    }


def _run_random(checker: Checker, seed: int, effort: float) -> None:
    recorder, runner = checker.recorder, checker.runner
    tour, pure, chance = tour_of(checker.world), runner.level != STORE, random.Random(seed)
    enough = recorder.commands + round(RANDOM_COMMANDS[runner.level] * effort)
    _run_long_histories(checker, seed, round(_LONG_HISTORY_MOVES * effort))
    variations = Variations(tour, runner.may_ask, chance) if pure else None
    # A default run keeps to the tour's misspelled calls, so that no seed is luckier than another.
    walker = Walker(
        tour.nodes,
        runner.may_ask,
        chance,
        pure=pure,
        variations=variations,
        misspells_calls=effort > 1,
    )
    _run_walks(checker, walker, enough)
    if variations:
        checker.ask_directly(variations.questions(round(_VARIATIONS_TRIED * effort)))


def _run_walks(checker: Checker, walker: Walker, enough: int) -> None:
    recorder, pure = checker.recorder, checker.runner.level != STORE
    walks = idle = 0
    while recorder.commands < enough and idle < _MOST_IDLE_WALKS:
        before, walk, walks = recorder.commands, walker.walk(), walks + 1
        taken = [step.transition for step in walk.history]
        checker.check_properties(taken)
        if pure:
            checker.ask_directly([*taken, *walk.asides, *walk.queries])
            if taken and walks % 4 == 0:  # now and then on the target's own states
                checker.ask_histories([history_to(max(taken, key=lambda each: each.depth))])
        elif taken:
            checker.ask_histories([walk.history])
        idle = idle + 1 if recorder.commands == before else 0


def _run_long_histories(checker: Checker, seed: int, moves: int) -> None:
    ends = long_histories(checker.world, checker.runner.may_ask, seed, moves)
    histories = [history_to(end) for end in (ends[:2] if checker.runner.level == STORE else ends)]
    checker.check_properties(step.transition for history in histories for step in history)
    checker.ask_histories(histories)


def _run_restarts(checker: Checker, seed: int, effort: float) -> None:
    faults = _kills_and_races(checker, seed)
    restarts = list(faults.restarts())
    del restarts[ceil(len(restarts) * effort) :]
    for history in (*restarts, *faults.interruptions(ceil(INTERRUPTIONS * effort))):
        _ask(checker, history)


def _run_races(checker: Checker, seed: int, effort: float) -> None:
    for history in sorted(_kills_and_races(checker, seed).races(effort), key=len):
        _ask(checker, history)


def _kills_and_races(checker: Checker, seed: int) -> KillsAndRaces:
    return KillsAndRaces(tour_of(checker.world), checker.runner.may_ask, seed)


def _ask(checker: Checker, history: History) -> None:
    """A kill or a race is only blamed for what does not go wrong without it."""
    if not all(checker.is_in_scope(step.transition) for step in history):
        return
    lead_in = set() if history[-1].process is None else {step.transition for step in history[:-1]}
    outcome = checker.runner.run(trace_of(history, checked=lead_in))
    for sequential in (
        () if outcome.passed or outcome.unsupported else _sequential_versions(history)
    ):
        if not (plain := checker.runner.run(trace_of(sequential))).passed:
            history, outcome = sequential, plain
            break
    checker.note(history, outcome)
    checker.recorder.pause()


def _sequential_versions(history: History) -> Iterator[History]:
    in_turn = [step for step in history if step.process is None]
    for order in permutations(step for step in history if step.process is not None):
        steps = (HistoryStep(step.transition, step.key) for step in (*in_turn, *order))
        yield replayed(history[0].transition.parent, steps)
