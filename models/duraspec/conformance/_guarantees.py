"""The level `guarantees`, as a part of a run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from duraspec.conformance._names import GUARANTEES, RANDOM, SUBJECTS
from duraspec.conformance._run import Progress, Run
from duraspec.conformance._session import Session
from duraspec.guarantees import Assessment, Result, Standing
from duraspec.guarantees._assessing import Assessor
from duraspec.guarantees._saved import Saved


def assess(
    run: Run,
    session: Session,
    subject: str,
    *,
    levels: Sequence[str],
    phases: Sequence[str],
    seed: int,
    effort: float,
    fail_fast: bool,
    save: Path | str | None,
    on_progress: Progress | None,
) -> None:
    if not _is_offered(run, session, subject, levels):
        return
    if RANDOM not in phases:
        run.not_checked.append(f"{subject}: its guarantees belong to the phase {RANDOM}")
        return
    with _assessor(run, session, subject, save, on_progress) as assessor:
        assessor.search(seed, effort, fail_fast=fail_fast)
    assessment = run.guarantees[-1]
    run.left_out.remove(f"{subject}/{GUARANTEES}/")
    run.left_out += (
        assessment.full_name(each)
        for each in assessment.results
        if each.finding is Standing.INCONCLUSIVE
    )


def replay_stories(
    run: Run, session: Session, stories: Sequence[Saved], levels: Sequence[str]
) -> None:
    for subject in SUBJECTS:
        own = [each for each in stories if each.subject == subject]
        if own and _is_offered(run, session, subject, levels):
            with _assessor(run, session, subject, None, None) as assessor:
                assessor.replay(own)


def _is_offered(run: Run, session: Session, subject: str, levels: Sequence[str]) -> bool:
    declaration = session.hello.machines.get(subject)
    if declaration and GUARANTEES in declaration.levels and GUARANTEES in levels:
        return True
    run.not_checked.append(f"{subject}: not declared at level {' or '.join(levels)}")
    run.is_partial |= declaration is None
    return False


@contextmanager
def _assessor(
    run: Run, session: Session, subject: str, save: Path | str | None, on_progress: Progress | None
) -> Iterator[Assessor]:
    """What it has found is kept, however the block ends."""
    assessor = Assessor(subject, session.hello.machines[subject], session.ask, on_progress)
    try:
        yield assessor
    finally:
        found = assessor.assessment()
        results = tuple(_filed(run, found, each, save) for each in found.results)
        run.guarantees.append(replace(found, results=results))


def _filed(run: Run, assessment: Assessment, result: Result, save: Path | str | None) -> Result:
    name, example = assessment.full_name(result), result.counterexample
    if result.verdict is Standing.BROKEN and run.known.covers(name):
        return replace(result, known=True)
    if example is None or save is None:
        return result
    command = run.save(save, name, example.saved)
    return replace(result, counterexample=replace(example, replay=command))
