"""Timelines: who did what, and what overlapped."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from duraspec.core import Json


@dataclass(frozen=True)
class Span:
    lane: str
    start: float
    end: float
    label: str
    detail: str = ""
    kind: str = ""
    """For its look: `failed`, `open` (it never ended) or nothing."""


class Timeline:
    """Columns are the instants in order, not to scale, so that every span can be read."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self.lanes: dict[str, list[Span]] = {}
        for span in sorted(spans, key=lambda span: span.start):
            self.lanes.setdefault(span.lane, []).append(span)
        instants = {each for lane in self.lanes.values() for span in lane for each in _ends(span)}
        self.column = {instant: number for number, instant in enumerate(sorted(instants), 2)}


def _ends(span: Span) -> tuple[float, float]:
    return span.start, span.end


def saga_timeline(states: Sequence[Json]) -> Timeline | None:
    """A lane for the saga's status and one for each step; `None` if this is no saga's history."""
    sagas = list(map(_saga_in, states))
    if not any(sagas):
        return None
    spans: dict[object, Span] = {}
    for moment, saga in enumerate(sagas):
        for key, lane, label, detail in _facts(saga) if saga else ():
            known = spans.get(key)
            if known is None:
                spans[key] = Span(lane, moment, moment + 1, label, detail)
            elif lane == "saga" or known.detail == "started":
                spans[key] = Span(lane, known.start, moment + 1, label, detail)
    return Timeline(spans.values())


def _saga_in(state: Json) -> Json:
    """The saga's record, alone or as a member of a system's state."""
    candidates = [state, *state.values()] if isinstance(state, dict) else []
    marks = {"transitions", "attempts", "status"}
    return next(
        (each for each in candidates if isinstance(each, dict) and marks <= set(each)), None
    )


def _facts(saga: Json) -> Iterable[tuple[object, str, str, str]]:
    statuses = [transition["to"] for transition in saga["transitions"]]
    changes = sum(map(str.__ne__, statuses, statuses[1:]))
    yield changes, "saga", saga["status"], ""
    for each in saga["attempts"]:
        key = each["step"], each["phase"], each["attempt"]
        yield key, f"step {each['step']}", f"{each['phase']} #{each['attempt']}", each["status"]
