"""From an adapter to verdicts: the self-check, the search, shrinking, and a second look."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from duraspec._internal.adapter_session import Session
from duraspec._internal.guarantee_names import DISPATCHER, QUEUE, SPLIT_FROM, STATEMENTS, WORKERS
from duraspec._internal.messages import Declaration
from duraspec.conformance._findings import shrink
from duraspec.conformance._guarantees._dispatcher import DispatcherHarness
from duraspec.conformance._guarantees._harness import (
    AdapterFaultError,
    Client,
    Harness,
    Trial,
    Violation,
)
from duraspec.conformance._guarantees._queue import QueueHarness
from duraspec.conformance._guarantees._stories import Story, saved_line
from duraspec.guarantees import Assessment, Counterexample, Result, Standing


def _workers_harness(client: Client, declaration: Declaration) -> Harness[Any]:
    from duraspec.conformance._guarantees._workers._harness import WorkersHarness  # and psutil

    return WorkersHarness(client, declaration)


_HARNESSES: dict[str, Callable[[Client, Declaration], Harness[Any]]] = {
    QUEUE: QueueHarness,
    DISPATCHER: DispatcherHarness,
    WORKERS: _workers_harness,
}
_MOST_FINDINGS = 5
"""For one guarantee."""
_FURTHER_SHRINKS = 6
"""A guarantee's later findings get few, since a lax queue has dozens of them."""
_MOST_FAULTS = 5


