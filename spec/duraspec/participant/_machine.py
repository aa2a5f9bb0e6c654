"""The participant as a `Machine`. Its diagram shows one gate, with the phases as commands."""

from collections.abc import Iterator

from duraspec.core import Accepted, Edge, Invariant, Machine, Status, edges
from duraspec.participant._consuming import consumer_disposition, redelivery_delay
from duraspec.participant._descriptors import verify_descriptors
from duraspec.participant._dispositions import (
    command_disposition,
    parse_dead_letter_reason,
    result_disposition,
)
from duraspec.participant._envelopes import CommandEnvelope, validate_command, validate_result
from duraspec.participant._gate import gate
from duraspec.participant._reasons import Reason
from duraspec.participant._record import Answer
from duraspec.participant._signatures import http_sign, http_verify
from duraspec.participant._state import (
    Command,
    Configure,
    Deliver,
    Effect,
    Service,
    Stage,
    is_pending,
    stage_of,
)
from duraspec.participant._step import step
from duraspec.saga import MAX_DATA_BYTES, Compensability

STATUSES = (
    Status("configured", "service", "Takes commands. The other states are one gate's.", final=True),
    Status(Stage.UNKNOWN, "forward", "The effect may have happened; only an answer can tell."),
    Status(Stage.SUCCEEDED, "forward", "The effect is in place.", final=True),
    Status(Stage.REJECTED, "forward", "Refused, with no effect.", final=True),
    Status(Stage.CANCELLED, "forward", "Fenced: the effect can never happen.", final=True),
    Status(Stage.HALTED, "forward", "A person must look.", final=True),
    Status(Stage.UNDO_UNKNOWN, "undo", "The undo may have happened."),
    Status(Stage.UNDO_HALTED, "undo", "Only an operator's retry asks again.", final=True),
    Status(Stage.UNDONE, "undo", "The effect was undone.", final=True),
)

_OUTCOMES = (Stage.SUCCEEDED, Stage.REJECTED, Stage.HALTED, Stage.UNKNOWN)
_UNDOS = (Stage.UNDONE, Stage.UNDO_UNKNOWN, Stage.UNDO_HALTED)
_MOVES = (
    *edges([None], "configure", ["configured"]),
    *edges(["configured"], "deliver"),
    *edges([None], "execute", _OUTCOMES),
    *edges([None, Stage.UNKNOWN], "cancel", [Stage.CANCELLED, *_OUTCOMES]),
    *edges([Stage.SUCCEEDED, Stage.UNDO_HALTED], "compensate", _UNDOS),
    *edges([Stage.UNKNOWN], "resolve", [Stage.SUCCEEDED, Stage.REJECTED]),
    *edges([Stage.UNDO_UNKNOWN], "resolve", [Stage.UNDONE, Stage.SUCCEEDED]),
    # An undo or a query that comes first halts the step.
    *edges([None], "compensate", [Stage.HALTED]),
    *edges([None], "resolve", [Stage.HALTED]),
    # So does an undo that comes while the step is in doubt, which shows once it has succeeded.
    *edges([Stage.UNKNOWN], "cancel", [Stage.UNDO_HALTED]),
    *edges([Stage.UNKNOWN], "resolve", [Stage.UNDO_HALTED]),
)
_REPEATS = (
    *(edge for phase in ("execute", "cancel", "resolve") for edge in edges(Stage, phase)),
    *edges([stage for stage in Stage if stage is not Stage.SUCCEEDED], "compensate"),
)


_ADDED_EDGES = (
    # A query that precedes its step, and an operator's record
    *edges([None], "resolve", [Stage.UNKNOWN, Stage.SUCCEEDED, Stage.REJECTED, Stage.UNDONE]),
    *edges([Stage.HALTED], "resolve", [Stage.SUCCEEDED, Stage.REJECTED]),
    *edges([Stage.UNDO_HALTED], "resolve", [Stage.SUCCEEDED]),
    *edges(
        [Stage.UNKNOWN, Stage.HALTED, Stage.SUCCEEDED, Stage.UNDO_HALTED], "resolve", [Stage.UNDONE]
    ),
    # A step after the pivot
    *edges([Stage.REJECTED], "execute", [Stage.SUCCEEDED, Stage.HALTED, Stage.UNKNOWN]),
)


def _gate_edges(
    before: Service | None, command: Command, accepted: Accepted[Service, Effect]
) -> Iterator[Edge]:
    envelope = command.envelope if isinstance(command, Deliver) else None
    if before is None or not isinstance(envelope, CommandEnvelope):
        return
    old, new = (each.row_of(envelope.saga_id, envelope.step) for each in (before, accepted.state))
    if new is not None and envelope.command_id not in before.inbox:
        yield Edge(stage_of(old.gate) if old else None, str(envelope.phase), stage_of(new.gate))


def _nothing_pending(service: Service) -> bool:
    return not any(is_pending(row.gate) for row in service.gates)


def _features(command: Command) -> frozenset[str]:
    if isinstance(command, Configure):
        retriable = any(each.compensation == Compensability.RETRIABLE for each in command.steps)
        return frozenset({"retriable"} if retriable else ())
    envelope, answer = command.envelope, command.answer
    recorded = envelope.recorded if isinstance(envelope, CommandEnvelope) else None
    asks = isinstance(envelope, CommandEnvelope) and (envelope.input or envelope.outputs)
    answers = isinstance(answer, Answer) and answer.output
    used = {
        "data": asks or answers or (recorded and recorded.output),
        "patience": command.patience,
        "intervention": recorded,
    }
    return frozenset(name for name in used if used[name])


MACHINE: Machine[Service, Command] = Machine(
    name="participant",
    summary="A service's inbox and gates: each step at most once, and never behind a cancel.",
    state_type=Service,
    command_type=Command,
    effect_type=Effect,
    step=step,
    reasons=tuple(Reason),
    status=lambda _service: "configured",
    statuses=STATUSES,
    edges=tuple(dict.fromkeys(_MOVES + _REPEATS + _ADDED_EDGES)),
    added_edges=_ADDED_EDGES,
    added_reasons=(Reason.VERSION_UNKNOWN,),
    inner_edges=_gate_edges,
    functions=(
        gate,
        validate_command,
        validate_result,
        verify_descriptors,
        command_disposition,
        result_disposition,
        parse_dead_letter_reason,
        http_sign,
        http_verify,
        consumer_disposition,
        redelivery_delay,
    ),
    added_functions=("consumer_disposition", "redelivery_delay"),
    invariants=(
        Invariant(
            "no_pending_committed",
            "No gate is left pending or timed out, so none is ever found corrupt or in conflict.",
            _nothing_pending,
        ),
    ),
    limits={"bytes of an input or output": MAX_DATA_BYTES},
    caveats=(
        "A rollback does not undo an outside call: that system must deduplicate by effect id.",
        "Only an operator's record settles a local_fenceable undo that answers unknown.",
        "Without patience, a resolve that overtakes its execute halts the step.",
        "Ids cover neither tenant nor workflow, so saga ids must be unique across both.",
        "A replayed result has lost the handler's reason code.",
        "Deleting a gate removes its fence.",
    ),
    features=_features,
)
"""The machine `participant`: one service's inbox and gates."""
