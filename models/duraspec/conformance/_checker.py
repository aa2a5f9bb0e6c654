"""Checks one machine at one level, and keeps the account of it."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from duraspec._internal.adapter_session import is_answer
from duraspec._internal.history_tree import AnyWorld, Item, Query, Transition
from duraspec._internal.levels import STORE
from duraspec._internal.misspelling import is_ill_formed
from duraspec.conformance._histories import History, HistoryStep, Question, history_to, trace_of
from duraspec.conformance._recorder import Recorder, symptom
from duraspec.conformance._runner import Outcome, Runner
from duraspec.core import Json
from duraspec.wire import Call, Case

_BATCH = 256
Each = TypeVar("Each")


def batches(items: Iterable[Each], size: int = _BATCH) -> Iterator[list[Each]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])


class Checker:
    def __init__(self, runner: Runner, world: AnyWorld, recorder: Recorder) -> None:
        self.runner = runner
        self.world = world
        self.recorder = recorder
        self.covered: Counter[Item] = Counter()
        self.failed: Counter[Item] = Counter()
        self.lacks_commands = False
        self._comparer = runner.comparer()

    def ask_cases(self, pairs: Iterable[tuple[Question, Case]]) -> list[Outcome]:
        outcomes = []
        if not self.runner.declaration.validates:
            pairs = self._well_formed(pairs)
        asked = self._askable(pairs, lambda pair: frozenset(pair[1].requires))
        for batch in batches(asked, 1 if self.runner.level == STORE else _BATCH):
            found = self.runner.run_all([case for _, case in batch])
            for (question, _), outcome in zip(batch, found, strict=True):
                self.note(question, outcome)
            outcomes += found
            self.recorder.pause()
        return outcomes

    def ask_histories(
        self, histories: Iterable[History], checked: set[Transition] | None = None
    ) -> list[Outcome]:
        return self.ask_cases(
            (history, trace_of(history, checked=checked)) for history in histories
        )

    def ask_directly(self, questions: Iterable[Transition | Query]) -> None:
        """Each from the specification's own state, so that all can be in flight at once."""
        questions = filter(self.is_in_scope, questions)
        for batch in batches(self._askable(questions, lambda question: question.requires)):
            replies = self.runner.session.ask_all([self._request(each) for each in batch])
            for question, reply in zip(batch, replies, strict=True):
                if is_answer(reply) and self._agrees(question, reply):
                    self.recorder.count("passed", commands=1)
                    self.covered.update(question.covers)
                else:
                    self._ask_again(question, reply)
            self.recorder.pause()

    def check_properties(self, transitions: Iterable[Transition]) -> None:
        """A target that agrees with its machine breaks whatever property the machine does."""
        for transition in transitions:
            for claim in self.world.broken(transition.step) if transition.is_offered else ():
                history = history_to(transition)
                outcome = Outcome(trace_of(history), [step.transition.answer for step in history])
                broken = f"breaks {claim.name}: {claim.statement}"
                self.recorder.fail(f"property/{claim.name}", history, outcome, broken=broken)

    def note(self, question: Question, outcome: Outcome) -> None:
        asked = _asked(question, outcome)
        self.recorder.count(None, commands=len(asked))
        self.recorder.unknown_outcomes += outcome.unknown_outcomes
        self.recorder.overlapped += outcome.overlapped
        at_fault = [] if outcome.passed or outcome.race else asked[-1:]
        for each in asked[: len(asked) - len(at_fault)] if not outcome.race else ():
            self.covered.update(each.covers)
        if outcome.passed:
            self.recorder.count("passed")
        elif outcome.unsupported:
            self.lacks_commands |= not isinstance(question, Query)
            self.recorder.lacks(at_fault[0].name if at_fault else "reset")
        else:
            self.failed.update(item for each in at_fault for item in each.covers)
            self.recorder.fail(symptom(question, outcome), question, outcome)

    def is_in_scope(self, question: Transition | Query) -> bool:
        """A target that does not validate is spared ill-formed commands, and calls that fail."""
        if self.runner.declaration.validates:
            return True
        if isinstance(question, Query):
            return question.answer["ok"] and not is_ill_formed(question.decoded, question.answer)
        return not is_ill_formed(question.step.command, question.answer)

    def _well_formed(
        self, pairs: Iterable[tuple[Question, Case]]
    ) -> Iterator[tuple[Question, Case]]:
        """An ill-formed command is left out, and if it changed the state then so is the rest."""
        for question, case in pairs:
            if isinstance(question, Query) or isinstance(case, Call):
                if isinstance(question, Query) and self.is_in_scope(question):
                    yield question, case
                continue
            kept = []
            for at, step in enumerate(question):
                if self.is_in_scope(step.transition):
                    kept.append(at)
                elif step.transition.moves:
                    break
            if kept:
                steps = [case.steps[at] for at in kept]
                yield [question[at] for at in kept], case.model_copy(update={"steps": steps})

    def _askable(
        self, items: Iterable[Each], needs: Callable[[Each], frozenset[str]]
    ) -> Iterator[Each]:
        for each in items:
            if self.runner.may_ask(needs(each)):
                yield each
            else:
                self.recorder.count("not_asked")

    def _request(self, question: Transition | Query) -> Json:
        if isinstance(question, Query):
            return self.runner.request("call", function=question.name, input=question.arguments)
        state = question.parent.state_json
        return self.runner.request("step", state=state, command=question.command_json)

    def _agrees(self, question: Transition | Query, reply: Json) -> bool:
        if isinstance(question, Query):
            return not self._comparer.with_answer(question.answer, reply, function=question.name)
        return not self._differences(question, reply)

    def _differences(self, transition: Transition, reply: Json) -> list[Json]:
        comparer, latitude = self._comparer, transition.latitude
        if latitude.ignored or latitude.by_order:
            comparer = self.runner.comparer()
            comparer.grant(latitude)
        return comparer.with_answer(transition.answer, reply, transition.parent.state_json)

    def _ask_again(self, question: Transition | Query, reply: Json) -> None:
        """A wrong answer makes a better story from the start, if it also happens that way."""
        if isinstance(question, Query):
            outcome = Outcome(question.case(), [reply])
            if is_answer(reply):
                outcome.differences = self._comparer.with_answer(
                    question.answer, reply, function=question.name
                )
            return self.note(question, outcome)
        alone = [HistoryStep(question)]
        found = self._differences(question, reply) if is_answer(reply) else []
        outcome = Outcome(trace_of(alone), [reply], found)
        if not outcome.unsupported and self.recorder.would_shorten(
            name := symptom(alone, outcome), question.depth
        ):
            whole = self.runner.run(trace_of(history := history_to(question)))
            if not (whole.passed or whole.unsupported) and symptom(history, whole) == name:
                return self.note(history, whole)
        return self.note(alone, outcome)


def _asked(question: Question, outcome: Outcome) -> Sequence[Transition | Query]:
    if isinstance(question, Query):
        return [question]
    whole = outcome.passed or outcome.race
    return [step.transition for step in (question if whole else question[: len(outcome.replies)])]
