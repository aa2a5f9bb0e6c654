"""The explorer against a bare search over the same `step`: `python -m tests.verify.speed`."""

import gc
import statistics
import time
import tracemalloc
from collections import deque

from duraspec.core import Accepted
from duraspec.verify._search import explore
from duraspec.worlds import Pick
from duraspec.worlds._outbox._world import NarrowWorld

ROUNDS = 5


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


def states_a_second(search, world):
    gc.disable()  # as the explorer does
    started = time.process_time()
    states = search(world)
    seconds = time.process_time() - started
    gc.enable()
    return states / seconds


def bytes_a_state(world):
    """At the peak, with the frontier and the liveness check."""
    tracemalloc.start()
    states = explore(world).states
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return states, peak / states


def main():
    world = NarrowWorld(3, ((2, 3), (3, 2)))
    assert bare_search(world) == full_search(world)
    rates = [
        (states_a_second(full_search, world), states_a_second(bare_search, world))
        for _ in range(ROUNDS)
    ]
    ours, bare = map(statistics.median, zip(*rates, strict=True))
    ratio = statistics.median(full / bare for full, bare in rates)
    print(f"{ours:,.0f} states a second against {bare:,.0f}: {ratio:.2f} of a bare search")
    states, size = bytes_a_state(NarrowWorld(6, ((2, 3), (3, 2))))
    print(f"{size:,.0f} bytes a state, over {states:,} states")


if __name__ == "__main__":
    main()
