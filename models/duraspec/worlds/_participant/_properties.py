"""What must hold of a participant's history."""

from collections.abc import Callable
from typing import TypeAlias

from duraspec import participant, saga
from duraspec.core import Data, Rejected, frozen, replace
from duraspec.participant import (
    Ack,
    Answer,
    CallHandler,
    CommandEnvelope,
    Deliver,
    Effect,
    EmitResult,
    Gate,
    Handled,
    ResultEnvelope,
    Service,
)
from duraspec.saga import CancelMode, Phase
from duraspec.worlds._properties import Property, Step

Key = tuple[str, str]
"""A gate's saga id and step."""


@frozen
class History:
    accepted: tuple[CommandEnvelope, ...] = ()
    """Each command that was accepted, once, oldest first."""
    executed: frozenset[Key] = frozenset()
    """The gates whose execute handler was asked."""
    outputs: frozenset[tuple[Key, Data]] = frozenset()
    """The latest output that a handler gave for each step's own effect, while that may exist."""
    failures: int = 0
    """For the transport's one message: its ordinary failures so far."""
    settled: bool = False
    """That message was acknowledged or dead-lettered."""

    def knows(self, envelope: CommandEnvelope) -> bool:
        return any(each.command_id == envelope.command_id for each in self.accepted)

    def output_of(self, key: Key) -> Data | None:
        return dict(self.outputs).get(key)


def key_of(envelope: CommandEnvelope) -> Key:
    return envelope.saga_id, envelope.step


def call_in(effects: tuple[Effect, ...]) -> CallHandler | None:
    return next((each for each in effects if isinstance(each, CallHandler)), None)


def after_accepting(
    history: History, command: Deliver, after: Service, effects: tuple[Effect, ...]
) -> History:
    envelope, answer, call = command.envelope, command.answer, call_in(effects)
    if not isinstance(envelope, CommandEnvelope) or history.knows(envelope):
        return history
    key, executed, outputs = key_of(envelope), history.executed, history.outputs
    if call and call.phase == Phase.EXECUTE:
        executed |= {key}
    if call and call.target_phase == Phase.EXECUTE and isinstance(answer, Answer):
        undecided_query = call.phase == Phase.RESOLVE and answer.type != "succeeded"
        if not undecided_query:
            outputs = _with(outputs, key, answer.output)
    recorded = envelope.recorded
    if recorded and recorded.phase == Phase.EXECUTE and Ack(Handled.EXECUTED) in effects:
        outputs = _with(outputs, key, recorded.output)
    row = after.row_of(*key)
    if row and row.gate.forward not in (saga.ForwardStatus.SUCCEEDED, saga.ForwardStatus.UNKNOWN):
        outputs = frozenset(each for each in outputs if each[0] != key)
    accepted = (*history.accepted, envelope)
    return replace(history, accepted=accepted, executed=executed, outputs=outputs)


def _with(
    outputs: frozenset[tuple[Key, Data]], key: Key, output: Data | None
) -> frozenset[tuple[Key, Data]]:
    return frozenset((dict(outputs) | {key: output}).items()) if output else outputs


ParticipantStep: TypeAlias = Step[Service, participant.Command, History]
ParticipantProperty: TypeAlias = Property[Service, participant.Command, History]


@frozen
class GateChange:
    """An accepted command, with its gate on both sides."""

    step: ParticipantStep
    envelope: CommandEnvelope
    before: Gate | None
    after: Gate | None
    asked: Phase | None
    """The phase whose handler was asked."""

    @property
    def is_new(self) -> bool:
        return not self.step.ghost_before.knows(self.envelope)

    @property
    def results(self) -> list[ResultEnvelope]:
        return [each.envelope for each in self.step.effects if isinstance(each, EmitResult)]

    @property
    def may_run_again(self) -> bool:
        steps = self.step.before.steps if self.step.before else ()
        retriable = [each.step for each in steps if each.compensation == "retriable"]
        return self.envelope.step in retriable and self.was("forward", "rejected")

    def was(self, column: str, *values: str) -> bool:
        return self.before is not None and getattr(self.before, column) in values

    def is_now(self, column: str, *values: str) -> bool:
        return self.after is not None and getattr(self.after, column) in values

    def kept(self, column: str) -> bool:
        return self.before is not None and self.is_now(column, getattr(self.before, column))


