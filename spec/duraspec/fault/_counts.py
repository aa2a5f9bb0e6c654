"""Counts by phase, and their arithmetic, which refuses to overflow 64 bits."""

from duraspec.core import Rejected, frozen
from duraspec.fault._kinds import COMPONENT_PHASES, Phase
from duraspec.fault._reasons import Reason
from duraspec.fault._scalars import MAX_COUNT, Count


@frozen
class Counts:
    read: Count
    process: Count
    write: Count

    @property
    def total(self) -> int:
        return self.read + self.process + self.write


NOTHING = Counts(0, 0, 0)


def one_more(counts: Counts, phase: Phase) -> Counts:
    if phase == Phase.READ:
        return Counts(counts.read + 1, counts.process, counts.write)
    if phase == Phase.PROCESS:
        return Counts(counts.read, counts.process + 1, counts.write)
    return Counts(counts.read, counts.process, counts.write + 1)


def skip_total(skips: Counts) -> Count | Rejected[Reason]:
    return Rejected(Reason.SKIP_COUNT_OVERFLOW) if skips.total > MAX_COUNT else skips.total


def skip_add(skips: Counts, other: Counts) -> Counts | Rejected[Reason]:
    if skips.total + other.total > MAX_COUNT:
        return Rejected(Reason.SKIP_COUNT_OVERFLOW)
    return Counts(skips.read + other.read, skips.process + other.process, skips.write + other.write)


def skip_increment(skips: Counts, phase: Phase) -> Counts | Rejected[Reason]:
    if phase not in COMPONENT_PHASES:
        return Rejected(Reason.PHASE_NOT_SKIPPABLE)
    return skip_add(skips, one_more(NOTHING, phase))
