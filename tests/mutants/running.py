"""Tries each mutant in a forked process, where its code takes the place of the real one."""

import gc
import os
import pickle
import random
import resource
import time
from collections import defaultdict

from tests.mutants.judges import approves, survey
from tests.mutants.planting import Planter

MOST_BYTES = 3 * 2**30
CLOCK_TICK = 0.004
"""Most judges take less CPU time than the clock shows."""
CRASHED = -1


class Laboratory:
    def __init__(self, judges, patience):
        """A mutant that no judge has noticed after `patience` CPU seconds has survived."""
        self._patience = patience
        # In a child, so that no cache here holds what the real code computed.
        surveyed = forked(lambda: survey(judges))
        self.judges = [judge for judge in judges if judge.name in surveyed]
        self._seconds = [surveyed[judge.name][0] for judge in self.judges]
        self._runners = defaultdict(lambda: defaultdict(set))
        for index, judge in enumerate(self.judges):
            for file, first, last in surveyed[judge.name][1]:
                self._runners[file][first, last].add(index)
        del surveyed
        self._shuffled = random.Random(0).sample(range(len(self.judges)), len(self.judges))
        self._planter, self._lucky = Planter(), defaultdict(set)
        gc.freeze()

    def killer_of(self, mutant):
        """The kind of judge that notices it, if one does."""
        covering = {
            index
            for (first, last), runners in self._runners[str(mutant.path)].items()
            if first <= mutant.span[2] and mutant.span[0] <= last
            for index in runners
        }
        lucky = self._lucky[mutant.path]
        order = sorted(covering, key=lambda index: (index not in lucky, self._cost(index)))
        # A cached result reaches judges that never compute it.
        if self._planter.caches[mutant.path.parent]:
            others = (index for index in self._shuffled if index not in covering)
            order += sorted(others, key=lambda index: index not in lucky)
        killer = forked(lambda: self._try(mutant, order), CRASHED) if order else None
        if killer is None or killer == CRASHED:
            return killer and "a crash"
        lucky.add(killer)
        return self.judges[killer].kind

    def _cost(self, index):
        """A test checks far more than one case does, so it is worth more time."""
        seconds = self._seconds[index] + CLOCK_TICK
        return seconds / (1 if self.judges[index].kind in ("vectors", "fixtures") else 20)

    def _try(self, mutant, order):
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
        self._planter.plant(mutant)
        give_up_at = time.process_time() + self._patience
        for index in order:
            if not approves(self.judges[index], 2 + 2 * self._seconds[index]):
                return index
            if time.process_time() > give_up_at:
                break
        return None


def forked(work, if_it_dies=None):
    """What `work` returns in a child process. If it raises, the fault is ours and no mutant's."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            with os.fdopen(writing, "wb") as pipe:
                try:
                    pickle.dump(work(), pipe)
                except Exception as error:
                    pickle.dump(error, pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    if isinstance(result := pickle.loads(answer) if answer else if_it_dies, Exception):
        raise result
    return result
