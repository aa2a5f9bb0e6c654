"""What a pass over a history has found so far. It grows with the keys, not with the rows."""

from collections import Counter
from dataclasses import dataclass, field

from duraspec.histories._results import MOST_FINDINGS, IllegalMove


@dataclass
class Tally:
    rows: int = 0
    latest: dict[str, tuple[str, int]] = field(default_factory=dict)
    """Each key's state, and the line that gave it."""
    moves: Counter[tuple[str | None, str | None, bool]] = field(default_factory=Counter)
    """Source, target and whether the move was legal."""
    illegal: list[IllegalMove] = field(default_factory=list)
    illegal_count: int = 0
    warnings: list[str] = field(default_factory=list)
    can_fail: bool = True

    def add_illegal(self, move: IllegalMove) -> None:
        self.moves[move.source, move.target, False] += 1
        self.illegal_count += 1
        if len(self.illegal) < MOST_FINDINGS:
            self.illegal.append(move)
