"""What may be delivered to a participant: any phase, in any order, from anybody."""

from collections.abc import Hashable, Iterator
from types import MappingProxyType
from typing import Any, Self

from duraspec import participant
from duraspec.core import Accepted, Machine, Rejected, replace
from duraspec.participant import Command, CommandEnvelope, Deliver, Descriptor, Service
from duraspec.saga import Phase, RecordedOutcome, StepOutput
from duraspec.worlds._data import CALLER_DATA, Pick, texts
from duraspec.worlds._participant import _calls, _consuming
from duraspec.worlds._participant import _data as data
from duraspec.worlds._participant._properties import (
    GOALS,
    PROPERTIES,
    History,
    after_accepting,
    key_of,
)
from duraspec.worlds._world import FunctionCall, World

_WORK = (Phase.EXECUTE, Phase.COMPENSATE)


class ParticipantWorld(World[Service, Command, History]):
    machine = participant.MACHINE
    properties = PROPERTIES
    laws = _calls.laws_of(machine)
    unreachable_reasons = MappingProxyType(
        {
            "gate_corrupt": "needs a gate left pending, which no command does",
            "cancel_conflict": "needs a gate whose cancel contradicts its forward status",
        }
    )

    def start(self) -> History:
        return History()

    def remember(
        self,
        ghost: History,
        before: Service | None,
        command: Command,
        result: Accepted[Service, Any] | Rejected[Any],
    ) -> History:
        if isinstance(result, Accepted) and isinstance(command, Deliver):
            return after_accepting(ghost, command, result.state, result.effects)
        return ghost

    def with_machine(self, machine: Machine[Service, Command]) -> Self:
        twin = super().with_machine(machine)
        twin.laws = _calls.laws_of(machine)
        return twin


def next_attempt(history: History, saga_id: str, step: Descriptor, phase: Phase) -> CommandEnvelope:
    earlier = [e for e in history.accepted if (*key_of(e), e.phase) == (saga_id, step.step, phase)]
    return data.envelope(saga_id, step, phase, len(earlier) + 1)


def every_delivery(
    history: History, saga_id: str, step: Descriptor, code: str | None = "declined"
) -> Iterator[Deliver]:
    """Each phase's next attempt, also as an operator's retry, with each proper answer."""
    for phase in Phase:
        envelope = next_attempt(history, saga_id, step, phase)
        variants = [envelope]
        if phase in (Phase.COMPENSATE, Phase.RESOLVE):
            variants.append(replace(envelope, recovery_operation_id="op-1"))
        for each in variants:
            yield from (Deliver(data.PRODUCER, each, a) for a in data.answers(phase, code))


def refused_deliveries(plain: CommandEnvelope, pick: Pick) -> Iterator[Deliver]:
    answer = data.answers(plain.phase)[0]
    for other in data.non_answers(plain.phase, pick):
        yield Deliver(data.PRODUCER, plain, other)
    for envelope in data.refused_envelopes(plain, pick):
        yield Deliver(pick((data.PRODUCER, "stranger")), envelope, answer)
    yield Deliver(pick(("stranger", "auditor", data.PRODUCER.upper())), plain, answer)
    yield Deliver(data.PRODUCER, replace(plain, definition_digest=data.OTHER_DIGEST), answer)


def added_deliveries(history: History, saga_id: str, step: Descriptor) -> Iterator[Deliver]:
    """Every delivery with patience, and every record of an operator."""
    yield from (replace(each, patience=True) for each in every_delivery(history, saga_id, step))
    query = next_attempt(history, saga_id, step, Phase.RESOLVE)
    records = (
        *(RecordedOutcome(phase, happened) for phase in _WORK for happened in (True, False)),
        RecordedOutcome(Phase.EXECUTE, happened=False, fence_only=True),
        RecordedOutcome(Phase.CANCEL, happened=True),
    )
    yield from (Deliver(data.PRODUCER, replace(query, recorded=each)) for each in records)
    undeployed = data.rederived(replace(query, definition_version=3))
    yield from (Deliver(who, undeployed, patience=True) for who in (data.PRODUCER, "stranger"))


