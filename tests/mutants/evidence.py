"""Requests that owe nothing to `conform`. A mutant that answers one wrongly changes an answer.

They are the recorded vectors, and what the unit tests and the explorer ask of the machines.
"""

import json
import sys
from contextlib import suppress
from functools import partial

from duraspec.wire import MACHINE_NAMES, Call, machine_codec, machine_named, read_cases
from tests.mutants.judges import OutOfTime, approves, judges_of, with_unit_tests
from tests.mutants.probing import answer_to
from tests.support import ROOT

MOST_REQUESTS = {"tests": 150, "searches": 400}
"""From one test or search. That ends those which would go on for minutes."""
MOST_SECONDS = 0.3


def requests():
    lines = [*map(json.dumps, _of_vectors()), *with_unit_tests(_of_tests_and_searches)]
    return list(map(json.loads, dict.fromkeys(lines)))


def _of_vectors():
    for path in sorted((ROOT.parent / "shared" / "vectors").glob("*.jsonl")):
        for _, case in read_cases(path):
            if isinstance(case, Call):
                yield case.machine, "call", case.function, case.input
                continue
            state = case.given
            for step in case.steps:
                yield (request := (case.machine, "step", state, step.command))
                state = answer_to(request).get("state", state)


def _of_tests_and_searches(tests):
    writers = {}
    for machine in map(machine_named, MACHINE_NAMES):
        writers[id(machine.step.__code__)] = partial(_step, machine)
        for function in machine.functions:
            writers[id(function.__code__)] = partial(_call, machine, function.__name__)
    lines = []
    for judge in judges_of(tests, recorded=False):
        for write, arguments in _calls_by(judge, writers):
            with suppress(Exception):  # A test may pass what JSON cannot hold, or a codec read.
                answer_to(json.loads(line := json.dumps(write(arguments), allow_nan=False)))
                lines.append(line)
    return lines


def _calls_by(judge, writers):
    calls = []

    def on_call(frame, _event, _argument):
        if write := writers.get(id(frame.f_code)):
            calls.append((write, dict(frame.f_locals)))
            if len(calls) == MOST_REQUESTS[judge.kind]:
                raise OutOfTime

    sys.settrace(on_call)
    try:
        approves(judge, MOST_SECONDS)
    finally:
        sys.settrace(None)
    return calls


def _step(machine, arguments):
    wire = machine_codec(machine)
    state, command = map(arguments.get, machine.step.__code__.co_varnames[:2])
    return machine.name, "step", wire.state.encode(state), wire.command.encode(command)


def _call(machine, name, arguments):
    return machine.name, "call", name, machine_codec(machine).encode_arguments(name, arguments)
