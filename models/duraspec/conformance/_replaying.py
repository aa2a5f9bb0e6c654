"""Running vector files, against a target or against the specification."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from duraspec.conformance._examining import batches
from duraspec.conformance._explaining import outline_of, story_of
from duraspec.conformance._features import case_features
from duraspec.conformance._findings import Finding
from duraspec.conformance._generation._moments import Place
from duraspec.conformance._generation._routes import route_of
from duraspec.conformance._guarantees import replay_stories
from duraspec.conformance._judging import Judge, is_left_to_chance
from duraspec.conformance._known import KnownFailures
from duraspec.conformance._ledger import Ledger
from duraspec.conformance._names import CONCURRENT, GUARANTEES, LEVELS, RESTART, STORE
from duraspec.conformance._outcome import Outcome
from duraspec.conformance._report import Failure, Report
from duraspec.conformance._run import Progress, Run
from duraspec.conformance._specification import Specification
from duraspec.conformance._targets._python import PythonTarget
from duraspec.conformance._targets._target import Target
from duraspec.core import DuraspecError, Machine
from duraspec.guarantees._saved import holds_stories, read_stories
from duraspec.wire import Call, Case, Trace, WireError, case_line, read_cases
from duraspec.worlds import load_machine, load_world

_ATTEMPTS = 100
_MOST_STORIES = 10
_MOST_RACING = 6


@dataclass(frozen=True)
class _Entry:
    path: Path
    line: int
    case: Case
    requires: frozenset[str]


def replay(
    *files: Path | str,
    target: Target | None = None,
    cases: Sequence[str] = (),
    levels: Sequence[str] = LEVELS,
    known_failures: Path | str | None = None,
    on_progress: Progress | None = None,
) -> Report:
    """`cases` are patterns of the names to run, in which `*` stands for anything."""
    chosen, paths = KnownFailures(cases or ["*"]), [Path(each) for each in files]
    told = list(filter(holds_stories, paths))
    if told and target is None:
        raise DuraspecError(f"{told[0]}: a story needs its queue: give --python, --exec or --url")
    stories = [it for path in told for it in read_stories(path) if chosen.covers(it.guarantee)]
    entries = _read((path for path in paths if path not in told), chosen)
    run = Run(
        target or PythonTarget(partial(Specification, *entries), arguments=()), known_failures
    )
    with run.surviving_the_adapter(), run.open() as session:
        for machine, own in entries.items():
            declaration = session.hello.machines.get(machine.name)
            offered = [each for each in levels if declaration and each in declaration.levels]
            offered = [each for each in offered if each != GUARANTEES]
            if not offered:
                run.not_checked.append(
                    f"{machine.name}: not declared; {len(own):,} cases not asked"
                )
            for level in offered:
                judge = Judge(session, machine, level)
                ledger = Ledger(judge, run.known, on_progress=on_progress)
                _check(run, judge, ledger, own, by_itself=target is None)
        replay_stories(run, session, stories, levels)
    run.left_out += [""] if cases or stories else []
    return run.report(None)


def _read(paths: Iterable[Path], chosen: KnownFailures) -> dict[Machine[Any, Any], list[_Entry]]:
    machines: dict[str, Machine[Any, Any]] = {}
    entries: dict[Machine[Any, Any], list[_Entry]] = defaultdict(list)
    for path in paths:
        for line, case in read_cases(path):
            try:
                if case.machine not in machines:
                    machines[case.machine] = load_machine(case.machine)
                requires = case_features(machines[case.machine], case)
                _check_hazards(case)
            except DuraspecError as error:
                raise WireError(f"{path}:{line}: {error}") from None
            if chosen.covers(case.name):
                entries[machines[case.machine]].append(_Entry(path, line, case, requires))
    return entries


def _check_hazards(case: Case) -> None:
    steps = case.steps if isinstance(case, Trace) else []
    racing = [step for step in steps if step.process is not None]
    if racing and (steps[-len(racing) :] != racing or len({each.key for each in racing}) > 1):
        raise WireError("the steps with a process come last, and share one key")
    if len(racing) > _MOST_RACING:
        raise WireError(f"at most {_MOST_RACING} steps may have a process")
    if any(step.interrupt for step in steps[:-1]):
        raise WireError("only the last step can be interrupted")


def _check(
    run: Run, judge: Judge, ledger: Ledger, entries: Sequence[_Entry], *, by_itself: bool
) -> None:
    origins: dict[int, _Entry] = {}
    thorough = False
    try:
        with ledger.phase("replay"):
            lacks_a_command = False
            for batch in batches(_askable(judge, ledger, entries, by_itself)):
                for entry, outcome in zip(batch, _outcomes(judge, batch), strict=True):
                    origins[id(entry.case)] = entry
                    _note(ledger, entry, outcome, by_itself)
                    lacks_a_command |= outcome.unsupported and isinstance(entry.case, Trace)
                ledger.pause()
        thorough = not lacks_a_command
    finally:
        findings = sorted(ledger.findings.values(), key=lambda each: each.known)
        failures = [
            _told(run, each, origins[id(each.outcome.case)])
            if number < _MOST_STORIES and not each.known
            else outline_of(each)
            for number, each in enumerate(findings)
        ]
        check = ledger.close(failures, thorough=thorough)
        if check.phases[0].commands or not any(it.machine == check.machine for it in run.checks):
            run.checks.append(check)


def _askable(
    judge: Judge, ledger: Ledger, entries: Sequence[_Entry], by_itself: bool
) -> Iterator[_Entry]:
    """The specification has nothing to lose in a kill or a race, so it takes the steps in turn."""
    for entry in entries:
        case, hazards = entry.case, entry.requires & {RESTART, CONCURRENT}
        if judge.level == STORE:
            fits = isinstance(case, Trace) and case.given is None
        else:
            fits = by_itself or not hazards
        if fits and (by_itself or judge.may_ask(entry.requires)):
            yield entry
        else:
            ledger.count("not_asked")


def _outcomes(judge: Judge, batch: Sequence[_Entry]) -> list[Outcome]:
    cases = [entry.case for entry in batch]
    if judge.level == STORE and any(map(is_left_to_chance, cases)):
        return [judge.run(case, _ATTEMPTS) for case in cases]
    return judge.run_all(cases)


def _note(ledger: Ledger, entry: _Entry, outcome: Outcome, by_itself: bool) -> None:
    case = entry.case
    ledger.count(None, commands=len(outcome.replies))
    if by_itself and isinstance(case, Trace) and case.violates:
        from duraspec.verify import violation_in  # slow to load, and seldom needed

        # It expects what the faulty machine did, so only the property can say if that is mended.
        if violation := violation_in(case):
            ledger.fail(case.name, None, Outcome(case, outcome.replies), broken=violation)
        else:
            ledger.count("passed")
    elif outcome.passed:
        ledger.count("passed")
    elif outcome.unsupported:
        step = None if isinstance(case, Call) else case.steps[max(len(outcome.replies) - 1, 0)]
        ledger.lacks(
            case.function if isinstance(case, Call) else str(step and step.command["type"])
        )
    else:
        ledger.fail(case.name, None, outcome)


def _told(run: Run, finding: Finding, entry: _Entry) -> Failure:
    case = entry.case
    if isinstance(case, Trace):
        with suppress(Exception):  # Without a world the story lacks only statuses and properties.
            route = route_of(Place(load_world(case.machine), case.given), case)
            finding = replace(finding, question=route)
    pattern = re.sub(r"[^ -~]+", "*", case.name)
    return replace(
        story_of(finding),
        phase=f"{entry.path}:{entry.line}",
        vector=case_line(case),
        replay=run.replay_command(str(entry.path), "--case", pattern),
    )
