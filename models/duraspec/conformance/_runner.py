"""Runs cases against a target, at level `transition` or `store`."""

import random
import time
from collections import defaultdict
from collections.abc import Generator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise, zip_longest
from typing import Any, TypeAlias

from duraspec._internal.adapter_session import AdapterError, Session, is_answer
from duraspec._internal.features import EXACT_NUMBERS, lacking
from duraspec._internal.levels import STORE
from duraspec._internal.reply_comparison import Comparer
from duraspec.conformance._histories import ACCEPTED
from duraspec.conformance._races import run_at_once, unexplained
from duraspec.conformance._report import Race
from duraspec.core import Json, Machine
from duraspec.wire import Call, Case, Difference, Trace, TraceStep, machine_codec

_Exchange: TypeAlias = Generator[Json, Json, None]
"""Yields requests, and is sent their replies."""


@dataclass
class Outcome:
    """A case ends at its first wrong reply, which is then the last of `replies`."""

    case: Case
    replies: list[Json] = field(default_factory=list)
    """At level `store`, each has the `state` that was read after it."""
    differences: list[Difference] = field(default_factory=list)
    disturbed_key: str | None = None
    """A key whose state changed although no command was for it."""
    race: Race | None = None
    """The commands that ran at once after `replies`, if no order explains them."""
    unknown_outcomes: int = 0
    overlapped: bool = False
    obstacle: Json = None
    """A reply that was no answer, to a request other than the case's own."""

    @property
    def _last(self) -> Json:
        return self.obstacle or (self.replies[-1] if self.replies else {})

    @property
    def unsupported(self) -> bool:
        return self._last.get("unsupported") is True

    @property
    def error(self) -> str | None:
        error = self._last.get("error")
        return None if error is None else str(error)

    @property
    def passed(self) -> bool:
        return not self.differences and self.race is None and is_answer(self._last)


def depends_on_timing(case: Case) -> bool:
    """Whether timing has a say, so that one pass proves little."""
    steps = case.steps if isinstance(case, Trace) else ()
    return any(step.interrupt or step.process is not None for step in steps)


def _is_only_setup(step: TraceStep, following: TraceStep | None) -> bool:
    """Whether nothing depends on the state after this step, which then need not be read."""
    if following is None or following.key != step.key or following.interrupt or step.restart:
        return False
    return bool(step.expect == ACCEPTED and following.expect["ok"])


