"""The suite: every machine that a target declares, at every level."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from duraspec._internal.adapter_session import DEFAULT_TIMEOUT_SECONDS, Session, Target
from duraspec._internal.collecting import seldom_collecting
from duraspec._internal.history_tree import AnyWorld
from duraspec._internal.levels import (
    LEVELS,
    PHASES,
    STORE,
    SUBJECTS,
)
from duraspec._internal.misspelling import INVALID
from duraspec._internal.processes import side_by_side, usable_cores
from duraspec._internal.tour import declared_items, tour_of
from duraspec.conformance._checker import Checker
from duraspec.conformance._failures import failure_of, outline_of
from duraspec.conformance._guarantees import assess
from duraspec.conformance._known import KnownFailures
from duraspec.conformance._phases import (
    run_phases,
)
from duraspec.conformance._python_target import ScratchTarget
from duraspec.conformance._recorder import NamedFinding, Recorder, StoppedEarlyError, length
from duraspec.conformance._report import MOST_SHRUNK, Coverage, Failure, Reach, Report
from duraspec.conformance._run import Part, Progress, Run
from duraspec.conformance._runner import Outcome, Runner
from duraspec.conformance._shrinker import shrink_case
from duraspec.core import DuraspecError
from duraspec.wire import MACHINE_NAMES, Trace, case_line
from duraspec.worlds import World, load_world

_MOST_PROCESSES = 4
# A tour is a great many objects without cycles, and scanning them took a third of a run.
_TOUR_OBJECTS = 200_000


def conform(
    target: Target,
    *machines: str | World[Any, Any, Any],
    levels: Sequence[str] = LEVELS,
    phases: Sequence[str] = PHASES,
    seed: int = 0,
    effort: float = 1,
    known_failures: Path | str | None = None,
    fail_fast: bool = False,
    save: Path | str | None = None,
    on_progress: Progress | None = None,
    processes: int | None = 1,
) -> Report:
    """Check an implementation: by default every machine that it declares.

    `effort` scales the seeded phases. Failures are saved as vectors in `save`.
    Several `processes` check machines side by side, each with an adapter of its own, and give the
    same report; `None` goes by the number of cores. An adapter's store is never shared by two.
    """
    _require_among("level", levels, LEVELS)
    _require_among("phase", phases, PHASES)
    worlds = [_with_source(each) for each in dict.fromkeys(machines) if each not in SUBJECTS]
    known = KnownFailures.read(known_failures)
    run = Run(target, known, levels, on_progress, phases, seed, effort, fail_fast, save)
    with run.surviving_the_adapter(), seldom_collecting(_TOUR_OBJECTS), run.open() as session:
        declared = session.hello.machines
        run.left_out += (f"{name}/{level}/" for name in declared for level in declared[name].levels)
        if not machines:
            worlds = [_with_source(name) for name in declared if name in MACHINE_NAMES]
            unknown = (name for name in declared if name not in (*MACHINE_NAMES, *SUBJECTS))
            run.not_checked += (
                f"{name}: not one of ours; name its module or file" for name in unknown
            )
        # A store waits for its disk much of the time, so one more process than cores still helps.
        processes = processes or min(usable_cores() + 1, _MOST_PROCESSES)
        parts = _check_side_by_side(run, session, worlds, 1 if fail_fast else processes)
        for world, source in worlds:
            _check_machine(run, session, world, source, parts)
        for name in SUBJECTS:
            if name in (machines or declared):
                assess(run, session, name)
    return run.report(seed)


def conform_reference(*, timeout: float = DEFAULT_TIMEOUT_SECONDS, **options: Any) -> Report:
    """Check every store of the SQL reference side by side, each on a temporary SQLite file.

    `options` are those of `conform`.
    """
    from duraspec.conformance._reference import reference_target  # other targets need no SQL

    options.setdefault("processes", None)
    with reference_target(timeout=timeout) as target:
        return conform(target, **options)


def _require_among(kind: str, given: Iterable[str], allowed: Sequence[str]) -> None:
    for each in given:
        if each not in allowed:
            raise DuraspecError(f"unknown {kind} {each!r}; the {kind}s are {', '.join(allowed)}")


def _with_source(given: str | AnyWorld) -> tuple[AnyWorld, str]:
    """The world, and what `duraspec replay` needs to find its machine."""
    return (load_world(given), given) if isinstance(given, str) else (given, given.machine.name)


def _check_side_by_side(
    run: Run, session: Session, worlds: Sequence[tuple[AnyWorld, str]], processes: int
) -> dict[tuple[AnyWorld, str], Part]:
    """The checks that cannot disturb each other, by world and level. The rest run in turn, later.

    Pure functions keep no state. A store is emptied before each case, so each check needs its own.
    """
    new_store = run.target.another if isinstance(run.target, ScratchTarget) else None
    checks = [
        (world, level, source)
        for world, source in worlds
        for level in run.levels_of(session, world.machine.name)
        if level != STORE or new_store
    ]
    if min(processes, len(checks)) < 2:
        return {}
    checks.sort(key=lambda check: -len(check[0].machine.edges))  # The longest should not be last.

    def check_apart(position: int) -> Part:
        world, level, source = checks[position]
        with new_store() if new_store else nullcontext(run.target) as target:
            own = replace(run, target=target)
            own.left_out += run.left_out
            with own.surviving_the_adapter(), own.open() as its_session:
                _check_level(own, Runner(its_session, world.machine, level), world, source)
        return own.as_part()

    session.close()  # It starts its adapter again if it is needed.
    parts = {}
    found = side_by_side(check_apart, range(len(checks)), min(processes, len(checks)))
    with closing(found):
        for (world, level, _), part in zip(checks, found, strict=True):
            parts[world, level] = part
            if part.broken:
                break
    return parts


def _check_machine(
    run: Run,
    session: Session,
    world: AnyWorld,
    source: str,
    parts: Mapping[tuple[AnyWorld, str], Part],
) -> None:
    name = world.machine.name
    if not (levels := run.levels_of(session, name)):
        is_declared = name in session.hello.machines
        where = f" at level {' or '.join(run.levels)}" if is_declared else ""
        run.not_checked.append(f"{name}: the target does not declare it{where}")
        run.is_partial |= not is_declared
    for level in levels:
        if run.fail_fast and any(check.cases.failed for check in run.checks):
            run.not_checked.append(f"{name} at level {level}: stopped at a failure")
        elif (world, level) in parts:
            run.add(parts[world, level])
        else:
            _check_level(run, Runner(session, world.machine, level), world, source)


def _check_level(run: Run, runner: Runner, world: AnyWorld, source: str) -> None:
    recorder = Recorder(runner, run.known, fail_fast=run.fail_fast, on_progress=run.on_progress)
    checker = Checker(runner, world, recorder)
    finished = False
    try:
        with suppress(StoppedEarlyError):
            if run_phases(checker, run.phases, run.seed, run.effort):
                run.left_out.remove(f"{runner.machine.name}/{runner.level}/")
        for finding in _worth_showing(recorder.findings.values()):
            shrink_case(runner, finding)
        finished = True
    finally:
        coverage = list(_coverage(checker))
        missed = any(each.kind == "edges" and each.reach is Reach.MISSED for each in coverage)
        excused = bool(recorder.findings) or not {"fixtures", "tour"} & set(run.phases)
        excused &= not checker.lacks_commands
        failures = _failures(run, list(recorder.findings.values()), source)
        thorough = finished and (excused or not missed)
        run.checks.append(recorder.close(failures, coverage, thorough=thorough))


def _failures(run: Run, findings: Sequence[NamedFinding], source: str) -> list[Failure]:
    shown = _worth_showing(findings)
    names = {each.name for each in shown}
    others = sorted((each for each in findings if each.name not in names), key=lambda it: it.name)
    failures = [*map(failure_of, shown), *map(outline_of, others)]
    pairs = zip(failures, (*shown, *others), strict=True)
    return [it if it.known else _saved(run, it, finding.observed, source) for it, finding in pairs]


def _saved(run: Run, failure: Failure, outcome: Outcome, source: str) -> Failure:
    changes: dict[str, Any] = {"machine": source, "name": failure.name.split("/", 2)[2]}
    if isinstance(outcome.case, Trace) and outcome.replies and not outcome.race:
        changes["steps"] = outcome.case.steps[: len(outcome.replies)]
    vector = case_line(outcome.case.model_copy(update=changes))
    return replace(failure, vector=vector, replay=run.save(failure.name, vector))


def _worth_showing(findings: Iterable[NamedFinding]) -> list[NamedFinding]:
    """The shortest few that are new; if there are enough, each with another thing wrong."""
    new = [each for each in findings if not each.known]
    new.sort(key=lambda it: (_is_mild(it), length(it.observed), it.found_after))
    wrong = [each.name.rpartition("/")[2] for each in new]
    order = sorted(range(len(new)), key=lambda at: wrong.index(wrong[at]) != at)
    return [new[at] for at in order[:MOST_SHRUNK]]


def _is_mild(finding: NamedFinding) -> bool:
    """A refusal under another name matters less than a wrong verdict or state."""
    return finding.name.endswith("/reason")


def _coverage(checker: Checker) -> Iterator[Coverage]:
    runner, witnesses = checker.runner, tour_of(checker.world).witnesses
    for item in declared_items(checker.world):
        if item[0] == "functions" and runner.level == STORE:
            continue
        passed, failed = checker.covered[item], checker.failed[item]
        askable = item not in witnesses or any(map(runner.may_ask, witnesses[item]))
        askable &= runner.declaration.validates or not item[1].startswith(INVALID)
        if item[0] == "reasons" and not runner.declaration.reasons and not failed:
            reach = Reach.NOT_ASKED
        elif failed or passed:
            reach = Reach.FAILED if failed else Reach.COVERED
        else:
            reach = Reach.MISSED if askable else Reach.NOT_ASKED
        yield Coverage(*item, reach, passed, failed)
