"""Graphviz lets arrows run through labels. Such a label moves to the nearest free place."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, pairwise, product
from math import dist
from typing import NamedTuple
from xml.etree.ElementTree import Element

Point = tuple[float, float]
_CELL = 40
_GAP = 4


class Area(NamedTuple):
    left: float
    top: float
    right: float
    bottom: float

    @staticmethod
    def around(points: Iterable[Point]) -> "Area":
        across, down = zip(*points, strict=True)
        return Area(min(across), min(down), max(across), max(down))

    def moved(self, x: float, y: float) -> "Area":
        return Area(self.left + x, self.top + y, self.right + x, self.bottom + y)

    def meets(self, other: "Area") -> bool:
        across = self.left < other.right and other.left < self.right
        return across and self.top < other.bottom and other.top < self.bottom


class _Occupied:
    """What is drawn already, filed by the cells of a grid."""

    def __init__(self) -> None:
        self._cells: defaultdict[tuple[int, int], set[Area]] = defaultdict(set)

    def add(self, area: Area) -> None:
        for cell in self._cells_under(area):
            cell.add(area)

    def remove(self, area: Area) -> None:
        for cell in self._cells_under(area):
            cell.discard(area)

    def is_free(self, area: Area) -> bool:
        return not any(area.meets(each) for cell in self._cells_under(area) for each in cell)

    def _cells_under(self, area: Area) -> Iterator[set[Area]]:
        left, top, right, bottom = (int(side // _CELL) for side in area)
        return (self._cells[at] for at in product(range(left, right + 1), range(top, bottom + 1)))


def clear_labels(root: Element) -> None:
    arrows, groups = (root.findall(f".//g[@class='{kind}']") for kind in ("edge", "cluster"))
    occupied, page = _Occupied(), outline_of(root.findall("./g/polygon")[0])
    for shape in root.findall(".//g[@class='node']/*[@d]"):
        occupied.add(outline_of(shape))
    for arrow in arrows:
        occupied.add(outline_of(arrow.findall("polygon")[0]))
        for x, y in _along(arrow):
            occupied.add(Area(x - 1, y - 1, x + 1, y + 1))
    for owner in (*arrows, *groups):
        occupied.add(_label_of(owner))
    for owner in (*arrows, *groups):
        label = _label_of(owner)
        occupied.remove(label)
        if not occupied.is_free(label):
            moves = _beside(owner, label) if owner in arrows else _within(owner, label)
            nearest = sorted(moves, key=lambda move: dist(move, (0, 0)))
            free = (
                move
                for move in chain(nearest, _above(owner, label) if owner in groups else ())
                if _holds(page, label.moved(*move)) and occupied.is_free(label.moved(*move))
            )
            _move(owner.findall("text"), *next(free, (0, 0)))
        occupied.add(_label_of(owner))


def outline_of(shape: Element) -> Area:
    return Area.around(_points(shape))


def _points(shape: Element) -> list[Point]:
    found = re.findall(r"(-?[\d.]+),(-?[\d.]+)", shape.get("d") or shape.get("points", ""))
    return [(float(x), float(y)) for x, y in found]


def _along(arrow: Element) -> Iterator[Point]:
    """Points a little apart on the arrow's chain of cubic curves."""
    points = _points(arrow.findall("path")[0])
    for first in range(0, len(points) - 3, 3):
        curve = points[first : first + 4]
        count = int(sum(dist(*pair) for pair in pairwise(curve)) / 4) + 1
        for done in (step / count for step in range(count)):
            rest = 1 - done
            weights = rest**3, 3 * rest**2 * done, 3 * rest * done**2, done**3
            weighted = list(zip(weights, curve, strict=True))
            yield sum(w * x for w, (x, _) in weighted), sum(w * y for w, (_, y) in weighted)


def _label_of(owner: Element) -> Area:
    corners: list[Point] = []
    for text in owner.findall("text"):
        x, y, size = (float(text.get(name, 0)) for name in ("x", "y", "font-size"))
        letter = 0.57 if text.get("font-weight") else 0.52  # Helvetica's mean, in lower case
        corners += [(x, y - 0.8 * size), (x + letter * size * len(text.text or ""), y + 0.2 * size)]
    return Area.around(corners)


def _beside(arrow: Element, label: Area) -> Iterator[Point]:
    """The moves that put a corner or a side of the label next to its own arrow."""
    middle = (label.top + label.bottom) / 2
    for x, y in _along(arrow):
        across = x + _GAP - label.left, x - _GAP - label.right
        yield from product(across, (y - middle, y + _GAP - label.top, y - _GAP - label.bottom))


def _within(group: Element, label: Area) -> Iterator[Point]:
    """The moves along the top and the bottom of the group's frame, and to just outside it."""
    frame = outline_of(group.findall("path")[0])
    across = range(int(frame.left + 2 - label.left), int(frame.right - 2 - label.right), 3)
    yield from product(across, (0, frame.bottom - 2 - label.bottom))
    yield from ((frame.left - _GAP - label.right, 0), (frame.right + _GAP - label.left, 0))


def _above(group: Element, label: Area) -> Iterator[Point]:
    """The last resort of a group that is too narrow for both its name and an arrow."""
    frame = outline_of(group.findall("path")[0])
    across = range(int(frame.left - label.left), int(frame.right - label.left), 3)
    return product(across, [frame.top - _GAP - label.bottom])


def _holds(page: Area, area: Area) -> bool:
    return page.left <= area.left and area.right <= page.right and page.top <= area.top


def _move(texts: Sequence[Element], x: float, y: float) -> None:
    for text in texts:
        for name, distance in (("x", x), ("y", y)):
            text.set(name, f"{float(text.get(name, 0)) + distance:.2f}")
