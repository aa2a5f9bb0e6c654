"""Looking for one edge that a broad search has not met.

Such an edge usually depends on data from long before, such as a policy or a last attempt. So a
known history to its source is walked again, edge by edge, with other data.
"""

import random
from collections import defaultdict
from collections.abc import Iterator

from duraspec.conformance._generation._moments import Moment, Place
from duraspec.core import Edge, command_name

_TEMPLATES = 12


class Hunter:
    def __init__(self, start: Place) -> None:
        self._start = start
        self._chance = random.Random(0)
        self._arrivals: dict[str | None, list[Moment]] = defaultdict(list)
        self._known: set[tuple[Edge, ...]] = set()
        self.tried = 0

    def learn(self, moment: Moment) -> None:
        if moment.edges and moment.edges not in self._known:
            self._known.add(moment.edges)
            self._arrivals[moment.edges[-1].target].append(moment)

    def attempt(self, edge: Edge) -> Moment | None:
        templates = self._arrivals[edge.source][:_TEMPLATES]
        place: Place | None = self._start
        for model in self._chance.choice(templates).path() if templates else ():
            alike = (it for it in self._options(place, model.name) if it.edges == model.edges)
            if (place := next(alike, None)) is None:
                break
        return next((it for it in self._options(place, edge.command) if edge in it.edges), None)

    def _options(self, place: Place | None, name: str) -> Iterator[Moment]:
        if place is None:
            return
        offered = place.offered(self._chance.getrandbits(32))
        named = [each for each in offered if command_name(each) == name]
        self._chance.shuffle(named)
        self.tried += 10
        for command in named:
            self.tried += 1
            yield place.after(command)
