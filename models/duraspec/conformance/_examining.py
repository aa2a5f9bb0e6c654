"""Asking one machine's questions at one level, and keeping count."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from duraspec.conformance._findings import Question, symptom
from duraspec.conformance._generation._calls import Query
from duraspec.conformance._generation._moments import AnyWorld, Item, Moment
from duraspec.conformance._generation._routes import Leg, Route, route_to, trace_of
from duraspec.conformance._judging import Judge
from duraspec.conformance._ledger import Ledger
from duraspec.conformance._names import STORE
from duraspec.conformance._outcome import Outcome
from duraspec.conformance._session import is_answer
from duraspec.core import Json
from duraspec.wire import Case

_BATCH = 256
Each = TypeVar("Each")


def batches(items: Iterable[Each], size: int = _BATCH) -> Iterator[list[Each]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


class Examiner:
    def __init__(self, judge: Judge, world: AnyWorld, ledger: Ledger) -> None:
        self.judge = judge
        self.world = world
        self.ledger = ledger
        self.covered: Counter[Item] = Counter()
        self.failed: Counter[Item] = Counter()
        self.lacks_commands = False
        self._comparer = judge.comparer()

    def ask_cases(self, pairs: Iterable[tuple[Question, Case]]) -> list[Outcome]:
        outcomes = []
        asked = self._askable(pairs, lambda pair: frozenset(pair[1].requires))
        for batch in batches(asked, 1 if self.judge.level == STORE else _BATCH):
            found = self.judge.run_all([case for _, case in batch])
            for (question, _), outcome in zip(batch, found, strict=True):
                self.note(question, outcome)
            outcomes += found
            self.ledger.pause()
        return outcomes

    def ask_routes(
        self, routes: Iterable[Route], checked: set[Moment] | None = None
    ) -> list[Outcome]:
        return self.ask_cases((route, trace_of(route, checked=checked)) for route in routes)

    def ask_directly(self, questions: Iterable[Moment | Query]) -> None:
        """Each from the specification's own state, so that all can be in flight at once."""
        for batch in batches(self._askable(questions, lambda question: question.requires)):
            replies = self.judge.session.ask_all([self._request(each) for each in batch])
            for question, reply in zip(batch, replies, strict=True):
                if is_answer(reply) and self._agrees(question, reply):
                    self.ledger.count("passed", commands=1)
                    self.covered.update(question.covers)
                else:
                    self._ask_again(question, reply)
            self.ledger.pause()

    def check_properties(self, moments: Iterable[Moment]) -> None:
        """A target that agrees with its machine breaks whatever property the machine does."""
        for moment in moments:
            for claim in self.world.broken(moment.step) if moment.is_offered else ():
                route = route_to(moment)
                outcome = Outcome(trace_of(route), [leg.moment.answer for leg in route])
                broken = f"breaks {claim.name}: {claim.statement}"
                self.ledger.fail(f"property/{claim.name}", route, outcome, broken=broken)

    def note(self, question: Question, outcome: Outcome) -> None:
        asked = _asked(question, outcome)
        self.ledger.count(None, commands=len(asked))
        self.ledger.unknown_outcomes += outcome.unknown_outcomes
        at_fault = [] if outcome.passed or outcome.race else asked[-1:]
        for each in asked[: len(asked) - len(at_fault)] if not outcome.race else ():
            self.covered.update(each.covers)
        if outcome.passed:
            self.ledger.count("passed")
        elif outcome.unsupported:
            self.lacks_commands |= not isinstance(question, Query)
            self.ledger.lacks(at_fault[0].name if at_fault else "reset")
        else:
            self.failed.update(item for each in at_fault for item in each.covers)
            self.ledger.fail(symptom(question, outcome), question, outcome)

    def _askable(
        self, items: Iterable[Each], needs: Callable[[Each], frozenset[str]]
    ) -> Iterator[Each]:
        for each in items:
            if self.judge.may_ask(needs(each)):
                yield each
            else:
                self.ledger.count("not_asked")

    def _request(self, question: Moment | Query) -> Json:
        if isinstance(question, Query):
            return self.judge.request("call", function=question.name, input=question.arguments)
        state = question.parent.state_json
        return self.judge.request("step", state=state, command=question.command_json)

    def _agrees(self, question: Moment | Query, reply: Json) -> bool:
        if isinstance(question, Query):
            return not self._comparer.with_answer(question.answer, reply, function=question.name)
        return not self._differences(question, reply)

    def _differences(self, moment: Moment, reply: Json) -> list[Json]:
        comparer, latitude = self._comparer, moment.latitude
        if latitude.ignored or latitude.by_order:
            comparer = self.judge.comparer()
            comparer.grant(latitude)
        return comparer.with_answer(moment.answer, reply, moment.parent.state_json)

    def _ask_again(self, question: Moment | Query, reply: Json) -> None:
        """A wrong answer makes a better story from the start, if it also happens that way."""
        if isinstance(question, Query):
            outcome = Outcome(question.case(), [reply])
            if is_answer(reply):
                outcome.differences = self._comparer.with_answer(
                    question.answer, reply, function=question.name
                )
            return self.note(question, outcome)
        alone = [Leg(question)]
        found = self._differences(question, reply) if is_answer(reply) else []
        outcome = Outcome(trace_of(alone), [reply], found)
        if not outcome.unsupported and self.ledger.would_shorten(
            name := symptom(alone, outcome), question.depth
        ):
            whole = self.judge.run(trace_of(route := route_to(question)))
            if not (whole.passed or whole.unsupported) and symptom(route, whole) == name:
                return self.note(route, whole)
        return self.note(alone, outcome)


def _asked(question: Question, outcome: Outcome) -> Sequence[Moment | Query]:
    if isinstance(question, Query):
        return [question]
    whole = outcome.passed or outcome.race
    return [leg.moment for leg in (question if whole else question[: len(outcome.replies)])]
