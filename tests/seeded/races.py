"""Plants a check-then-write window of 1 ms in one command at a time, and races it.

python -m tests.seeded.races [--seeds 20] [MACHINE...]

To save time it runs only those of a seed's designed races in which the command takes part, and
shrinks nothing. A whole phase has random races too, so it catches no less.
"""

import argparse
import random
import sys
import tempfile
import time
from functools import partial

from duraspec._internal.adapter_session import Session
from duraspec._internal.collecting import seldom_collecting
from duraspec._internal.levels import STORE
from duraspec._internal.tour import tour_of
from duraspec.conformance import PythonTarget
from duraspec.conformance._histories import trace_of
from duraspec.conformance._kills_and_races import KillsAndRaces, designed_races
from duraspec.conformance._reference import STORED
from duraspec.conformance._runner import Runner
from duraspec.worlds import world_of
from tests.conformance.stores import DocumentStore

LEAST_SHARE = 19 / 20
NOT_RACED = {"store_deliver_next", "store_drain"}
"""They commit several times for one record. They are reported, and do not fail the run."""


class Window(DocumentStore):
    """One command reads and decides outside any transaction, and writes 1 ms later."""

    def __init__(self, folder, machine, command):
        super().__init__(folder, machine)
        self.command = command

    def apply(self, machine, key, command):
        if command.get("type") != self.command:
            return super().apply(machine, key, command)
        before = self.read(machine, key)
        reply = self.wire.step(before, command)
        if (after := reply.pop("state", before)) != before:
            time.sleep(0.001)
            self.write(key, after)
        return reply


def seeds_caught(world, seeds):
    """For each command that can change the state, on how many seeds its window is caught."""
    tour = tour_of(world)
    conflicts = KillsAndRaces(tour, lambda _: True, 0).conflicts()
    plans = [designed_races(conflicts, random.Random(seed), effort=1) for seed in seeds]
    for command in sorted({each.name for each in tour.transitions if each.moves}):
        with tempfile.TemporaryDirectory() as folder:
            faulty = PythonTarget(partial(Window, folder, world.machine, command))
            with Session(faulty) as session:
                runner = Runner(session, world.machine, STORE)
                yield command, sum(_catches(runner, races, command) for races in plans)


def _catches(runner, races, command):
    for race in sorted(races, key=len):
        if command in (step.transition.name for step in race if step.process):
            outcome = runner.run(trace_of(race, checked={step.transition for step in race[:-1]}))
            if outcome.race:
                return True
            assert outcome.passed, outcome
    return False


def main():
    parser = argparse.ArgumentParser(description="Races against a window in each command.")
    parser.add_argument("machines", nargs="*", default=STORED)
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    seeds, counts = arguments.seeds, {}
    with seldom_collecting(200_000):
        for machine in arguments.machines:
            for command, caught in seeds_caught(world_of(machine), range(seeds)):
                counts[machine, command] = caught
                print(f"{machine} {command}: caught on {caught} of {seeds} seeds", flush=True)
    short = [command for (_, command), caught in counts.items() if caught < LEAST_SHARE * seeds]
    print(f"{len(counts)} commands; caught on too few seeds: {', '.join(short) or 'none'}")
    return 0 if NOT_RACED.issuperset(short) else 1


if __name__ == "__main__":
    sys.exit(main())
