"""What `conform` and `replay` share: one run's checks, gathered into a report."""

import re
import shlex
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

from duraspec._internal.adapter_session import AdapterError, Session, Target
from duraspec._internal.levels import GUARANTEES, PHASES
from duraspec.conformance._known import KnownFailures
from duraspec.conformance._report import BROKEN_EXIT_STATUS, Check, Counts, Report, Summary
from duraspec.core import Verdict
from duraspec.guarantees import Assessment, Standing

Progress = Callable[[str], object]


@dataclass(frozen=True)
class Part:
    """What one check in another process adds to a run."""

    checks: list[Check]
    not_checked: list[str]
    left_out: list[str]
    known_patterns_used: set[str]
    broken: str | None


@dataclass
class Run:
    """The options of one `conform` or `replay`, and what it has found so far."""

    target: Target
    known: KnownFailures
    levels: Sequence[str]
    on_progress: Progress | None
    phases: Sequence[str] = PHASES
    seed: int = 0
    effort: float = 1
    fail_fast: bool = False
    folder: Path | str | None = None
    """Where failures are saved."""

    def __post_init__(self) -> None:
        self.checks: list[Check] = []
        self.guarantees: list[Assessment] = []
        self.not_checked: list[str] = []
        self.left_out: list[str] = []
        """Prefixes of the failure names that did not run in full. Their known failures stand."""
        self.is_partial = False
        """Something that was asked for by name could not be checked."""
        self._implementation = ""
        self._broken: str | None = None
        self._began = time.monotonic()

    def levels_of(self, session: Session, machine: str) -> list[str]:
        """The levels that were chosen, and at which the target declares this machine."""
        declaration = session.hello.machines.get(machine)
        declared = declaration.levels if declaration else ()
        return [each for each in self.levels if each in declared and each != GUARANTEES]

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

    def as_part(self) -> Part:
        return Part(self.checks, self.not_checked, self.left_out, self.known.used, self._broken)

    def add(self, part: Part) -> None:
        """As if its check had been made here, and now."""
        self.checks += part.checks
        self.not_checked += part.not_checked
        self.left_out = [each for each in self.left_out if each in part.left_out]
        self.known.used |= part.known_patterns_used
        if part.broken:
            raise AdapterError(part.broken)

    def replay_command(self, *arguments: str) -> str:
        return shlex.join(["duraspec", "replay", *arguments, *self.target.arguments])

    def save(self, name: str, line: str) -> str | None:
        """Returns the command that replays the failure, if it could be saved."""
        if self.folder is None:
            return None
        path = Path(self.folder, re.sub(r"[^A-Za-z0-9_.]+", "-", name)[:200] + ".jsonl")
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


def tally(assessments: Iterable[Assessment]) -> str:
    results = [each for assessment in assessments for each in assessment.results]
    counts = Counter(each.verdict for each in results)
    holding = counts.pop(Standing.HOLDS, 0)
    parts = [f"{holding} {'guarantee holds' if holding == 1 else 'guarantees hold'}"]
    failing = sum(each.fails_unclaimed for each in results)
    for standing in filter(counts.get, Standing):
        aside = f" ({failing} failing)" if failing and standing is Standing.NOT_CLAIMED else ""
        parts.append(f"{counts[standing]} {standing.replace('_', ' ')}{aside}")
    return ", ".join(parts)