def _gate_in(service: Service | None, envelope: CommandEnvelope) -> Gate | None:
    rows = service.gates if service else ()
    return next((row.gate for row in rows if (row.saga_id, row.step) == key_of(envelope)), None)


def _envelope_of(step: ParticipantStep) -> CommandEnvelope | None:
    envelope = step.command.envelope if isinstance(step.command, Deliver) else None
    return envelope if isinstance(envelope, CommandEnvelope) else None


def _of_changes(
    name: str, statement: str, rule: Callable[[GateChange], bool], *, otherwise: bool = True
) -> ParticipantProperty:
    def holds(step: ParticipantStep) -> bool:
        envelope = _envelope_of(step)
        if envelope is None or not step.accepted:
            return otherwise
        call = call_in(step.effects)
        gates = _gate_in(step.before, envelope), _gate_in(step.after, envelope)
        return rule(GateChange(step, envelope, *gates, call.phase if call else None))

    return Property(name, statement, holds, accepted_only=True)


def _execute_at_most_once(change: GateChange) -> bool:
    first = key_of(change.envelope) not in change.step.ghost_before.executed
    return (
        change.asked != Phase.EXECUTE or (first and change.before is None) or change.may_run_again
    )


def _fence_holds(change: GateChange) -> bool:
    fenced = change.is_now("forward", "cancelled")
    confirmed = any(result.status == "cancel_confirmed" for result in change.results)
    return (
        change.is_now("cancel", "confirmed") == fenced
        and (fenced or not confirmed)
        and not (change.was("forward", "cancelled") and change.asked)
    )


def _forward_is_final(change: GateChange) -> bool:
    final = change.was("forward", "succeeded", "rejected", "halted", "cancelled")
    is_settled = change.envelope.recorded is not None and change.was("forward", "halted")
    return not final or change.kept("forward") or is_settled or change.may_run_again


def _compensate_needs_success(change: GateChange) -> bool:
    if change.was("compensation", "succeeded"):
        return change.kept("compensation") and change.asked != Phase.COMPENSATE
    return change.asked != Phase.COMPENSATE or change.was("forward", "succeeded")


def _unknown_not_repeated(change: GateChange) -> bool:
    looked_into = change.asked in (Phase.RESOLVE, Phase.CANCEL) or change.envelope.recorded
    return all(
        change.asked != phase and (looked_into or change.kept(column))
        for column, phase in (("forward", Phase.EXECUTE), ("compensation", Phase.COMPENSATE))
        if change.was(column, "unknown")
    )


def _halt_needs_recovery(change: GateChange) -> bool:
    return change.envelope.recovery_operation_id is not None or not (
        (change.asked == Phase.COMPENSATE and change.was("compensation", "halted"))
        or (change.asked == Phase.RESOLVE and change.was("resolution", "halted"))
    )


def _never_corrupt(step: ParticipantStep) -> bool:
    reason = step.result.reason if isinstance(step.result, Rejected) else None
    return reason not in ("gate_corrupt", "cancel_conflict")


def _duplicate_is_silent(change: GateChange) -> bool:
    step = change.step
    return change.is_new or (step.after, step.effects) == (step.before, (Ack(Handled.DUPLICATE),))


def _one_result_per_command(change: GateChange) -> bool:
    if not change.is_new:
        return True
    if change.envelope.phase == Phase.EXECUTE and change.was("forward", "cancelled"):
        return not change.results
    return [
        (result.command_id, participant.validate_result(result)) for result in change.results
    ] == [(change.envelope.command_id, True)]


