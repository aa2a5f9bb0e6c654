"""Making a failure short and plain, by asking the target again.

Hypothesis would shrink its own draws, and only those of random histories. This shrinks the
commands themselves, wherever they came from. The specification says what each candidate should
give, and a candidate is kept if the target gets it wrong in the same way.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations

from duraspec.conformance._findings import Finding, Question, symptom
from duraspec.conformance._generation._calls import Query
from duraspec.conformance._generation._misspelling import malformed_members, with_member
from duraspec.conformance._generation._routes import Leg, Route, rerouted, trace_of
from duraspec.conformance._judging import Judge, is_left_to_chance
from duraspec.conformance._outcome import Outcome
from duraspec.conformance._targets._target import message_line
from duraspec.core import Json
from duraspec.wire import Case, WireError

_MOST_COMMANDS = 4_000
_MOST_CANDIDATES = 3_000
_COMMANDS_FOR_A_RESTART = 150
_ATTEMPTS = 12
_LONGEST_FOR_PAIRS = 16
_DEEPEST_MEMBER = 2

_Steps = list[tuple[Leg, Json]]


def shrink(judge: Judge, finding: Finding) -> None:
    if finding.question is not None and finding.property is None:
        _Shrinker(judge, finding, finding.question).run()


class _Shrinker:
    def __init__(self, judge: Judge, finding: Finding, question: Question) -> None:
        self._judge = judge
        self._finding = finding
        self._symptom = symptom(question, finding.outcome)
        self._tried: set[str] = set()
        self._spent = 0
        self._keep(question, finding.outcome)

    def run(self) -> None:
        if not isinstance(self._question, Query):
            self._fails(self._question)  # A fixture spells out only part of what it expects.
        while any(map(self._fails, self._candidates())):
            pass

    def _keep(self, question: Question, outcome: Outcome) -> None:
        if not isinstance(question, Query) and not outcome.race:
            question = question[: max(len(outcome.replies), 1)]
        self._question = self._finding.question = question
        self._finding.outcome = outcome

    def _candidates(self) -> Iterator[Question]:
        question = self._question
        if isinstance(question, Query):
            variants = map(question.with_arguments, _with_less(question.arguments))
            yield from (each for each in variants if _situation(each) == question.situation)
            return
        start = question[0].moment.parent
        for steps in _variants(question):
            if self._spent > _MOST_COMMANDS or len(self._tried) > _MOST_CANDIDATES:
                return
            text = message_line([(leg.key, leg.process, leg.restart, it) for leg, it in steps])
            if steps and text not in self._tried:
                self._tried.add(text)
                try:
                    route = rerouted(start, steps)
                except WireError:
                    continue
                if _ends_alike(route, question):
                    yield route

    def _fails(self, question: Question) -> bool:
        case: Case = question.case() if isinstance(question, Query) else trace_of(question)
        if self._spent > _MOST_COMMANDS or not self._judge.may_ask(frozenset(case.requires)):
            return False
        self._spent += _cost(question) * (_ATTEMPTS // 2 if is_left_to_chance(case) else 1)
        outcome = self._judge.run(case, _ATTEMPTS)
        if outcome.passed or outcome.unsupported or symptom(question, outcome) != self._symptom:
            return False
        self._keep(question, outcome)
        return True


def _situation(query: Query) -> str | None:
    try:
        return query.situation
    except WireError:
        return None


def _cost(question: Question) -> int:
    if isinstance(question, Query):
        return 1
    return sum(_COMMANDS_FOR_A_RESTART if leg.restart or leg.interrupt else 1 for leg in question)


def _ends_alike(candidate: Route, route: Route) -> bool:
    """What the specification alone can tell, to spare the target a hopeless candidate."""
    if racing := [leg for leg in route if leg.process is not None]:
        still = [leg for leg in candidate if leg.process is not None]
        return len(still) > 1 and still[0].moment.situation == racing[0].moment.situation
    if any(leg.restart or leg.interrupt for leg in route):
        killed = any(leg.restart or leg.interrupt for leg in candidate)
        return killed and all(leg.moment.step.accepted for leg in candidate)
    several_keys = len({leg.key for leg in route}) > 1
    return several_keys or candidate[-1].moment.situation == route[-1].moment.situation


def _variants(route: Route) -> Iterator[_Steps]:
    """The boldest first: fewer keys, fewer commands, and then plainer commands."""
    steps = [(leg, leg.moment.command_json) for leg in route]
    keys = list(dict.fromkeys(leg.key for leg in reversed(route)))
    if keys != ["a"]:
        yield [(replace(leg, key="a"), it) for leg, it in steps if leg.key == keys[0]]
        yield from ([step for step in steps if step[0].key != key] for key in keys)
    if route[-1].restart:
        for end, (leg, command) in enumerate(steps[:-1]):
            yield [*steps[:end], (replace(leg, restart=True), command)]
    yield [step for step in steps[:-1] if step[0].moment.moves or step[0].process] + steps[-1:]
    size = len(steps) - 1
    while size:
        for start in range(0, len(steps) - size + 1, 1 if size <= 8 else size // 2):
            yield steps[:start] + steps[start + size :]
        size = size - 1 if size <= 8 else size // 2
    if len(steps) <= _LONGEST_FOR_PAIRS:
        for pair in combinations(range(len(steps) - 1), 2):
            yield [step for index, step in enumerate(steps) if index not in pair]
    for index, leg in enumerate(route):
        for command in _plainer(leg):
            yield [*steps[:index], (leg, command), *steps[index + 1 :]]


def _plainer(leg: Leg) -> Iterator[Json]:
    moment, place = leg.moment, leg.moment.parent
    size = len(message_line(moment.command_json))
    try:
        offered = [place.after(command) for command in place.offered(0)]
    except Exception:  # a shrunk history may have led where the world never goes
        offered = []
    for other in offered:
        if other.name == moment.name and len(message_line(other.command_json)) < size:
            yield other.command_json
    for command in _with_less(moment.command_json):
        try:
            other = place.after_spelled(command)
        except WireError:
            continue
        is_sound = malformed_members(other.step.command) <= malformed_members(moment.step.command)
        if is_sound and other.situation == moment.situation:
            yield command


def _with_less(document: Json) -> Iterator[Json]:
    """The document without one of its members."""
    return (with_member(document, path, None) for path in _members(document, ()))


def _members(document: Json, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    for name, value in document.items():
        if name != "type":
            yield (*path, name)
        if isinstance(value, dict) and len(path) + 1 < _DEEPEST_MEMBER:
            yield from _members(value, (*path, name))
