"""What `conform` and `replay` share: one run's checks, gathered into a report."""

import re
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from duraspec.conformance._known import KnownFailures
from duraspec.conformance._report import BROKEN_EXIT_STATUS, Check, Counts, Report, Summary
from duraspec.conformance._session import Session
from duraspec.conformance._targets._target import AdapterError, Target
from duraspec.core import Verdict
from duraspec.guarantees import Assessment
from duraspec.guarantees._text import tally

Progress = Callable[[str], object]


class Run:
    def __init__(self, target: Target, known_failures: Path | str | None) -> None:
        self.target = target
        self.known = KnownFailures.read(None if known_failures is None else Path(known_failures))
        self.checks: list[Check] = []
        self.guarantees: list[Assessment] = []
        self.not_checked: list[str] = []
        self.left_out: list[str] = []
        """How the names begin of all that did not run in full. Their known failures stand."""
        self.is_partial = False
        """Something that was asked for by name could not be checked."""
        self._implementation = ""
        self._broken: str | None = None
        self._began = time.monotonic()

    @contextmanager
    def surviving_the_adapter(self) -> Iterator[None]:
        """An adapter that breaks ends the run, and what was found until then is kept."""
        try:
            yield
        except AdapterError as error:
            self._broken = str(error)

    def open(self) -> Session:
        session = Session(self.target)
        self._implementation = f"{session.hello.name} {session.hello.version}".strip()
        return session

    def replay_command(self, *arguments: str) -> str:
        return shlex.join(["duraspec", "replay", *arguments, *self.target.arguments])

    def save(self, folder: Path | str, name: str, line: str) -> str | None:
        """Returns the command that replays the failure, if it could be saved."""
        path = Path(folder, re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:200] + ".jsonl")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{line}\n", encoding="utf-8")
        except OSError as error:
            self.not_checked.append(f"could not save {path}: {error.strerror or error}")
            return None
        return self.replay_command(str(path))

    def report(self, seed: int | None) -> Report:
        for each in self.guarantees:
            self._broken = self._broken or each.adapter_fault
        stale = () if self._broken else tuple(self.known.stale(self.left_out))
        report = Report(
            generator=f"duraspec {version('duraspec')}",
            implementation=self._implementation,
            seed=seed,
            checks=tuple(self.checks),
            not_checked=tuple(self.not_checked),
            stale_patterns=stale,
            broken=self._broken,
            summary=Summary(Verdict.INCONCLUSIVE, 0, Counts(), 0, 0.0, ""),
            guarantees=tuple(self.guarantees),
        )
        return _summed_up(report, time.monotonic() - self._began, self.is_partial)


def merged(reports: Sequence[Report], seconds: float) -> Report:
    """Runs of one implementation and seed, on different machines, as one."""
    first = reports[0]
    everywhere = set(first.stale_patterns).intersection(*(each.stale_patterns for each in reports))
    report = replace(
        first,
        checks=tuple(check for each in reports for check in each.checks),
        not_checked=tuple(note for each in reports for note in each.not_checked),
        stale_patterns=tuple(each for each in first.stale_patterns if each in everywhere),
        broken=next((each.broken for each in reports if each.broken), None),
    )
    return _summed_up(report, seconds, is_partial=False)


def _summed_up(report: Report, seconds: float, is_partial: bool) -> Report:
    verdicts = {check.verdict for check in report.checks}
    verdicts |= {each.verdict for each in report.guarantees}
    if report.stale_patterns or Verdict.VIOLATED in verdicts:
        verdict = Verdict.VIOLATED
    elif verdicts == {Verdict.HELD} and not report.broken and not is_partial:
        verdict = Verdict.HELD
    else:
        verdict = Verdict.INCONCLUSIVE
    cases = Counts.total(check.cases for check in report.checks)
    broke = report.broken or (cases.errors and verdict is not Verdict.VIOLATED)
    commands = sum(phase.commands for check in report.checks for phase in check.phases)
    summary = Summary(
        verdict=verdict,
        exit_status=BROKEN_EXIT_STATUS if broke else verdict.exit_status,
        cases=cases,
        commands=commands + sum(each.requests for each in report.guarantees),
        seconds=round(seconds, 3),
        line="",
    )
    line = _line(summary, _outcomes(report, cases), len(report.stale_patterns), report.seed)
    return replace(report, summary=replace(summary, line=line))


def _outcomes(report: Report, cases: Counts) -> str:
    if not report.guarantees:
        return counted(cases)
    return f"{counted(cases)}, " * bool(report.checks) + tally(report.guarantees)


def counted(cases: Counts) -> str:
    parts = (
        (cases.failed, "failed"),
        (cases.errors, "ended in an error"),
        (cases.known, "failed as known"),
        (cases.unsupported, "unsupported"),
        (cases.not_asked, "not asked"),
    )
    passed = f"{cases.passed:,} {'case' if cases.passed == 1 else 'cases'} passed"
    return ", ".join([passed, *(f"{number:,} {word}" for number, word in parts if number)])


def _line(summary: Summary, outcomes: str, stale: int, seed: int | None) -> str:
    word = "broken" if summary.exit_status == BROKEN_EXIT_STATUS else summary.verdict.value
    line = f"{word}: {outcomes}"
    if stale:
        line += f", {stale} known {'failure' if stale == 1 else 'failures'} not seen"
    line += f"; {summary.commands:,} commands in {summary.seconds:.1f} s"
    return line if seed is None else f"{line}, seed {seed}"
