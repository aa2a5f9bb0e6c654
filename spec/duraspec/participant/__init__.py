"""The service that performs a saga's step: its inbox, its gates, and the messages it takes."""

from duraspec.participant._consuming import Traffic, consumer_disposition, redelivery_delay
from duraspec.participant._descriptors import Descriptor, describe, verify_descriptors
from duraspec.participant._dispositions import (
    Action,
    Disposition,
    command_disposition,
    parse_dead_letter_reason,
    result_disposition,
)
from duraspec.participant._envelopes import (
    CommandEnvelope,
    ResultEnvelope,
    command_envelope,
    result_command,
    validate_command,
    validate_result,
)
from duraspec.participant._gate import gate
from duraspec.participant._machine import MACHINE
from duraspec.participant._reasons import FunctionReason, Reason
from duraspec.participant._record import Answer, AnswerType, Decision, Gate, Handled, Report
from duraspec.participant._signatures import HttpMessage, NonceClaim, http_sign, http_verify
from duraspec.participant._state import (
    Ack,
    CallHandler,
    Command,
    Configure,
    Deliver,
    Effect,
    EmitResult,
    GateRow,
    Service,
    Trust,
)
from duraspec.participant._step import handler_call, step

__all__ = [
    "MACHINE",
    "Ack",
    "Action",
    "Answer",
    "AnswerType",
    "CallHandler",
    "Command",
    "CommandEnvelope",
    "Configure",
    "Decision",
    "Deliver",
    "Descriptor",
    "Disposition",
    "Effect",
    "EmitResult",
    "FunctionReason",
    "Gate",
    "GateRow",
    "Handled",
    "HttpMessage",
    "NonceClaim",
    "Reason",
    "Report",
    "ResultEnvelope",
    "Service",
    "Traffic",
    "Trust",
    "command_disposition",
    "command_envelope",
    "consumer_disposition",
    "describe",
    "gate",
    "handler_call",
    "http_sign",
    "http_verify",
    "parse_dead_letter_reason",
    "redelivery_delay",
    "result_command",
    "result_disposition",
    "step",
    "validate_command",
    "validate_result",
    "verify_descriptors",
]
