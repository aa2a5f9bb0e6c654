"""Calls of the participant's named functions, and the laws that those functions obey."""

from collections.abc import Callable, Iterator
from dataclasses import astuple
from functools import partial
from typing import Any

from duraspec import participant, saga
from duraspec._internal.saga_ids import derive_event_id
from duraspec.core import Machine, Rejected, replace
from duraspec.participant import Action, Gate, HttpMessage, NonceClaim, ResultEnvelope
from duraspec.saga import Phase
from duraspec.worlds._data import Pick, around
from duraspec.worlds._participant import _consuming
from duraspec.worlds._participant import _data as data
from duraspec.worlds._properties import Law
from duraspec.worlds._world import FunctionCall

_UNCERTAIN = ("commit_uncertain", "commit_rejected", "rollback_failed")
_HELD = ("paused", "authority_unavailable")
_PERMANENT = ("producer_unauthorized", "identity_invalid", "contract_invalid", "route_unauthorized")
_ERRORS = ("infrastructure", "handler_retryable", "gate_corrupt", *_UNCERTAIN, *_HELD, *_PERMANENT)
_KEY, _NOW, _SKEW = "5e" * 32, 1_790_000_000_000, 30_000


def calls(pick: Pick) -> Iterator[FunctionCall]:
    yield from _gate_calls(pick)
    yield from _envelope_calls(pick)
    yield from _descriptor_calls(pick)
    yield from _disposition_calls(pick)
    yield from _signature_calls(pick)


def _gate_calls(pick: Pick) -> Iterator[FunctionCall]:
    """From any row at all, also one that no history leaves."""
    for phase in Phase:
        row = Gate(
            pick(list(saga.ForwardStatus)),
            pick(list(saga.CancelStatus)),
            pick(list(saga.CompensationStatus)),
            pick(list(saga.ResolutionStatus)),
        )
        answers = (*data.answers(phase, pick(data.CODES)), *data.non_answers(phase, pick))
        for gate in (None, row, Gate(row.forward)):
            yield FunctionCall(
                participant.gate,
                cancel_mode=pick(list(saga.CancelMode)),
                gate=gate,
                phase=phase.value,
                recovery=pick((False, True)),
                answer=pick(answers),
            )


def _envelope_calls(pick: Pick) -> Iterator[FunctionCall]:
    plain = data.envelope(
        pick(data.SAGA_IDS), data.STEPS[0], pick(list(Phase)), pick((1, 2**32 - 1))
    )
    for command in (plain, pick(data.payloads(plain, pick)), *data.refused_envelopes(plain, pick)):
        yield FunctionCall(participant.validate_command, envelope=command)
    answer = pick(data.answers(plain.phase))
    event_id = derive_event_id(plain.command_id)
    identity = astuple(plain)[:10]
    fields: tuple[Any, ...] = (*identity, event_id, answer.type.value, answer.terminal_status)
    result = ResultEnvelope(*fields)
    for each in (
        result,
        replace(result, status=pick(list(saga.Outcome)).value),
        replace(result, terminal_status=pick(("succeeded", "unknown", None))),
        replace(result, reason_code=pick(data.CODES)),
        replace(result, event_id=plain.command_id),
        replace(result, attempt=pick((3, 2**32))),
    ):
        yield FunctionCall(participant.validate_result, envelope=each)


def _descriptor_calls(pick: Pick) -> Iterator[FunctionCall]:
    first = data.STEPS[0]
    drifted = (
        replace(first, cancel_mode=saga.CancelMode.RESOLVE_ONLY),
        replace(first, compensation=saga.Compensability.NON_COMPENSABLE),
        replace(first, allow_unknown=False),
        replace(first, resolution_mode=saga.ResolutionMode.CALLBACK),
        replace(first, schema_id="order/2"),
        replace(data.STEPS[2], content_type="a/b"),
    )
    refused = [each.steps for each in data.refused_configurations(pick)][-3:]
    for steps in (data.CONFIGURE.steps, (pick(drifted),), (replace(first, step="gift"),), *refused):
        definitions = pick(((data.DEFINITION,), (data.DEFINITION,), ()))
        yield FunctionCall(
            participant.verify_descriptors, descriptors=steps, definitions=definitions
        )