class WideWorld(ParticipantWorld):
    """Mostly commands for the gate touched last, so that histories go deep."""

    goals = GOALS

    def commands(self, state: Service | None, ghost: History, pick: Pick) -> Iterator[Command]:
        fresh = next_attempt(ghost, pick(data.SAGA_IDS[::-1]), pick(data.STEPS), Phase.EXECUTE)
        if state is None:
            yield replace(data.CONFIGURE, consumer=pick(("shop", "a-z_0.9", "c" * 128)))
            yield from data.refused_configurations(pick)
            yield Deliver(data.PRODUCER, fresh, data.answers(Phase.EXECUTE)[0])
            return
        if ghost.accepted:
            yield from self._to_the_last_gate(ghost, pick)
            yield from self._to_a_neighbour(ghost, pick)
        else:
            for step in data.STEPS:
                yield from every_delivery(ghost, pick(data.SAGA_IDS), step, pick(data.CODES))
            yield from refused_deliveries(fresh, pick)
        yield from self._with_data(ghost, fresh, pick)
        yield data.CONFIGURE

    def _to_the_last_gate(self, history: History, pick: Pick) -> Iterator[Deliver]:
        last = history.accepted[-1]
        step = _descriptor_of(last)
        yield from every_delivery(history, last.saga_id, step, pick(data.CODES))
        for again in (last, pick(history.accepted)):
            yield Deliver(data.PRODUCER, again, pick(data.answers(again.phase)))
        yield Deliver("stranger", last, None)
        yield Deliver(data.PRODUCER, replace(last, tenant_id="Tenant"), None)

        plain = next_attempt(history, last.saga_id, step, pick(list(Phase)))
        answer = pick(data.answers(plain.phase))
        yield pick(list(refused_deliveries(plain, pick)))
        yield Deliver(data.PRODUCER, replace(plain, tenant_id="Tenant"), answer)
        yield pick(
            (
                Deliver("auditor", replace(plain, definition_digest=data.OTHER_DIGEST), answer),
                Deliver(
                    data.PRODUCER, data.rederived(replace(plain, definition_version=2)), answer
                ),
            )
        )

    def _to_a_neighbour(self, history: History, pick: Pick) -> Iterator[Deliver]:
        """Another gate, whose key a careless store would take for a known one."""
        earlier = pick(history.accepted)
        for saga_id, step in (
            (pick(data.SAGA_IDS[1:]), _descriptor_of(earlier)),
            (earlier.saga_id, pick(data.CONFIGURE.steps)),
        ):
            envelope = next_attempt(history, saga_id, step, pick(list(Phase)))
            tenant = pick(("tenant", "tenant", *texts("tenant", 256, controls=False)))
            envelope = replace(envelope, tenant_id=tenant)
            envelope = pick((envelope, pick(data.payloads(envelope, pick))))
            yield Deliver(data.PRODUCER, envelope, pick(data.answers(envelope.phase)))

    def _with_data(self, history: History, fresh: CommandEnvelope, pick: Pick) -> Iterator[Deliver]:
        envelopes = [fresh]
        if history.accepted:
            last = history.accepted[-1]
            phase = pick((Phase.RESOLVE, Phase.CANCEL, Phase.COMPENSATE))
            envelopes.append(next_attempt(history, last.saga_id, _descriptor_of(last), phase))
        values = (data.OUTPUT, *CALLER_DATA, *CALLER_DATA, data.LARGEST, data.TOO_LARGE)
        for envelope in envelopes:
            outputs = pick((None, (StepOutput("reserve", pick(values)),)))
            answer = replace(pick(data.answers(envelope.phase)), output=pick(values))
            yield Deliver(
                data.PRODUCER, replace(envelope, input=pick(values), outputs=outputs), answer
            )

    def calls(self, state: Service | None, pick: Pick) -> Iterator[FunctionCall]:
        return _calls.calls(pick)

    def reduce(self, state: Service | None, ghost: History) -> Hashable:
        """Enough for a tour of the edges: the gate that most commands go to."""
        if state is None or not ghost.accepted:
            return state
        row = state.row_of(*key_of(ghost.accepted[-1]))
        return row and (row.step, row.gate)


class AdditionsWorld(WideWorld):
    """One gate under patience and an operator's records, or of a step after the pivot."""

    goals = ()

    def commands(self, state: Service | None, ghost: History, pick: Pick) -> Iterator[Command]:
        if state is None:
            yield from (
                replace(data.CONFIGURE, steps=(each,)) for each in (*data.STEPS, data.RETRIABLE)
            )
            return
        for each in added_deliveries(ghost, data.SAGA_IDS[0], state.steps[0]):
            envelope = each.envelope
            if isinstance(envelope, CommandEnvelope) and envelope.recorded:
                recorded = replace(envelope.recorded, output=pick((None, None, data.OUTPUT)))
                yield replace(each, envelope=replace(envelope, recorded=recorded))
            else:
                yield replace(each, patience=pick((True, True, None)))

    def calls(self, state: Service | None, pick: Pick) -> Iterator[FunctionCall]:
        yield FunctionCall(
            participant.command_disposition, error="version_unknown", retry_attempt=17
        )
        yield from _consuming.calls(pick)


def _descriptor_of(envelope: CommandEnvelope) -> Descriptor:
    route = envelope.workflow, envelope.definition_version, envelope.step
    return next((step for step in data.CONFIGURE.steps if step.route == route), data.STEPS[0])
