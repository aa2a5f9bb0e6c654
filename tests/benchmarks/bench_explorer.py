"""The explorer on the outbox, beside a bare search over the same `step`."""

import gc
import tracemalloc
from collections import deque
from contextlib import contextmanager
from functools import partial

from duraspec.core import Accepted
from duraspec.verify._search import explore
from duraspec.worlds import Pick
from duraspec.worlds._outbox._world import NarrowWorld
from tests.benchmarks.measuring import Lap

TIMEOUTS = ((2, 3), (3, 2))


def bare_search(world):
    """The same states by the same commands, with no property, path, edge or liveness graph."""
    step, pick, start = world.machine.step, Pick(), (None, world.start())
    seen, frontier = {world.reduce(*start)}, deque([start])
    while frontier:
        state, ghost = frontier.popleft()
        if world.is_cut_off(state, ghost):
            continue
        for command in world.commands(state, ghost, pick):
            result = step(state, command)
            next_ghost = world.remember(ghost, state, command, result)
            after = result.state if isinstance(result, Accepted) else state
            moved = after is not state or next_ghost is not ghost
            if moved and (key := world.reduce(after, next_ghost)) not in seen:
                seen.add(key)
                frontier.append((after, next_ghost))
    return len(seen)


def full_search(world):
    return explore(world).states


@contextmanager
def searching(search, world, states):
    lap = Lap(partial(search, world), states)
    gc.disable()  # as the explorer does
    try:
        yield lap
    finally:
        gc.enable()
    assert lap.result == states
    lap.seconds = lap.own_cpu


def bytes_a_state(world):
    """At the peak, with the frontier and the liveness check."""
    tracemalloc.start()
    try:
        states = explore(world).states
        return tracemalloc.get_traced_memory()[1] / states
    finally:
        tracemalloc.stop()


def test_explorer(contest):
    world = NarrowWorld(3, TIMEOUTS)
    lap = partial(searching, world=world, states=bare_search(world))
    searches = {"duraspec": partial(lap, full_search), "bare search": partial(lap, bare_search)}
    laps = contest.run(searches, rounds=5)
    contest.report("explorer/bare", laps["duraspec"].rate_over(laps["bare search"]), at_least=0.5)
    contest.report("a state", [bytes_a_state(NarrowWorld(6, TIMEOUTS))], at_most=500, unit=" B")
