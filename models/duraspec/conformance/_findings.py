"""Findings: cases that went wrong, each under a name that does not depend on the seed."""

import re
from dataclasses import dataclass
from typing import TypeAlias

from duraspec.conformance._generation._calls import Query
from duraspec.conformance._generation._routes import Route
from duraspec.conformance._outcome import Outcome
from duraspec.wire import Trace

Question: TypeAlias = Route | Query

_INDEX = re.compile(r"\[\d+\]")
_DEEPEST_MEMBER = 3


@dataclass
class Finding:
    name: str
    question: Question | None
    """`None` for a case from a file that the specification cannot follow."""
    outcome: Outcome
    phase: str
    found_after: int
    known: bool
    occurrences: int = 1
    property: str | None = None
    """Set if the fault is the machine's own: which property it breaks, in words."""


def symptom(question: Question, outcome: Outcome) -> str:
    """The situation, and the first thing that was wrong in it."""
    if isinstance(question, Query):
        return f"{question.situation}/{_member(outcome)}"
    if outcome.race:
        return "concurrent/not_linearizable"
    if outcome.obstacle and not outcome.replies:
        return "reset/error"
    legs = question[: len(outcome.replies)]
    if any(leg.restart or leg.interrupt for leg in legs):
        return f"restart/{'torn' if legs[-1].interrupt else 'lost'}"
    if outcome.disturbed_key is not None:
        return "keys/not_independent"
    return f"{legs[-1].moment.situation}/{_member(outcome)}"


def _member(outcome: Outcome) -> str:
    if outcome.error is not None:
        return "error"
    # Any deeper, and the names of the caller's own data would come into it.
    return ".".join(_INDEX.sub("", outcome.differences[0].path).split(".")[:_DEEPEST_MEMBER])


def length(outcome: Outcome) -> int:
    """The commands that it takes to go wrong. Those from a given state count as far."""
    given = isinstance(outcome.case, Trace) and outcome.case.given is not None
    racing = len(outcome.race.operations) if outcome.race else 0
    return len(outcome.replies) + racing + (1_000 if given else 0)
