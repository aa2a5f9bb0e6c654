"""A step's output commits with its gate, and comes with every result that tells of its success."""

import re

import pytest

from duraspec import participant, saga
from duraspec.core import Data, Rejected
from duraspec.participant import Answer, AnswerType, Deliver, Reason
from duraspec.wire import codec
from tests.participant.shop import PRODUCER, SHOP, command

RECEIPT, OTHER = Data.of({"id": "ch_1"}), Data.of({"id": "ch_2"})
LARGEST = Data.of("é" * (saga.MAX_DATA_BYTES // 2 - 1))
TOO_LARGE = Data.of(LARGEST.value + "x")
SERVICE = participant.Service(
    "stock",
    (participant.Trust(PRODUCER, SHOP.name, SHOP.version, None),),
    tuple(participant.describe(SHOP, step) for step in SHOP.steps),
)


def says(kind, output=None, terminal_status=None):
    return Answer(AnswerType(kind), "code", terminal_status, output)


def last_result(*history):
    service = SERVICE
    for attempt, (phase, answer) in enumerate(history, 1):
        envelope = command(phase, "book", attempt=attempt)
        change = participant.step(service, Deliver(PRODUCER, envelope, answer))
        service = change.state
    return change.effects[-2].envelope


DONE, DOUBTED = ("execute", says("succeeded", RECEIPT)), ("execute", says("unknown", RECEIPT))


@pytest.mark.parametrize(
    ("history", "status", "output"),
    [
        ([DONE], "succeeded", RECEIPT),
        ([DONE, ("execute", says("succeeded", OTHER))], "succeeded", RECEIPT),
        ([DONE, ("cancel", None)], "already_terminal", RECEIPT),
        ([DONE, ("resolve", None)], "succeeded", RECEIPT),
        ([DONE, ("compensate", says("succeeded", OTHER)), ("execute", None)], "succeeded", RECEIPT),
        ([DOUBTED], "unknown", None),
        ([DOUBTED, ("resolve", says("succeeded"))], "succeeded", RECEIPT),
        ([DOUBTED, ("resolve", says("succeeded", OTHER)), ("resolve", None)], "succeeded", OTHER),
        ([DOUBTED, ("resolve", says("rejected", OTHER))], "rejected", None),
        ([DOUBTED, ("cancel", says("cancel_confirmed"))], "cancel_confirmed", None),
        ([("cancel", says("already_terminal", OTHER, "succeeded"))], "already_terminal", OTHER),
        ([("execute", says("succeeded", Data.of(None)))], "succeeded", None),
        ([("execute", says("succeeded", Data.of(0)))], "succeeded", Data.of(0)),
        ([("execute", says("succeeded", LARGEST))], "succeeded", LARGEST),
    ],
)
def test_the_output_that_a_result_brings(history, status, output):
    result = last_result(*history)
    assert (result.status, result.output) == (status, output)
    assert participant.result_command(result, producer="stock", now=0).output == output


@pytest.mark.parametrize(
    ("fields", "output", "reason"),
    [
        ({}, TOO_LARGE, Reason.ANSWER_INVALID),
        ({"input": TOO_LARGE}, None, Reason.CONTRACT_INVALID),
        ({"outputs": (saga.StepOutput("book", TOO_LARGE),)}, None, Reason.CONTRACT_INVALID),
        ({"outputs": (saga.StepOutput("no name", RECEIPT),)}, None, Reason.CONTRACT_INVALID),
    ],
)
def test_data_past_its_limits_is_refused(fields, output, reason):
    delivery = Deliver(PRODUCER, command(**fields), says("succeeded", output))
    assert participant.step(SERVICE, delivery) == Rejected(reason)


def test_an_implementation_without_data_never_meets_it():
    plain = Deliver(PRODUCER, command(), says("succeeded"))
    change = participant.step(SERVICE, plain)
    documents = [codec(type(each)).encode(each) for each in (plain, change.state, *change.effects)]
    assert not re.search("input|output", str(documents))
    assert participant.MACHINE.features(plain) == set()
    assert participant.MACHINE.features(Deliver(PRODUCER, command(input=RECEIPT))) == {"data"}
