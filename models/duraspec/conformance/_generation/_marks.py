"""Marks: what is worth noting about a question, and whether it has been noted before."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from duraspec.conformance._generation._calls import Query
from duraspec.conformance._generation._moments import Moment, Place
from duraspec.core import Rejected


class Novelty:
    """A mark is new until it is seen with no more features than now."""

    def __init__(self) -> None:
        self.seen: dict[Hashable, list[frozenset[str]]] = {}
        self._plain: set[Hashable] = set()

    def note(self, marks: Iterable[Hashable], question: Moment | Query) -> bool:
        new = False
        for mark in marks:
            if mark in self._plain:
                continue
            known = self.seen.setdefault(mark, [])
            if not any(features <= question.requires for features in known):
                known.append(question.requires)
                new = True
                if not question.requires:
                    self._plain.add(mark)
        return new


def result_of(moment: Moment) -> Hashable:
    result = moment.step.result
    return (
        result.reason if isinstance(result, Rejected) else (frozenset(moment.edges), moment.moves)
    )


def boundaries_among(moments: Sequence[Moment]) -> dict[Moment, list[Hashable]]:
    """The commands just before, at and just after an instant at which their results change."""
    results: dict[tuple[str, int], set[Hashable]] = defaultdict(set)
    timed = [(each, now) for each in moments if (now := _now(each)) is not None]
    for moment, now in timed:
        results[moment.name, now].add(result_of(moment))
    found: dict[Moment, list[Hashable]] = defaultdict(list)
    for moment, now in timed:
        result = result_of(moment)
        for side, offset in (("before", 1), ("at", -1), ("after", -2)):
            if result not in results.get((moment.name, now + offset), {result}):
                found[moment].append((moment.parent.status, moment.name, result, side))
    return found


def late_arrival(place: Place) -> Hashable:
    """The command that led here, if time had passed since the one before."""
    if not isinstance(place, Moment) or not isinstance(place.parent, Moment):
        return None
    now, earlier = _now(place), _now(place.parent)
    return place.name if now and earlier and now > earlier else None


def _now(moment: Moment) -> int | None:
    now = getattr(moment.step.command, "now", None)
    return now if isinstance(now, int) else None
