"""What the kinds share in reading an authority's answers."""

from enum import StrEnum

from duraspec.core import frozen
from duraspec.exact._data import Disposition, Outcome
from duraspec.exact._results import Result


@frozen
class Reading:
    """What an answer means: a disposition to store, and perhaps a result to conclude with."""

    disposition: Disposition | None
    """`None`: finish with the result at once."""
    result: Result | None = None


class MutationOutcome(StrEnum):
    """How far the authority got with a submitted document or index."""

    TERMINAL = "terminal"
    PENDING = "pending"
    INDETERMINATE = "indeterminate"
    RESOLUTION_REQUIRED = "resolution_required"


AFTER_SUBMIT = {
    MutationOutcome.TERMINAL: Disposition.RESOLVED,
    MutationOutcome.PENDING: Disposition.SUBMITTED,
    MutationOutcome.INDETERMINATE: Disposition.INDETERMINATE,
    MutationOutcome.RESOLUTION_REQUIRED: Disposition.INDETERMINATE,
}

AFTER_RESOLVE = {
    "applied": (Disposition.RESOLVED, Outcome.RESOLVED),
    "failed": (Disposition.RESOLVED, Outcome.CONFLICT),
    "expired_unknown": (Disposition.KNOWN_RETIRED, Outcome.KNOWN_RETIRED),
    "prepared": (Disposition.NOT_SUBMITTED, Outcome.NOT_SUBMITTED),
    "pending": (Disposition.INDETERMINATE, Outcome.INDETERMINATE),
}