def _trust_before_inbox(step: ParticipantStep) -> bool:
    if not isinstance(step.command, Deliver) or not step.accepted:
        return True
    envelope, service = _envelope_of(step), step.before
    if envelope is None or service is None or participant.validate_command(envelope) is not True:
        return False
    workflow = envelope.workflow, envelope.definition_version
    trusted = any(
        (entry.producer, entry.workflow, entry.definition_version)
        == (step.command.producer, *workflow)
        and entry.definition_digest in (None, envelope.definition_digest)
        for entry in service.trust
    )
    return trusted and any(
        (each.workflow, each.definition_version, each.step) == (*workflow, envelope.step)
        and _suits(each, envelope)
        for each in service.steps
    )


def _suits(descriptor: participant.Descriptor, envelope: CommandEnvelope) -> bool:
    unsupported = {
        "cancel": descriptor.cancel_mode == "resolve_only"
        or descriptor.compensation == "retriable",
        "resolve": descriptor.cancel_mode == CancelMode.LOCAL_FENCEABLE,
        "compensate": descriptor.compensation != saga.Compensability.COMPENSABLE,
    }
    contract = descriptor.content_type, descriptor.schema_id
    raw = envelope.raw_payload
    return (
        not unsupported.get(envelope.recorded.phase if envelope.recorded else envelope.phase)
        and (raw is None or (raw.content_type, raw.schema_id) == contract)
        and (envelope.payload is None or contract == ("application/json", ""))
    )


def _gates_are_separate(change: GateChange) -> bool:
    before, after = (
        [row for row in service.gates if (row.saga_id, row.step) != key_of(change.envelope)]
        for service in (change.step.before, change.step.after)
        if service
    )
    return before == after


def _empty_cancel_succeeds(step: ParticipantStep) -> bool:
    envelope, service = _envelope_of(step), step.before
    if envelope is None or service is None or envelope.phase != Phase.CANCEL:
        return True
    local = [each.step for each in service.steps if each.cancel_mode == CancelMode.LOCAL_FENCEABLE]
    if envelope.step not in local or _gate_in(service, envelope):
        return True
    if isinstance(step.result, Rejected):
        return step.result.reason in _BEFORE_THE_GATE
    statuses = [each.envelope.status for each in step.effects if isinstance(each, EmitResult)]
    return statuses == ["cancel_confirmed"] and not call_in(step.effects)


_BEFORE_THE_GATE = (
    "payload_undecodable",
    "route_unauthorized",
    "version_unknown",
    "contract_invalid",
    "identity_invalid",
    "producer_unauthorized",
)


def _output_survives(change: GateChange) -> bool:
    given = change.step.ghost.output_of(key_of(change.envelope))
    return all(
        result.output == given
        for result in change.results
        if result.phase != Phase.COMPENSATE
        and (change.envelope.recorded is None or change.envelope.recorded.phase == Phase.EXECUTE)
        and "succeeded" in (result.status, result.terminal_status)
    )


def _early_query_halts_nothing(change: GateChange) -> bool:
    command, envelope = change.step.command, change.envelope
    is_query = envelope.phase == Phase.RESOLVE and not envelope.recorded and change.is_new
    if not (isinstance(command, Deliver) and command.patience and is_query) or change.before:
        return True
    cannot_tell = [result.status for result in change.results] == ["unknown"]
    return change.asked == Phase.RESOLVE and cannot_tell == (change.after is None)


def _record_settles_the_gate(change: GateChange) -> bool:
    recorded = change.envelope.recorded
    if recorded is None or not change.is_new:
        return True
    column = "forward" if recorded.phase == Phase.EXECUTE else "compensation"
    denied = ("rejected", "cancelled") if recorded.phase == Phase.EXECUTE else ("none",)
    agrees = {
        "succeeded": change.is_now(column, "succeeded"),
        "rejected": change.is_now(column, *denied),
    }
    (result,) = change.results
    return not change.asked and agrees.get(result.status, change.before == change.after)