class Runner:
    def __init__(self, session: Session, machine: Machine[Any, Any], level: str) -> None:
        self.session = session
        self.machine = machine
        self.level = level
        self.features = session.features(machine.name)
        self.declaration = session.hello.machines[machine.name]
        self._wire = machine_codec(machine)
        self._apply_seconds = 0.002
        self._chance = random.Random(0)

    def may_ask(self, requires: frozenset[str]) -> bool:
        return not requires or not lacking(requires, self.features)

    def comparer(self) -> Comparer:
        exact = EXACT_NUMBERS in self.features
        return Comparer(self.machine, self.declaration, exact_numbers=exact)

    def request(self, op: str, **members: Json) -> Json:
        return {"op": op, "machine": self.machine.name, **members}

    def run(self, case: Case, attempts: int = 1) -> Outcome:
        """A case that is left to chance is tried so many times, until it fails."""
        for _ in range(attempts if depends_on_timing(case) else 1):
            (outcome,) = self.run_all([case])
            if not outcome.passed:
                break
        return outcome

    def run_all(self, cases: Sequence[Case]) -> list[Outcome]:
        """A store takes one case at a time. Pure functions take the next step of all at once."""
        outcomes = [Outcome(case) for case in cases]
        exchanges = [self._exchange(outcome) for outcome in outcomes]
        for group in ([each] for each in exchanges) if self.level == STORE else [exchanges]:
            self._drive(group)
        return outcomes

    def _drive(self, exchanges: Sequence[_Exchange]) -> None:
        replies: list[Json] = [None] * len(exchanges)
        while exchanges:
            asked = {}
            for exchange, reply in zip(exchanges, replies, strict=True):
                try:
                    asked[exchange] = exchange.send(reply)
                except StopIteration:
                    continue
            exchanges = list(asked)
            replies = self.session.ask_all(list(asked.values())) if asked else []

    def _exchange(self, outcome: Outcome) -> _Exchange:
        case = outcome.case
        if isinstance(case, Call):
            return self._call(case, outcome)
        return self._stored(case, outcome) if self.level == STORE else self._pure(case, outcome)

    def _call(self, call: Call, outcome: Outcome) -> _Exchange:
        reply = yield self.request("call", function=call.function, input=call.input)
        outcome.replies.append(reply)
        if is_answer(reply):
            outcome.differences = self.comparer().with_expectation(
                call.expect, reply, function=call.function
            )

    def _pure(self, trace: Trace, outcome: Outcome) -> _Exchange:
        states = {step.key: trace.given for step in trace.steps}
        comparers: dict[str, Comparer] = defaultdict(self.comparer)
        for step in trace.steps:
            before = states[step.key]
            reply = yield self.request("step", state=before, command=step.command)
            outcome.replies.append(reply)
            if is_answer(reply):
                outcome.differences = self._differences(comparers[step.key], step, before, reply)
            if not outcome.passed:
                return
            if reply["ok"]:
                states[step.key] = reply.get("state")

    def _stored(self, trace: Trace, outcome: Outcome) -> _Exchange:
        states: dict[str, Json] = dict.fromkeys(step.key for step in trace.steps)
        comparers: dict[str, Comparer] = defaultdict(self.comparer)
        in_turn = [step for step in trace.steps if step.process is None]
        is_plain = not depends_on_timing(trace) and not any(step.restart for step in trace.steps)
        self.session.prepare(for_kills_or_races=not is_plain)
        yield from self._reset(list(states), outcome)
        for step, following in zip_longest(in_turn, in_turn[1:]):
            if not outcome.passed:
                return
            if _is_only_setup(step, following):
                yield from self._set_up(step, comparers[step.key], outcome)
                continue
            yield from self._apply(step, states, comparers[step.key], outcome)
            if outcome.passed and (step.restart or step.interrupt or step is in_turn[-1]):
                yield from self._read_others(states, step.key, outcome)
        if outcome.passed and len(in_turn) < len(trace.steps):
            yield from self._race(trace, comparers[trace.steps[-1].key], outcome)

    def _reset(self, keys: Sequence[str], outcome: Outcome) -> _Exchange:
        if not is_answer(reply := (yield {"op": "reset"})):
            outcome.obstacle = reply
            return
        for key in keys:
            if (yield from self._read(key, outcome)) is not None:
                raise AdapterError(f"the adapter still has a state under key {key!r} after reset")

    def _read(self, key: str, outcome: Outcome) -> Generator[Json, Json, Json]:
        reply = yield self.request("read", key=key)
        if not is_answer(reply):
            outcome.obstacle = reply
        return reply.get("state")

    def _set_up(self, step: TraceStep, comparer: Comparer, outcome: Outcome) -> _Exchange:
        reply = yield self.request("apply", key=step.key, command=step.command)
        outcome.replies.append(reply)
        if is_answer(reply):
            outcome.differences = self._differences(comparer, step, None, {**reply, "state": {}})

    def _apply(
        self, step: TraceStep, states: dict[str, Json], comparer: Comparer, outcome: Outcome
    ) -> _Exchange:
        before, request = (
            states[step.key],
            self.request("apply", key=step.key, command=step.command),
        )
        if step.interrupt:
            delay = self._chance.uniform(0, 1.5 * self._apply_seconds)
            reply = self.session.restart(request, delay)
        else:
            began = time.monotonic()
            reply = yield request
            self._apply_seconds += (time.monotonic() - began - self._apply_seconds) / 4
        if reply is not None and not is_answer(reply):
            outcome.replies.append(reply)
            return
        if step.restart:
            self.session.restart()
        after = states[step.key] = yield from self._read(step.key, outcome)
        if reply is None:  # No word came, so it may have happened, or not at all.
            outcome.replies.append({"state": after})
            if not outcome.obstacle and comparer.changes(before, after):
                reply = {**step.expect, "state": after}
                outcome.differences = self._differences(comparer, step, before, reply)
            return
        outcome.replies.append(reply := {**reply, "state": after})
        if not outcome.obstacle:
            outcome.differences = self._differences(comparer, step, before, reply)

    def _differences(
        self, comparer: Comparer, step: TraceStep, before: Json, reply: Json
    ) -> list[Difference]:
        if step.expect["ok"]:
            comparer.grant(self.machine.latitude(self._wire.decode_command(step.command)))
        found = comparer.with_expectation(step.expect, reply, before)
        if self.level == STORE and not found and not reply["ok"]:
            return comparer.changes(before, reply["state"])
        return found

    def _read_others(self, states: dict[str, Json], own: str, outcome: Outcome) -> _Exchange:
        for key in [each for each in states if each != own]:
            state = yield from self._read(key, outcome)
            if outcome.obstacle:
                return
            if found := self.comparer().changes(states[key], state):
                outcome.differences, outcome.disturbed_key = found, key
                return

    def _race(self, trace: Trace, comparer: Comparer, outcome: Outcome) -> _Exchange:
        key = trace.steps[-1].key
        requests = [
            (step.process, self.request("apply", key=key, command=step.command))
            for step in trace.steps
            if step.process is not None
        ]
        # Over many records, commands may rightly commit in another order than they took effect.
        read = None if self.machine.inner_edges else self.request("read", key=key)
        operations, outcome.obstacle = run_at_once(
            self.session, requests, self._apply_seconds, read
        )
        outcome.overlapped = any(b.called_ms < a.returned_ms for a, b in pairwise(operations))
        outcome.unknown_outcomes = sum(each.reply is None for each in operations)
        state = yield from self._read(key, outcome)
        if not outcome.obstacle:
            before = [each.command for each in trace.steps if each.key == key][: -len(requests)]
            outcome.race = unexplained(self.machine, before, operations, state, comparer)
