"""Writing to the journal. A final value is a fact, and evidence against a fact is a conflict."""

from typing import TypeVar

from duraspec.core import Data, frozen, replace
from duraspec.saga._draft import Draft
from duraspec.saga._state import (
    CancelStatus,
    CompensationStatus,
    Direction,
    ForwardStatus,
    JournalRow,
    Outcome,
    Phase,
    ResolutionStatus,
)

Value = TypeVar("Value", bound=str)

_FINAL = {
    "succeeded": Outcome.SUCCEEDED,
    "rejected": Outcome.REJECTED,
    "halted": Outcome.HALTED,
    "cancelled": Outcome.CANCEL_CONFIRMED,
    "confirmed": Outcome.CANCEL_CONFIRMED,
    "already_terminal": Outcome.ALREADY_TERMINAL,
}
"""The final values of all four columns, each with the result that it stands for."""


@frozen
class Facts:
    """What a result says about its step. `None` says nothing about a column."""

    forward: ForwardStatus | None = None
    cancel: CancelStatus | None = None
    compensation: CompensationStatus | None = None
    resolution: ResolutionStatus | None = None


def overwrite(
    draft: Draft,
    step: str,
    *,
    forward: ForwardStatus | None = None,
    cancel: CancelStatus | None = None,
    compensation: CompensationStatus | None = None,
    resolution: ResolutionStatus | None = None,
    order: int | None = None,
    error_code: str | None = None,
) -> None:
    """Set the columns that are given, whatever they hold."""
    old = draft.row(step)
    new = JournalRow(
        name=step,
        forward=forward or old.forward,
        cancel=cancel or old.cancel,
        compensation=compensation or old.compensation,
        resolution=resolution or old.resolution,
        compensation_order=order or old.compensation_order,
        last_error_code=error_code or old.last_error_code,
        output=old.output,
    )
    draft.steps = tuple([new if row is old else row for row in draft.steps])


def contradicts(row: JournalRow, facts: Facts) -> bool:
    """Whether some column would go from one final value to another."""
    pairs = (
        (row.forward, facts.forward),
        (row.cancel, facts.cancel),
        (row.compensation, facts.compensation),
        (row.resolution, facts.resolution),
    )
    return any(held != told and held in _FINAL and told in _FINAL for held, told in pairs)


def merge(draft: Draft, step: str, facts: Facts, error_code: str | None) -> None:
    """Write facts that contradict nothing: open values give way, and final ones stay."""
    row = draft.row(step)
    overwrite(
        draft,
        step,
        forward=_unless_final(row.forward, facts.forward),
        cancel=_unless_final(row.cancel, facts.cancel),
        compensation=_unless_final(row.compensation, facts.compensation),
        resolution=_unless_final(row.resolution, facts.resolution),
        error_code=error_code,
    )


def _unless_final(held: Value, told: Value | None) -> Value | None:
    return None if held in _FINAL else told


def standing_fact(row: JournalRow, phase: Phase, direction: Direction) -> Outcome:
    """What a conflict names as `existing`: the first final value that bears on the phase."""
    columns = {
        Phase.EXECUTE: (row.forward, row.cancel),
        Phase.CANCEL: (row.cancel, row.forward),
        Phase.COMPENSATE: (row.compensation, row.resolution),
        Phase.RESOLVE: (row.resolution, column_of(row, direction)),
    }
    return next(_FINAL[value] for value in columns[phase] if value in _FINAL)


def column_of(row: JournalRow, direction: Direction) -> ForwardStatus | CompensationStatus:
    """The column that a query in this direction asks about."""
    return row.forward if direction == Direction.FORWARD else row.compensation


def keep_output(draft: Draft, step: str, output: Data | None) -> None:
    """A step that has succeeded keeps the first output that it is given."""
    old = draft.row(step)
    if output and old.output is None and old.forward == ForwardStatus.SUCCEEDED:
        new = replace(old, output=output)
        draft.steps = tuple([new if row is old else row for row in draft.steps])
