"""The independent pieces of a run. Each says what it learned of some properties."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from duraspec.core import Accepted, Edge, Json, Rejected
from duraspec.verify._expansion import STEP_IS_TOTAL, AnyWorld
from duraspec.verify._graph import Progress
from duraspec.verify._reduction import REDUCTION_IS_SOUND, compare_with_unreduced, reductions_of
from duraspec.verify._results import (
    Ending,
    Evidence,
    Example,
    ExplorationReport,
    Kind,
    ProofReport,
    PropertyReport,
    Result,
    ShownStep,
)
from duraspec.verify._search import EDGES_AS_DECLARED, NO_DEAD_ENDS, Exploration, Path, explore
from duraspec.verify._subject import Subject
from duraspec.wire import Trace, TraceStep, Violation, case_line, expectation, machine_codec
from duraspec.worlds import Law, Liveness, Pick

STRUCTURE = {
    STEP_IS_TOTAL: "Every command is accepted or refused; step never raises.",
    NO_DEAD_ENDS: "Some step leaves every unfinished state, apart from the known dead ends.",
    EDGES_AS_DECLARED: "The edges reached are exactly the edges declared.",
}
LAW_SAMPLES, WALKS, WALK_STEPS = 200, 40, 25
DEEP_FACTOR = 25
UNREDUCED_STEPS = 5_000


@dataclass
class Findings:
    properties: list[PropertyReport]
    exploration: ExplorationReport | None = None
    edges: set[Edge] = field(default_factory=set)
    endings: list[Ending] = field(default_factory=list)
    proofs: list[ProofReport] = field(default_factory=list)
    not_run: list[str] = field(default_factory=list)
    conclusive: bool = True
    """False for a search that cannot show that anything is absent."""


def finding(
    name: str,
    statement: str,
    kind: Kind,
    evidence: Evidence,
    examples: Sequence[Example] = (),
    fairness: Sequence[str] = (),
) -> PropertyReport:
    result = evidence.result
    return PropertyReport(name, statement, kind, result, (evidence,), (*fairness,), (*examples,))


def search(
    subject: Subject, index: int, most_states: int, processes: Callable[[], int]
) -> Findings:
    world = subject.explorations[index]
    found = explore(world, most_states=most_states, processes=processes)
    reporter = _SearchReporter(subject, index, found)
    reductions = reductions_of(world)
    # A step that raises is reported already, and would end the comparison.
    is_reduced = "reduce" in reductions and STEP_IS_TOTAL not in found.violations
    of_the_reduction = [reporter.reduction()] if is_reduced else []
    safety: tuple[Any, ...] = (*world.machine.invariants, *world.properties)
    structure = [name for name in STRUCTURE if name != EDGES_AS_DECLARED or world.machine.edges]
    properties = [
        *(reporter.always(each.name, each.statement, Kind.SAFETY) for each in safety),
        *map(reporter.eventually, world.liveness),
        *(reporter.always(name, STRUCTURE[name], Kind.STRUCTURE) for name in structure),
        *of_the_reduction,
        *(reporter.sometimes(each, Kind.GOAL) for each in world.goals),
        *(reporter.sometimes(each, Kind.FALSE_CLAIM) for each in world.false_claims),
        *(reporter.sometimes(each, Kind.KNOWN_DEAD_END) for each in world.known_dead_ends),
    ]
    size = ExplorationReport(
        world.bounds,
        found.states,
        found.steps,
        found.depth,
        found.cut_off,
        found.complete,
        reductions,
    )
    endings = [Ending(name, example(world, path)) for name, path in found.endings.items()]
    return Findings(properties, size, found.edges, endings, conclusive=reporter.doubt is None)


@dataclass
class _SearchReporter:
    subject: Subject
    index: int
    found: Exploration

    def __post_init__(self) -> None:
        self.doubt: str | None = None
        """Why it shows nothing that the search met no violation."""
        if not self.found.complete:
            self.doubt = "the search hit its limit"
        elif not self.found.edges:
            self.doubt = "no command was accepted within the bounds"

    def reduction(self) -> PropertyReport:
        """Comes first, since it may find violations that the reduction hid, or raise a doubt."""
        world = self.subject.explorations[self.index]
        budget = UNREDUCED_STEPS * (DEEP_FACTOR if self.subject.deep else 1)
        compared = compare_with_unreduced(world, budget)
        for name, path in compared.violations.items():
            hidden = replace(path, remark="found without the reduction; perhaps not the shortest")
            self.found.violations.setdefault(name, [hidden])
        evidence = Evidence(Result.SAMPLED, f"{compared.merged:,} merged states", self.index)
        examples = []
        if compared.conflict:
            self.doubt = "the reduction hides states"
            evidence = Evidence(Result.VIOLATED, "", self.index)
            remarks = "this state has the same key as the next", "but they have different futures"
            ways = zip(compared.conflict, remarks, strict=True)
            examples = [example(world, replace(way, remark=remark)) for way, remark in ways]
        statement = "States that `reduce` merges have the same future."
        return finding(REDUCTION_IS_SOUND, statement, Kind.STRUCTURE, evidence, examples)

    def always(self, name: str, statement: str, kind: Kind) -> PropertyReport:
        paths = self.found.violations.get(name, [])
        return finding(name, statement, kind, self._evidence(name), self._shown(name, paths))

    def eventually(self, liveness: Liveness[Any, Any, Any]) -> PropertyReport:
        name = liveness.name
        evidence = self._evidence(name)
        if evidence.result is Result.EXHAUSTED:
            evidence = self._unless_vacuous(self.found.progress[name])
        examples = self._shown(name, self.found.violations.get(name, []))
        fairness = [
            f"{each.statement} ({'strong' if each.strong else 'weak'})"
            for each in liveness.fairness
        ]
        return finding(name, liveness.statement, Kind.LIVENESS, evidence, examples, fairness)

    def sometimes(self, claim: Any, kind: Kind) -> PropertyReport:
        path = self.found.examples.get(claim.name)
        if path is None:
            result = Result.NOT_CHECKED if self.doubt else Result.NOT_FOUND
            return finding(claim.name, claim.statement, kind, Evidence(result, "", self.index))
        detail = f"in {len(path.commands)} steps"
        if kind is Kind.KNOWN_DEAD_END:
            detail += f"; {self.found.dead_ends[claim.name]:,} states"
        if kind is Kind.FALSE_CLAIM:
            examples = self._shown(claim.name, [path])
        else:
            examples = [example(self.subject.explorations[self.index], path)]
        evidence = Evidence(Result.FOUND, detail, self.index)
        return finding(claim.name, claim.statement, kind, evidence, examples)

    def _evidence(self, name: str) -> Evidence:
        if name in self.found.violations:
            return Evidence(Result.VIOLATED, "", self.index)
        if self.doubt or name in self.found.untested:
            return Evidence(
                Result.NOT_CHECKED, self.doubt or "no step put it to the test", self.index
            )
        return Evidence(Result.EXHAUSTED, "", self.index)

    def _unless_vacuous(self, progress: Progress) -> Evidence:
        if not progress.fulfilled:
            why = "no wait ends" if progress.pending else "nothing is ever pending"
            return Evidence(Result.NOT_CHECKED, f"{why} within the bounds", self.index)
        if progress.undecided:
            why = f"{progress.undecided:,} pending steps leave the bounds, and are undecided"
            return Evidence(Result.NOT_CHECKED, why, self.index, is_partial=True)
        return Evidence(Result.EXHAUSTED, "", self.index)

    def _shown(self, name: str, paths: Sequence[Path]) -> list[Example]:
        world = self.subject.explorations[self.index]
        return [counterexample(self.subject, self.index, world, name, path) for path in paths]


def sample(subject: Subject) -> Findings:
    """The laws, and on random walks the properties that no exploration has."""
    factor = DEEP_FACTOR if subject.deep else 1
    laws = {law.name: law for world in subject.worlds for law in world.laws}
    properties = [_sample_law(law, LAW_SAMPLES * factor) for law in laws.values()]
    if subject.wide:
        properties += _sample_walks(subject, subject.wide, WALKS * factor)
    properties += (
        finding(name, why, Kind.OUT_OF_SCOPE, Evidence(Result.NOT_CHECKED, why))
        for world in subject.worlds
        for name, why in world.not_checked.items()
    )
    return Findings(properties)


def _sample_law(law: Law, samples: int) -> PropertyReport:
    evidence = Evidence(Result.SAMPLED, f"{samples:,} inputs")
    for flavour in range(samples):
        if not law.holds(Pick(flavour)):
            evidence = Evidence(Result.VIOLATED, f"false for the inputs of Pick({flavour})")
            break
    return finding(law.name, law.statement, Kind.LAW, evidence)


def _sample_walks(subject: Subject, world: AnyWorld, walks: int) -> Iterator[PropertyReport]:
    explored = {each.name for narrow in subject.explorations for each in narrow.properties}
    left = [each for each in world.properties if each.name not in explored]
    broken: dict[str, Path] = {}
    tried = 0
    for seed in range(walks if left else 0):
        for commands, step in _walk(world, seed):
            tried += 1
            for each in left:
                if each.name not in broken and not each.holds(step):
                    broken[each.name] = Path((*commands, step.command))
    for each in left:
        evidence, examples = Evidence(Result.SAMPLED, f"{tried:,} steps"), []
        if each.name in broken:
            evidence = Evidence(Result.VIOLATED, "on a random walk, so perhaps not the shortest")
            examples = [counterexample(subject, None, world, each.name, broken[each.name])]
        yield finding(each.name, each.statement, Kind.SAFETY, evidence, examples)


def _walk(world: AnyWorld, seed: int) -> Iterator[tuple[list[Any], Any]]:
    """Steps, each with the commands that led to its state. It goes on by an accepted one."""
    chance = random.Random(seed)
    state, ghost = None, world.start()
    commands: list[Any] = []
    for _ in range(WALK_STEPS):
        offered = list(world.commands(state, ghost, Pick(chance.getrandbits(32))))
        chance.shuffle(offered)
        for command in offered:
            step = world.take(state, ghost, command)
            yield commands, step
            if step.accepted:
                break
        else:
            return
        commands.append(command)
        state, ghost = step.after, step.ghost


def example(world: AnyWorld, path: Path) -> Example:
    machine, wire = world.machine, machine_codec(world.machine)
    steps: list[ShownStep] = []
    state: Any = None
    for command in path.commands:
        source = None if state is None else str(machine.status(state))
        result: object
        try:
            result = machine.step(state, command)
        except Exception:
            result = None
        if not isinstance(result, Accepted | Rejected):  # a counterexample to `step_is_total`
            steps.append(ShownStep(wire.command.encode(command), source, source, None))
            break
        state = getattr(result, "state", state)
        target = None if state is None else str(machine.status(state))
        reply = wire.encode_result(result)
        steps.append(ShownStep(wire.command.encode(command), source, target, reply))
    return Example(tuple(steps), path.loop_from, path.remark)


def counterexample(
    subject: Subject, index: int | None, world: AnyWorld, name: str, path: Path
) -> Example:
    """With its vector. `index` is that of the exploration, or `None` for the wide world."""
    shown = example(world, path)
    if not shown.steps:
        return shown
    trace = Trace(
        machine=subject.source,
        name=f"counterexample/{name}",
        requires=sorted(frozenset[str]().union(*map(world.machine.features, path.commands))),
        steps=[
            TraceStep(command=step.command, expect=_expect(world, step)) for step in shown.steps
        ],
        violates=Violation(
            property=name,
            exploration=len(subject.explorations) if index is None else index,
            deep=subject.deep,
            definition=subject.definition,
            loop_from=path.loop_from,
        ),
    )
    return Example(shown.steps, shown.loop_from, shown.remark, case_line(trace))


def _expect(world: AnyWorld, step: ShownStep) -> Json:
    if step.reply is None:
        return {"ok": False}
    return expectation(machine_codec(world.machine).reply_shape(), step.reply)
