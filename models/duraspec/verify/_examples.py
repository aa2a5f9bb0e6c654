"""Paths as JSON for reports, and as vectors for `duraspec replay`."""

from typing import Any

from duraspec.core import Accepted, Json, Rejected
from duraspec.verify._results import Example, ShownStep
from duraspec.verify._search import AnyWorld, Path
from duraspec.verify._subject import Subject
from duraspec.wire import Trace, TraceStep, Violation, case_line, expectation, machine_codec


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
