"""The saga's input and its steps' outputs."""

from dataclasses import replace

import pytest

from duraspec import saga
from duraspec.core import Data, Rejected
from duraspec.saga import ForwardStatus, Outcome, Phase, Reason, TimerKind
from duraspec.wire import machine_codec

ORDER = saga.workflow(
    "order", saga.Step("charge", cancel_mode="externally_cancellable"), saga.Step("ship")
)
PLAIN = saga.Start(0, "saga", "shop", "order-1", ORDER, saga.TriggerKind.EVENT, "placed")
INPUT, OUTPUT = Data.of({"cents": 995}), Data.of("ch_1")
START = replace(PLAIN, input=INPUT)
TIMEOUT = saga.TimerFired(30_000, TimerKind.STEP_TIMEOUT, "charge", 1)


def charge(phase, status, output=None, terminal_status=None):
    return saga.Result(1, "charge", "charge", phase, 1, status, terminal_status, output=output)


def run(*commands):
    """The saga, and the last command that it sent."""
    state, sent = None, []
    for command in commands:
        result = saga.step(state, command)
        state = result.state
        sent += [each for each in result.effects if isinstance(each, saga.SendCommand)]
    return state, sent[-1]


def already_succeeded(output):
    return charge(Phase.CANCEL, Outcome.ALREADY_TERMINAL, output, ForwardStatus.SUCCEEDED)


DOUBT = charge(Phase.EXECUTE, Outcome.UNKNOWN, Data.of("a guess"))
SUCCESS = charge(Phase.EXECUTE, Outcome.SUCCEEDED, OUTPUT)


@pytest.mark.parametrize(
    "history",
    [
        [SUCCESS],
        [TIMEOUT, already_succeeded(OUTPUT)],
        [DOUBT, charge(Phase.RESOLVE, Outcome.SUCCEEDED, OUTPUT)],
        [TIMEOUT, SUCCESS, already_succeeded(Data.of("a second opinion"))],
        [TIMEOUT, already_succeeded(None), SUCCESS],
    ],
    ids=["execute", "already_terminal", "resolve", "the first stays", "a late one fills the gap"],
)
def test_an_undo_gets_the_input_and_its_steps_output(history):
    _, undo = run(
        START, *history, saga.Result(2, "ship", "ship", Phase.EXECUTE, 1, Outcome.REJECTED)
    )
    assert (undo.step, undo.phase) == ("charge", Phase.COMPENSATE)
    assert (undo.input, undo.outputs) == (INPUT, (saga.StepOutput("charge", OUTPUT),))


def test_data_changes_no_digest_or_id_and_is_absent_without_it():
    (with_data, sent), (without, plain) = run(START), run(PLAIN)
    assert (replace(with_data, input=None), replace(sent, input=None)) == (without, plain)
    assert run(replace(PLAIN, input=Data.of(None)))[0] == without
    assert "input" not in machine_codec(saga.MACHINE).state.encode(without)


def test_a_repeated_start_must_bring_the_same_input():
    state, _ = run(START)
    assert saga.step(state, START).state is state
    for other in (None, Data.of({"cents": 996})):
        assert saga.step(state, replace(START, input=other)) == Rejected(Reason.REQUEST_CONFLICT)


def test_the_limit_counts_bytes():
    largest = "\N{LATIN SMALL LETTER E WITH ACUTE}" * 32_767
    fits, too_large = Data.of(largest), Data.of(largest + "x")
    assert run(replace(START, input=fits), replace(SUCCESS, output=fits))[1].step == "ship"
    assert saga.step(None, replace(START, input=too_large)) == Rejected(Reason.INPUT_TOO_LARGE)
    refusal = saga.step(run(START)[0], replace(SUCCESS, output=too_large))
    assert refusal == Rejected(Reason.CONTRACT_INVALID)


@pytest.mark.parametrize("earlier", [[], [TIMEOUT, already_succeeded(None)]])
def test_only_a_success_brings_an_output(earlier):
    state, _ = run(START, *earlier, DOUBT)
    assert state.steps[0].output is None
