"""Recorded vectors, run against the specification."""

from duraspec.wire import Call, Matcher, machine_codec, machine_named, read_cases
from tests.support import shared_vectors


def first_difference(case):
    wire, matcher = machine_codec(machine_named(case.machine)), Matcher()
    if isinstance(case, Call):
        reply = wire.call(case.function, case.input)
        found = matcher.differences(wire.reply_shape(case.function), case.expect, reply)
        return str(found[0]) if found else None
    state = case.given
    for number, step in enumerate(case.steps, 1):
        reply = wire.step(state, step.command)
        if found := matcher.differences(wire.reply_shape(), step.expect, reply):
            return f"step {number}: {found[0]}"
        state = reply.get("state", state)
    return None


def replay_shared(name):
    """The names of the cases that pass, and those that fail with their first difference."""
    results = {case.name: first_difference(case) for _, case in read_cases(shared_vectors(name))}
    failed = {name: difference for name, difference in results.items() if difference}
    return [name for name in results if name not in failed], failed