class Assessor:
    """`assessment` tells what was found so far, even if the adapter died on the way."""

    def __init__(
        self,
        subject: str,
        session: Session,
        on_progress: Callable[[str], object] | None = None,
    ) -> None:
        self._subject = subject
        self._declaration = session.hello.machines[subject]
        self._harness = _HARNESSES[subject](Client(session), self._declaration)
        self._on_progress = on_progress
        self._violations: dict[str, list[Violation[Any]]] = {}
        self._kinds: set[tuple[str, Hashable]] = set()
        self._unrepeated: dict[str, Violation[Any]] = {}
        self._occasions: Counter[str] = Counter()
        self._faults: list[str] = []
        self._sequences = 0
        self._finished = False
        self._replayed: set[str] = set()

    def search(self, seed: int, effort: float, *, fail_fast: bool = False) -> None:
        with closing(self._harness):
            if not self._passes_the_self_check():
                return
            for trial in self._harness.trials(Random(seed), effort, self._violations):
                self._count(trial)
                for name, violation in trial.violations.items():
                    if self._is_new(name, violation):
                        self._confirm_and_shrink(name, violation)
                stops = fail_fast and self._violations.keys() & set(self._declaration.claims)
                if stops or len(self._faults) >= _MOST_FAULTS:
                    return
            self._finished = True

    def replay(self, stories: Iterable[Story]) -> None:
        stories = list(stories)
        self._replayed = {each.guarantee for each in stories}
        with closing(self._harness):
            if not self._passes_the_self_check():
                return
            for story in stories:
                self._replay(story)
            self._finished = True

    def assessment(self) -> Assessment:
        names = [it for it in STATEMENTS[self._subject] if it in (self._replayed or {it})]
        restarts = (f"restarted after {each}" for each in self._harness.client.restarts)
        return Assessment(
            subject=self._subject,
            note="; ".join(filter(None, (self._declaration.note, *restarts))),
            results=tuple(map(self._result, names)),
            sequences=self._sequences,
            requests=self._harness.client.requests,
            adapter_fault=next(iter(self._faults), None),
            replayed=bool(self._replayed),
        )

    def _replay(self, story: Story) -> None:
        name = story.guarantee
        trial = self._repeated(name, story.moves)
        found = [each for it, each in trial.violations.items() if name in (it, SPLIT_FROM.get(it))]
        if found:
            self._violations.setdefault(name, []).append(found[0])
        elif not (self._faults or trial.violations or trial.was_cut_short):
            self._occasions[name] += 1  # It was played to its end.

    def _passes_the_self_check(self) -> bool:
        names = STATEMENTS[self._subject]
        if unknown := [each for each in self._declaration.claims if each not in names]:
            self._faults.append(
                f"the adapter claims {unknown[0]!r}, "
                f"but the guarantees of a {self._subject} are {', '.join(names)}"
            )
            return False
        try:
            self._harness.self_check()
        except AdapterFaultError as fault:
            self._faults.append(f"the adapter failed its self-check: {fault}")
        return not self._faults

    def _count(self, trial: Trial[Any]) -> None:
        self._sequences += 1
        self._occasions += trial.occasions
        self._unrepeated = trial.unrepeated | self._unrepeated
        if trial.fault:
            self._faults.append(f"the adapter broke: {trial.fault}")
        if self._on_progress:
            self._on_progress(f"{self._subject} at level guarantees: {self._sequences} sequences")

    def _is_new(self, name: str, violation: Violation[Any]) -> bool:
        is_full = len(self._violations.get(name, ())) >= _MOST_FINDINGS
        return not is_full and (name, self._harness.kind_of(violation)) not in self._kinds

    def _confirm_and_shrink(self, name: str, violation: Violation[Any]) -> None:
        harness, moves = self._harness, violation.input
        if harness.needs_repeating(moves) and name not in self._repeated(name, moves).violations:
            self._unrepeated.setdefault(name, violation)
            return
        kind = harness.kind_of(violation)
        self._violations.setdefault(name, []).append(violation)  # The adapter may die meanwhile.
        is_first = len(self._violations[name]) == 1
        most = harness.most_shrinks if is_first else min(harness.most_shrinks, _FURTHER_SHRINKS)
        shrink(violation, partial(self._attempt, name), harness.simpler, most)
        self._kinds |= {(name, kind), (name, harness.kind_of(violation))}

    def _repeated(self, name: str, moves: Sequence[Any]) -> Trial[Any]:
        """The first trial that breaks the guarantee again, or else the last."""
        for _ in range(self._harness.repeats(moves)):
            self._count(trial := self._harness.play(moves))
            if name in trial.violations:
                break
        return trial

    def _attempt(self, name: str, moves: Sequence[Any]) -> Violation[Any] | None:
        """A further finding must not shrink into one that is known."""
        self._sequences += 1
        found = self._harness.play(moves).violations.get(name)
        return None if found and (name, self._harness.kind_of(found)) in self._kinds else found

    def _result(self, name: str) -> Result:
        finding, note = self._finding(name)
        claimed = name in self._declaration.claims
        judged = claimed or finding is Standing.NOT_CHECKABLE
        violations = self._violations.get(name) or filter(None, [self._unrepeated.get(name)])
        examples = [self._counterexample(name, each) for each in violations]
        return Result(
            name=name,
            statement=STATEMENTS[self._subject][name],
            claimed=claimed,
            verdict=finding if judged else Standing.NOT_CLAIMED,
            finding=finding,
            occasions=self._occasions[name],
            note=note,
            counterexample=next(iter(examples), None),
            others=tuple(examples[1:]),
        )

    def _finding(self, name: str) -> tuple[Standing, str]:
        if name in self._violations:
            return Standing.BROKEN, ""
        if name in self._unrepeated:
            return Standing.INCONCLUSIVE, "it went wrong, but not again; is a time-out too short?"
        if name in self._harness.uncheckable:
            return self._harness.uncheckable[name]
        if not self._finished:
            return Standing.INCONCLUSIVE, "the run ended early"
        if not self._occasions[name]:
            return Standing.INCONCLUSIVE, "no sequence got far enough to test it"
        remark = "in the saved story" if self._replayed else self._harness.remarks.get(name, "")
        return Standing.HOLDS, remark

    def _counterexample(self, name: str, violation: Violation[Any]) -> Counterexample:
        return replace(violation.observed, saved=saved_line(self._subject, name, violation))
