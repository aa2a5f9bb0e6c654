"""How a check of any kind ends."""

from enum import StrEnum


class Verdict(StrEnum):
    HELD = "held"
    INCONCLUSIVE = "inconclusive"
    """A bound was hit, or nothing was checked. This is never a pass."""
    VIOLATED = "violated"

    @property
    def exit_status(self) -> int:
        return {Verdict.HELD: 0, Verdict.VIOLATED: 1, Verdict.INCONCLUSIVE: 3}[self]