PROPERTIES: tuple[ParticipantProperty, ...] = (
    _of_changes(
        "execute_at_most_once",
        "The execute handler is asked only by the command that creates a gate, and again after a "
        "retriable step was rejected.",
        _execute_at_most_once,
    ),
    _of_changes(
        "fence_holds",
        "A cancel is confirmed exactly when the step is cancelled; then no handler is asked.",
        _fence_holds,
    ),
    _of_changes(
        "forward_is_final",
        "A step that has ended or is cancelled stays so, unless an operator settles its halt, or "
        "it is retriable and was rejected.",
        _forward_is_final,
    ),
    _of_changes(
        "compensate_needs_success",
        "Only a step that succeeded is undone, and an undo that succeeded stays so.",
        _compensate_needs_success,
    ),
    _of_changes(
        "unknown_not_repeated",
        "Work with an unknown outcome is not run again; only a query, a cancel or an operator's "
        "record ends the doubt.",
        _unknown_not_repeated,
    ),
    _of_changes(
        "halt_needs_recovery",
        "After an undo or a query has halted, only an operator's retry asks its handler again.",
        _halt_needs_recovery,
    ),
    Property("gates_stay_sound", "No gate is ever found corrupt or in conflict.", _never_corrupt),
    _of_changes(
        "resolution_is_fresh",
        "Asking the compensate handler forgets the answers to earlier queries.",
        lambda change: change.asked != Phase.COMPENSATE or change.is_now("resolution", "none"),
    ),
    _of_changes(
        "duplicate_is_silent",
        "A command that was accepted before changes nothing and emits nothing.",
        _duplicate_is_silent,
    ),
    _of_changes(
        "one_result_per_command",
        "Every new command but a suppressed execute gets one valid result, under its own ids.",
        _one_result_per_command,
    ),
    Property(
        "trust_before_inbox",
        "A malformed, unrouted, forged or untrusted command reaches neither inbox nor handler.",
        _trust_before_inbox,
    ),
    _of_changes(
        "gates_are_separate", "A command changes no gate but its own.", _gates_are_separate
    ),
    Property(
        "empty_cancel_succeeds",
        "Cancelling a local step that never arrived is confirmed, and asks no handler.",
        _empty_cancel_succeeds,
    ),
    _of_changes(
        "output_survives",
        "Every result that tells of a step's success carries the output that its handler gave.",
        _output_survives,
    ),
    _of_changes(
        "early_query_halts_nothing",
        "With patience, a query that precedes its step asks the handler, and leaves the step free "
        "to run if that cannot tell.",
        _early_query_halts_nothing,
    ),
    _of_changes(
        "record_settles_the_gate",
        "An operator's record asks no handler, and its answer is what the gate then holds.",
        _record_settles_the_gate,
    ),
)


def _goal(name: str, statement: str, rule: Callable[[GateChange], bool]) -> ParticipantProperty:
    return _of_changes(name, statement, rule, otherwise=False)


GOALS: tuple[ParticipantProperty, ...] = (
    _goal(
        "execute_suppressed",
        "An execute arrives behind its cancel.",
        lambda change: Ack(Handled.SUPPRESSED) in change.step.effects,
    ),
    _goal("duplicate_seen", "A command comes twice.", lambda change: not change.is_new),
    _goal(
        "halt_recovered",
        "An operator's retry undoes a step whose undo had halted.",
        lambda p: p.was("compensation", "halted") and p.is_now("compensation", "succeeded"),
    ),
    _goal(
        "undo_repeated",
        "An undo runs again after a query showed that it had not happened.",
        lambda p: p.asked == Phase.COMPENSATE and p.was("resolution", "rejected"),
    ),
)
