"""How much sooner one large search ends on two cores than on one. It needs a quiet machine.

python -m tests.verify.speed_up
"""

import os
import time

from duraspec.verify._search import explore
from duraspec.worlds._outbox._world import NarrowWorld
from examples import two_phase_commit

WORLDS = NarrowWorld(6, ((2, 3), (3, 2))), two_phase_commit.six


def timed(world, processes):
    """States, seconds, and the CPU seconds of all processes."""
    began, cpu = time.monotonic(), sum(os.times()[:4])
    states = explore(world, processes=lambda: processes).states
    return states, time.monotonic() - began, sum(os.times()[:4]) - cpu


def main():
    for world in WORLDS:
        (states, alone, cpu), (same, divided, all_cpu) = timed(world, 1), timed(world, 2)
        assert same == states
        print(
            f"{world.machine.name}, {states:,} states: {alone:.1f} s on one core and "
            f"{divided:.1f} s on two, {alone / divided:.2f}x; {cpu:.1f} and {all_cpu:.1f} CPU s",
            flush=True,
        )


if __name__ == "__main__":
    main()
