"""The running account of one check: its phases, its counts and its findings."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from duraspec.conformance._findings import Finding, Question, length
from duraspec.conformance._judging import Judge
from duraspec.conformance._known import KnownFailures, failure_name
from duraspec.conformance._outcome import Outcome
from duraspec.conformance._report import Check, Counts, Coverage, Failure, Phase
from duraspec.core import Verdict


class StoppedEarly(BaseException):
    """Not an `Exception`, which Hypothesis would take for a failure to shrink."""


class Ledger:
    def __init__(
        self,
        judge: Judge,
        known: KnownFailures,
        *,
        fail_fast: bool = False,
        on_progress: Callable[[str], object] | None = None,
    ) -> None:
        self._judge = judge
        self._known = known
        self._fail_fast = fail_fast
        self._on_progress = on_progress
        self._phases: list[Phase] = []
        self._phase = ""
        self._cases: Counter[str] = Counter()
        self._unsupported: dict[str, None] = {}
        self.findings: dict[str, Finding] = {}
        self.commands = 0
        self.unknown_outcomes = 0

    @property
    def has_failed(self) -> bool:
        return any(not each.known for each in self.findings.values())

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        self._phase, self._cases, self.unknown_outcomes = name, Counter(), 0
        began, commands = time.monotonic(), self.commands
        try:
            self.pause()
            yield
        finally:
            seconds = round(time.monotonic() - began, 3)
            cases, asked = Counts(**self._cases), self.commands - commands
            self._phases.append(Phase(name, cases, asked, seconds, None, self.unknown_outcomes))

    def skip(self, phase: str, why: str) -> None:
        self._phases.append(Phase(phase, not_run=why))

    def pause(self) -> None:
        """Between batches: show progress, and stop if the first failure is enough."""
        if self._on_progress:
            check = f"{self._judge.machine.name} at level {self._judge.level}"
            self._on_progress(f"{check}: {self._phase}, {self.commands:,} commands")
        if self._fail_fast and self.has_failed:
            raise StoppedEarly

    def count(self, ending: str | None, commands: int = 0) -> None:
        self.commands += commands
        if ending:
            self._cases[ending] += 1

    def lacks(self, name: str) -> None:
        self.count("unsupported")
        self._unsupported[name] = None

    def would_shorten(self, symptom: str, commands: int) -> bool:
        finding = self.findings.get(self._name(symptom))
        return finding is None or (not finding.known and commands < length(finding.outcome))

    def fail(
        self, symptom: str, question: Question | None, outcome: Outcome, broken: str | None = None
    ) -> None:
        name = self._name(symptom)
        if finding := self.findings.get(name):
            finding.occurrences += 1
            if length(outcome) < length(finding.outcome):
                finding.question, finding.outcome = question, outcome
        else:
            known = self._known.covers(name)
            finding = Finding(name, question, outcome, self._phase, self.commands, known, 1, broken)
            self.findings[name] = finding
        self.count("known" if finding.known else "failed" if outcome.error is None else "errors")

    def _name(self, symptom: str) -> str:
        return failure_name(self._judge.machine.name, self._judge.level, symptom)

    def close(
        self, failures: Sequence[Failure], coverage: Sequence[Coverage] = (), *, thorough: bool
    ) -> Check:
        judge, cases = self._judge, Counts.total(each.cases for each in self._phases)
        held = thorough and cases.passed and not cases.errors
        unbroken = Verdict.HELD if held else Verdict.INCONCLUSIVE
        return Check(
            machine=judge.machine.name,
            level=judge.level,
            outline=judge.machine.outline,
            features=tuple(sorted(judge.features)),
            note=_note(judge),
            verdict=Verdict.VIOLATED if cases.failed else unbroken,
            cases=cases,
            phases=tuple(self._phases),
            coverage=tuple(coverage),
            failures=tuple(failures),
            unsupported=tuple(self._unsupported),
        )


def _note(judge: Judge) -> str:
    declared = judge.declaration
    notes = (
        declared.note,
        "" if declared.reasons else "reasons are not compared",
        f"not compared: {', '.join(declared.omits)}" if declared.omits else "",
    )
    return "; ".join(filter(None, notes))
