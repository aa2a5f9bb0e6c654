"""What `duraspec trace` found in a recorded history."""

from collections import Counter

from duraspec.core import Edge
from duraspec.histories import Report
from duraspec.report._diagrams._picture import Mark
from duraspec.report._pages._figure import Figure

MOST_ROWS = 500
_MOST_ILLEGAL_ARROWS = 30


class HistoryView:
    def __init__(self, report: Report) -> None:
        self.report = report
        self.most_rows = MOST_ROWS
        self.moves = sorted(report.moves, key=lambda move: (move.legal, -move.count))
        self.largest = max((move.count for move in self.moves), default=1)
        self.unfinished = Counter(each.state for each in report.unfinished).most_common()
        self.figure = Figure(report.outline, self._marks())

    def _marks(self) -> dict[Edge, Mark]:
        """A history names no commands, so a count is a line of its own on the arrow."""
        legal = [move for move in self.moves if move.legal]
        taken = {(move.source, move.target) for move in legal}
        marks = {
            edge: Mark.COVERED if (edge.source, edge.target) in taken else Mark.MISSED
            for edge in self.report.outline.edges
        }
        for move in legal:
            marks[Edge(move.source, _times(move.count), move.target)] = Mark.COVERED
        for move in [move for move in self.moves if not move.legal][:_MOST_ILLEGAL_ARROWS]:
            marks[Edge(move.source, f"illegal, {_times(move.count)}", move.target)] = Mark.FAILED
        return marks


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
