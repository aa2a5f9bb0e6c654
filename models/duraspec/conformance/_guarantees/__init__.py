"""The level `guarantees`, as a part of a run."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from duraspec._internal.adapter_session import Session
from duraspec._internal.guarantee_names import SPLIT_FROM
from duraspec._internal.levels import GUARANTEES, RANDOM, SUBJECTS
from duraspec.conformance._guarantees._assessor import Assessor
from duraspec.conformance._guarantees._stories import Story
from duraspec.conformance._run import Run
from duraspec.guarantees import Assessment, Result, Standing


def assess(run: Run, session: Session, subject: str) -> None:
    if not _is_declared(run, session, subject):
        return
    if RANDOM not in run.phases:
        run.not_checked.append(f"{subject}: its guarantees belong to the phase {RANDOM}")
        return
    with _assessor(run, session, subject) as assessor:
        assessor.search(run.seed, run.effort, fail_fast=run.fail_fast)
    assessment = run.guarantees[-1]
    run.left_out.remove(f"{subject}/{GUARANTEES}/")
    run.left_out += (
        assessment.full_name(each)
        for each in assessment.results
        if each.finding is Standing.INCONCLUSIVE
    )


def replay_stories(run: Run, session: Session, stories: Sequence[Story]) -> None:
    for subject in SUBJECTS:
        own = [each for each in stories if each.subject == subject]
        if own and _is_declared(run, session, subject):
            with _assessor(run, session, subject) as assessor:
                assessor.replay(own)


def _is_declared(run: Run, session: Session, subject: str) -> bool:
    declaration = session.hello.machines.get(subject)
    if declaration and GUARANTEES in declaration.levels and GUARANTEES in run.levels:
        return True
    run.not_checked.append(f"{subject}: not declared at level {' or '.join(run.levels)}")
    run.is_partial |= declaration is None
    return False


@contextmanager
def _assessor(run: Run, session: Session, subject: str) -> Iterator[Assessor]:
    """What it has found is kept, however the block ends."""
    assessor = Assessor(subject, session, run.on_progress)
    try:
        yield assessor
    finally:
        found = assessor.assessment()
        results = tuple(_known_or_saved(run, found, each) for each in found.results)
        run.guarantees.append(replace(found, results=results))


def _known_or_saved(run: Run, assessment: Assessment, result: Result) -> Result:
    name, example = assessment.full_name(result), result.counterexample
    wider = assessment.full_name(replace(result, name=SPLIT_FROM.get(result.name, result.name)))
    # Even if only the wider name is claimed, this finding keeps its line from going stale.
    is_excused = wider != name and result.finding is Standing.BROKEN and run.known.covers(wider)
    if result.verdict is Standing.BROKEN and (run.known.covers(name) or is_excused):
        return replace(result, known=True)
    if example is None:
        return result
    first, *others = (
        replace(each, replay=run.save(f"{name}-{number}" if number > 1 else name, each.saved))
        for number, each in enumerate((example, *result.others), 1)
    )
    return replace(result, counterexample=first, others=tuple(others))
