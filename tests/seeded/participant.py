"""Participants with one fault each."""

from dataclasses import replace

from duraspec import participant
from duraspec.core import Accepted, Rejected
from duraspec.participant import (
    MACHINE,
    Action,
    Disposition,
    Handled,
    Reason,
    _consuming,
    _dispositions,
    _gate,
    _signatures,
    _step,
)
from duraspec.saga import CompensationStatus, ForwardStatus, Phase, ResolutionStatus
from tests.support.planting import patched


def wrapping(module, name, wrapper):
    """The machine with `wrapper(original, *arguments)` in place of one function."""
    original = getattr(module, name)
    return patched(MACHINE, (module, name, lambda *arguments: wrapper(original, *arguments)))


def after_step(change):
    """The machine with `change(before, accepted)` applied to each accepted delivery."""

    def step(service, command):
        result = MACHINE.step(service, command)
        delivered = isinstance(result, Accepted) and service is not None
        return change(service, result) if delivered else result

    return replace(MACHINE, step=step)


def _cancel_leaves_no_marker(before, accepted):
    new = accepted.state.gates[len(before.gates) :]
    if new and new[0].gate.forward == ForwardStatus.CANCELLED:
        return replace(accepted, state=replace(accepted.state, gates=before.gates))
    return accepted


def _execute_again_when(forward):
    def admit(original, row, retriable):
        return Phase.EXECUTE if row and row.forward == forward else original(row, retriable)

    return wrapping(_gate, "_admit_execute", admit)


def _refuse_without_row(original, row):
    return original(row) if row else Rejected(Reason.GATE_CORRUPT)


FIELD_BUGS = {
    "execute_after_cancel/no_marker": after_step(_cancel_leaves_no_marker),
    "execute_after_cancel/marker_ignored": _execute_again_when(ForwardStatus.CANCELLED),
    "empty_rollback_errors": wrapping(_gate, "_cancel_locally", _refuse_without_row),
}


def undoing_when(holds):
    def admit(original, row, recovery):
        return Phase.COMPENSATE if row and holds(row) else original(row, recovery)

    return wrapping(_gate, "_admit_compensate", admit)


def _undo_keeps_resolution(original, mode, row, phase, target, answer):
    decision = original(mode, row, phase, target, answer)
    if phase == Phase.COMPENSATE and not isinstance(decision, Rejected):
        return replace(decision, gate=replace(decision.gate, resolution=row.resolution))
    return decision


def _doubt_is_pending(original, row, forward, answer):
    return original(row, ForwardStatus.PENDING if forward == "unknown" else forward, answer)


def _violation_halts_forward(original, row, code):
    if row.forward == ForwardStatus.REJECTED:
        row = replace(row, forward=ForwardStatus.HALTED, resolution=ResolutionStatus.HALTED)
    return original(row, code)


def _forget_inbox(_before, accepted):
    return replace(accepted, state=replace(accepted.state, inbox=()))


def _keep_last_gate(_before, accepted):
    return replace(accepted, state=replace(accepted.state, gates=accepted.state.gates[-1:]))


def _silent_replay(original, row, status, code=None):
    return replace(original(row, status, code), result=None)


def _replay_without_output(original, row, status, code=None):
    report = original(replace(row, output=None), status, code).result
    return participant.Decision(Handled.REPLAYED, None, row, report)


def _retry_for_ever(_kind, _retry_attempt, _max_retries):
    return Disposition(Action.RETRY, None)


def _forget_early(original, *arguments):
    claim = original(*arguments)
    return claim if isinstance(claim, Rejected) else replace(claim, expires_at=claim.expires_at - 1)


_IN_DOUBT = participant.Gate(ForwardStatus.UNKNOWN)

UNDONE_CORRECTIONS = {"P2": patched(MACHINE, (_gate, "_known_outcome", lambda _row: None))}
"""The original's behaviour: a query about a step that has ended is a violation."""

RETRIES_FOR_EVER = patched(MACHINE, (_dispositions, "_ordinary", _retry_for_ever))

BREAKING = {
    "execute_at_most_once": _execute_again_when(ForwardStatus.SUCCEEDED),
    "fence_holds": FIELD_BUGS["execute_after_cancel/no_marker"],
    "forward_is_final": wrapping(_gate, "_violation", _violation_halts_forward),
    "compensate_needs_success": undoing_when(lambda row: row.forward == ForwardStatus.REJECTED),
    "unknown_not_repeated": undoing_when(
        lambda row: row.compensation == CompensationStatus.UNKNOWN
    ),
    "halt_needs_recovery": wrapping(
        _gate, "_admit_resolve", lambda admit, row, _: admit(row, True)
    ),
    "no_pending_committed": wrapping(_gate, "_moved", _doubt_is_pending),
    "gates_stay_sound": FIELD_BUGS["empty_rollback_errors"],
    "resolution_is_fresh": wrapping(_gate, "_conclude", _undo_keeps_resolution),
    "duplicate_is_silent": after_step(_forget_inbox),
    "one_result_per_command": wrapping(_gate, "_replay", _silent_replay),
    "trust_before_inbox": patched(MACHINE, (_step, "_trusts", lambda *_: True)),
    "gates_are_separate": after_step(_keep_last_gate),
    "empty_cancel_succeeds": FIELD_BUGS["empty_rollback_errors"],
    "output_survives": wrapping(_gate, "_replay", _replay_without_output),
    "early_query_halts_nothing": patched(MACHINE, (_step, "leaves_no_row", lambda *_: False)),
    "record_settles_the_gate": wrapping(
        _gate,
        "_take_record",
        lambda take, row, said: replace(take(row, said), gate=row or _IN_DOUBT),
    ),
    "uncertain_never_dead_lettered": patched(MACHINE, (_dispositions, "_DEFERRED_FOR_RESULTS", ())),
    "deferrals_spend_nothing": patched(MACHINE, (_consuming, "_DEFERRED", ("commit_uncertain",))),
    "redelivery_is_paced": patched(MACHINE, (_consuming, "_DEFERRAL_STEP_MS", 0)),
    "retries_are_bounded": RETRIES_FOR_EVER,
    "nonce_accepted_once": wrapping(_signatures, "authenticate", _forget_early),
}
"""For each safety property, invariant and law: a fault that it must catch."""
