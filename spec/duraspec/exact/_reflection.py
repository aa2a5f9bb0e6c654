"""When a record already accounts for a transition, so that it need not be written.

Replicas race, and the loser of a race asks this about what it meant to write.
"""

from duraspec.core import Malformed
from duraspec.exact._commands import (
    ClockObserved,
    Prepared,
    SubmissionObserved,
    SubmissionStarted,
    Terminal,
    Transition,
)
from duraspec.exact._data import Disposition, Outcome
from duraspec.exact._preparations import Preparation
from duraspec.exact._record import Phase, Record
from duraspec.exact._results import Ending


def is_reflected(record: Record, command: Transition) -> bool:
    """Whether the record already accounts for this transition."""
    if record.terminal is not None:
        return True
    match command:
        case ClockObserved(now):
            time = record.last_observed_unix_millis
            return time is not None and not isinstance(now, Malformed) and time >= now
        case Prepared(preparation):
            return preparation_is_reflected(record.preparation, preparation)
        case SubmissionStarted():
            return _start_is_reflected(record)
        case SubmissionObserved(disposition) if record.phase is Phase.PREPARED:
            return is_news_of_another_submission(disposition)
        case SubmissionObserved(disposition):
            return observation_is_reflected(record.submission_disposition, disposition)
        case Terminal(ending):
            return expiry_is_overtaken(record, ending)


def preparation_is_reflected(stored: Preparation | None, _own: Preparation | Malformed) -> bool:
    """Replicas may be given different identities. All of them use the one stored first."""
    return stored is not None


def _start_is_reflected(record: Record) -> bool:
    if record.phase is Phase.SUBMISSION_OBSERVED:
        return record.submission_disposition is not Disposition.NOT_SUBMITTED
    return record.phase is Phase.SUBMISSION_STARTED


def is_news_of_another_submission(disposition: Disposition) -> bool:
    """Before any start, such news means a stale record or a retired identity, and is no error."""
    return disposition is not Disposition.NOT_SUBMITTED


def observation_is_reflected(stored: Disposition | None, observed: Disposition) -> bool:
    """Only firmer knowledge stands in for an observation.

    `not_submitted` and `indeterminate` must overwrite each other: the first lets a lost request
    be sent again, and the second keeps an admitted one from being denied.
    """
    if stored is None:
        return False
    if stored is Disposition.SUBMITTED:
        return not observed.is_final
    return stored is observed or stored.is_final


def expiry_is_overtaken(record: Record, ending: Ending | Malformed) -> bool:
    """Once a preparation is stored, a replica with a slower clock may still send it."""
    if isinstance(ending, Malformed) or isinstance(ending.result, Malformed):
        return False
    expired = ending.result.outcome is Outcome.EFFECT_DEADLINE_EXPIRED
    return expired and record.preparation is not None