def _disposition_calls(pick: Pick) -> Iterator[FunctionCall]:
    most = pick((16, 1, 3))
    for function in (participant.command_disposition, participant.result_disposition):
        for attempt in (1, most, most + 1):
            error = pick(_ERRORS)
            yield FunctionCall(function, error=error, retry_attempt=attempt, max_retries=most)
        yield FunctionCall(function, error=pick(_ERRORS), retry_attempt=pick((17, 16)))
    for prefix in ("saga_command_", pick(("saga_result_", "", " saga_command_"))):
        reason = prefix + pick((*_PERMANENT, "retry_exhausted", "payload_undecodable"))
        yield FunctionCall(participant.parse_dead_letter_reason, reason=reason)


def _message(pick: Pick) -> HttpMessage:
    body = pick(('{"n":1}', "", "\N{GRINNING FACE}\n\0"))
    nonce = pick(("0a" * 16, "f1" * 16))
    return HttpMessage(pick(("orders", "Orders")), "/saga/command", _NOW, nonce, body.encode())


def _signature_calls(pick: Pick) -> Iterator[FunctionCall]:
    message = _message(pick)
    for key in (_KEY, pick((_KEY.upper(), _KEY[2:], ""))):
        yield FunctionCall(participant.http_sign, key=key, message=message)
    signature = str(participant.http_sign(_KEY, message))
    plain = {
        "key": _KEY,
        "max_skew_ms": _SKEW,
        "capacity": 2,
        "claims": (),
        "message": message,
        "signature": signature,
        "now": _NOW,
    }
    own = NonceClaim(message.producer, message.nonce, _NOW + pick((0, -1, 1)))
    others = (replace(own, producer="zeta"), replace(own, nonce="77" * 16))
    changes: list[dict[str, object]] = [
        {"claims": (own,)},
        {"claims": others, "capacity": pick((2, 3))},
        {pick(("capacity", "max_skew_ms")): 0},
        {"signature": pick((signature.upper(), signature[:-1], ""))},
        {"message": replace(message, path="/saga/result")},
    ]
    changes += ({"now": now} for now in around((_NOW - _SKEW, _NOW + _SKEW)))
    for change in changes:
        yield FunctionCall(participant.http_verify, **(plain | change))


Functions = dict[str, Callable[..., Any]]


def functions_of(machine: Machine[Any, Any]) -> Functions:
    return {function.__name__: function for function in machine.functions}


def _uncertain_never_dead_lettered(functions: Functions, pick: Pick) -> bool:
    most = pick((16, 1, 1_000))
    deferring = {"command_disposition": _UNCERTAIN, "result_disposition": _UNCERTAIN + _HELD}
    return all(
        functions[name](error, attempt, most).disposition == Action.DEFER
        for name, errors in deferring.items()
        for error in errors
        for attempt in (1, most, most + 1, pick((2**32 - 1, most + 2)))
    )


def _retries_are_bounded(functions: Functions, pick: Pick) -> bool:
    most = pick((16, 1, 1_000))
    return all(
        functions[name](error, most + 1, most).disposition == Action.DEAD_LETTER
        for name in ("command_disposition", "result_disposition")
        for error in _ERRORS
        if error not in _UNCERTAIN + _HELD
    )


def _nonce_accepted_once(functions: Functions, pick: Pick) -> bool:
    """Other messages come in between, and try to crowd the claim out."""
    first, capacity = _message(pick), pick((1, 2, 8))
    claims: tuple[NonceClaim, ...] = ()
    passed = []
    for number, now in enumerate(around((_NOW - _SKEW, _NOW, _NOW + _SKEW))):
        for message in (
            first,
            replace(first, nonce=f"{number:032x}", timestamp=now - _SKEW - 1 + number),
        ):
            signature = functions["http_sign"](_KEY, message)
            kept = functions["http_verify"](_KEY, _SKEW, capacity, claims, message, signature, now)
            if not isinstance(kept, Rejected):
                claims = kept
                passed.append(message)
    return passed.count(first) == 1


def laws_of(machine: Machine[Any, Any]) -> tuple[Law, ...]:
    functions = functions_of(machine)
    return (
        Law(
            "uncertain_never_dead_lettered",
            "An error that defers a message does so however often the message has failed.",
            partial(_uncertain_never_dead_lettered, functions),
        ),
        Law(
            "retries_are_bounded",
            "Every other error dead-letters a command or a result once its retries are spent.",
            partial(_retries_are_bounded, functions),
        ),
        Law(
            "nonce_accepted_once",
            "While the clock does not go back, a signed message is let in at most once.",
            partial(_nonce_accepted_once, functions),
        ),
        *_consuming.laws_of(functions),
    )
