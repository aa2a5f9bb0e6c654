"""The joined system as one machine. Every decision in it is `saga.step`'s or `participant.step`'s.

There is no clock: any pending timer may fire at any moment, which covers every choice of
timeouts and every delay.
"""

from typing import Any, TypeAlias

from duraspec import participant, saga
from duraspec.core import Accepted, Data, Machine, Rejected, replace
from duraspec.participant import CallHandler, CommandEnvelope, EmitResult
from duraspec.saga import Phase
from duraspec.worlds._saga_system import _ledger
from duraspec.worlds._saga_system._ledger import Conduct, Ledger
from duraspec.worlds._saga_system._state import (
    CommandArrives,
    Effect,
    Move,
    Party,
    PurgeInboxes,
    Reason,
    ResultArrives,
    RetryCompensation,
    Start,
    System,
    TimerFires,
)

Result: TypeAlias = Accepted[System, Effect] | Rejected[Any]

ORCHESTRATOR = "orchestrator"
INPUT = Data.of({"amount": 25})
_IMPOSSIBLE, _DUPLICATE = Rejected(Reason.IMPOSSIBLE), Rejected(Reason.DUPLICATE)


def step(system: System | None, move: Move) -> Result:
    if isinstance(move, Start):
        return _start(move) if system is None else _IMPOSSIBLE
    if system is None:
        return _IMPOSSIBLE
    if isinstance(move, CommandArrives):
        return _command_arrives(system, move)
    if isinstance(move, ResultArrives):
        return _result_arrives(system, move)
    if isinstance(move, TimerFires):
        return _timer_fires(system, move)
    if isinstance(move, PurgeInboxes):
        return _purge(system)
    kind = saga.RetryCompensation if isinstance(move, RetryCompensation) else saga.RetryResolution
    operation_id = f"retry-{len(system.saga.operations) + 1}"
    retry = kind(0, operation_id, "operator", "try again", (move.type,), policy=system.policy)
    return _orchestrate(system, retry)


def _start(move: Start) -> Result:
    definition, deadline = move.definition, 1 if move.with_deadline else None
    command = saga.Start(
        0, "saga-1", "tenant", "order-1", definition, saga.TriggerKind.EVENT, "placed", deadline
    )
    started = saga.step(None, replace(command, input=INPUT, policy=move.policy))
    if isinstance(started, Rejected):
        return started
    digest = started.state.definition_digest
    trust = participant.Trust(ORCHESTRATOR, definition.name, definition.version, digest)
    parties = []
    for terms in definition.steps:
        steps = (participant.describe(definition, terms),)
        configured = participant.step(None, participant.Configure("service", (trust,), steps))
        if isinstance(configured, Rejected):
            return configured
        parties.append(Party(terms.name, configured.state, Ledger(), (), ()))
    return _send(System(move.policy, started.state, tuple(parties), forgotten=False), started)


def _result_arrives(system: System, move: ResultArrives) -> Result:
    party, terms = system.party(move.step), system.saga.definition.step_named(move.step)
    if party is None or terms is None:
        return _IMPOSSIBLE
    for envelope in party.results:
        if (envelope.phase, envelope.attempt, envelope.status) == (
            move.phase,
            move.attempt,
            move.status,
        ):
            command = participant.result_command(
                envelope, producer=terms.owner, now=0, policy=system.policy
            )
            return command if isinstance(command, Rejected) else _orchestrate(system, command)
    return _IMPOSSIBLE


def _timer_fires(system: System, move: TimerFires) -> Result:
    key = move.kind, move.step, move.attempt
    for timer in system.saga.timers:
        if (timer.kind, timer.step, timer.attempt) == key:
            return _orchestrate(system, saga.TimerFired(timer.due_at, *key, system.policy))
    return _IMPOSSIBLE


def _orchestrate(system: System, command: saga.Command) -> Result:
    result = saga.step(system.saga, command)
    if isinstance(result, Rejected):
        return result
    return _DUPLICATE if result.state is system.saga else _send(system, result)


def _send(system: System, result: Accepted[saga.Saga, saga.Effect]) -> Result:
    sent = tuple([each for each in result.effects if isinstance(each, saga.SendCommand)])
    parties = system.parties
    for effect in sent:
        envelope = participant.command_envelope(effect)
        parties = tuple(
            replace(each, commands=(*each.commands, envelope)) if each.step == effect.step else each
            for each in parties
        )
    return Accepted(System(system.policy, result.state, parties, system.forgotten), sent)


def _command_arrives(system: System, move: CommandArrives) -> Result:
    party = system.party(move.step)
    if party is None:
        return _IMPOSSIBLE
    for envelope in party.commands:
        if envelope.phase == move.phase and envelope.attempt == move.attempt:
            return _serve(system, party, envelope, move)
    return _IMPOSSIBLE


def _serve(system: System, party: Party, envelope: CommandEnvelope, move: CommandArrives) -> Result:
    conduct = move.handler or (Conduct.STOPS_IT if move.phase == Phase.CANCEL else Conduct.SUCCEEDS)
    answer = _ledger.answer_of(move.step, move.phase, conduct)
    result = participant.step(party.service, participant.Deliver(ORCHESTRATOR, envelope, answer))
    if isinstance(result, Rejected):
        call = participant.handler_call(party.service, ORCHESTRATOR, envelope)
        if conduct is not Conduct.CRASHES or call is None:
            return result
        result = Accepted(party.service, (call,))  # all that outlasts the rollback
    elif result.state is party.service:
        return _DUPLICATE

    ledger, results = party.ledger, party.results
    for effect in result.effects:
        if isinstance(effect, CallHandler):
            if conduct not in _ledger.honest_conducts(ledger, effect.phase, effect.target_phase):
                return _IMPOSSIBLE
            ledger = _ledger.after(ledger, effect.phase, effect.target_phase, conduct)
        elif isinstance(effect, EmitResult) and effect.envelope not in results:
            results = (*results, effect.envelope)
    served = Party(party.step, result.state, ledger, party.commands, results)
    parties = tuple([served if each is party else each for each in system.parties])
    return Accepted(System(system.policy, system.saga, parties, system.forgotten), result.effects)


def _purge(system: System) -> Result:
    purged = saga.step(system.saga, saga.PurgeInbox())
    if isinstance(purged, Rejected):
        return purged
    parties = (replace(each, service=replace(each.service, inbox=())) for each in system.parties)
    return Accepted(System(system.policy, purged.state, tuple(parties), forgotten=True))


MACHINE: Machine[System, Move] = Machine(
    name="saga_system",
    summary="An orchestrator and its participants, over a network that promises nothing.",
    state_type=System,
    command_type=Move,
    effect_type=Effect,
    step=step,
    reasons=(*Reason, *saga.MACHINE.reasons, *participant.MACHINE.reasons),
    status=lambda system: system.saga.status,
    statuses=tuple(each for each in saga.MACHINE.statuses if each.name != "manually_closed"),
    edges=(),
    operator_commands=("retry_compensation", "retry_resolution"),
    timer_commands=("timer_fires",),
)
