"""An assessment as lines for a terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator

from duraspec.guarantees._report import Assessment, Result, Standing


def assessment_lines(assessment: Assessment) -> Iterator[str]:
    yield (
        f"{assessment.subject} at level guarantees: {assessment.verdict.value}; "
        f"{assessment.sequences:,} sequences"
    )
    if assessment.note:
        yield f"  note: {assessment.note}"
    if assessment.sequences:
        width = max(len(each.name) for each in assessment.results)
        for each in assessment.results:
            yield f"  {each.name:{width}}  {each.words}{f' ({each.note})' if each.note else ''}"
    told = [each for each in assessment.results if each.counterexample and not each.known]
    for result in sorted(told, key=lambda each: each.fails_the_run):
        yield ""
        yield from story_lines(assessment, result)
    if told:
        yield ""


def story_lines(assessment: Assessment, result: Result) -> Iterator[str]:
    heading = "FAILED" if result.fails_the_run else f"Found ({result.words}):"
    yield f"{heading} {assessment.full_name(result)}"
    yield f"  {result.statement}"
    if example := result.counterexample:
        yield f"    {example.story}"
        yield f"  {example.problem}"
        if example.replay:
            yield f"  Replay: {example.replay}"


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
