"""What really happened to a step's business effect, and what an honest handler may say about it.

A request whose reply was lost stays *open*: it may have landed, or may yet. Which it is gets
decided only when a handler finds out, and until then the properties assume the worse.
"""

from enum import StrEnum, auto

from duraspec.core import Data, frozen, replace
from duraspec.participant import Answer, AnswerType
from duraspec.saga import Phase


@frozen
class Ledger:
    made: int = 0
    undone: int = 0
    making: bool = False
    """A request to make the effect is open."""
    undoing: bool = False
    executed: bool = False
    """The execute handler has answered."""
    halted: bool = False
    """Some handler has asked for a person."""

    @property
    def may_remain(self) -> bool:
        return self.making or self.made > self.undone

    @property
    def is_in_place(self) -> bool:
        return (self.made, self.undone, self.making, self.undoing) == (1, 0, False, False)


class Conduct(StrEnum):
    """What a handler does when it is asked, or finds when it looks."""

    SUCCEEDS = auto()
    FAILS = auto()
    STOPS_IT = auto()
    CANNOT_TELL = auto()
    HALTS = auto()
    CRASHES = auto()
    """It calls the outside system, and its own transaction then rolls back."""


_ANSWERS = {
    Conduct.SUCCEEDS: AnswerType.SUCCEEDED,
    Conduct.FAILS: AnswerType.REJECTED,
    Conduct.STOPS_IT: AnswerType.CANCEL_CONFIRMED,
    Conduct.CANNOT_TELL: AnswerType.UNKNOWN,
    Conduct.HALTS: AnswerType.HALTED,
    Conduct.CRASHES: AnswerType.RETRYABLE,
}


def output_of(step: str) -> Data:
    return Data(f'"receipt of {step}"')  # a step's name needs no escape


def answer_of(step: str, phase: Phase, conduct: Conduct) -> Answer:
    output = output_of(step) if conduct is Conduct.SUCCEEDS else None
    if phase != Phase.CANCEL or conduct is Conduct.STOPS_IT:
        return Answer(_ANSWERS[conduct], "reason", output=output)
    if conduct is Conduct.CANNOT_TELL:
        return Answer(AnswerType.RESOLUTION_PENDING, "reason")
    return Answer(AnswerType.ALREADY_TERMINAL, "reason", _ANSWERS[conduct].value, output)


def honest_conducts(ledger: Ledger, phase: Phase, target: Phase) -> tuple[Conduct, ...]:
    """The plainest first. A handler that looks can find only what was requested."""
    doubts = (Conduct.CANNOT_TELL, Conduct.HALTS)
    if phase == Phase.EXECUTE:
        return Conduct.SUCCEEDS, Conduct.FAILS, *doubts, Conduct.CRASHES
    if phase == Phase.COMPENSATE:
        return Conduct.SUCCEEDS, *doubts, Conduct.CRASHES
    is_open = ledger.making if target == Phase.EXECUTE else ledger.undoing
    found = (Conduct.SUCCEEDS, Conduct.FAILS) if is_open else ()
    if phase == Phase.CANCEL:
        return Conduct.STOPS_IT, *found, Conduct.CANNOT_TELL
    return *(found or (Conduct.FAILS,)), *doubts


def after(ledger: Ledger, phase: Phase, target: Phase, conduct: Conduct) -> Ledger:
    if phase == Phase.EXECUTE and conduct is not Conduct.CRASHES:
        ledger = replace(ledger, executed=True)
    if conduct is Conduct.HALTS:
        return replace(ledger, halted=True)
    is_open = conduct in (Conduct.CANNOT_TELL, Conduct.CRASHES)
    if is_open and phase != target:
        return ledger
    landed = conduct is Conduct.SUCCEEDS
    if target == Phase.EXECUTE:
        return replace(ledger, made=ledger.made + landed, making=is_open)
    return replace(ledger, undone=ledger.undone + landed, undoing=is_open)
