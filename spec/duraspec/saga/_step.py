"""The saga's transition function.

A saga runs its steps one at a time, and undoes the finished ones in reverse when one fails.
It never guesses. A timeout leads to a cancel, which the step's owner must answer; an unknown
outcome leads to a bounded round of queries; whatever is still unproven goes to an operator.

Each command has its file: `_start`, `_result` (with `_awaited` and `_late`), `_timers` and
`_operators`. They share `_moves`, and all work on a `Draft`.
"""

from duraspec.core import Accepted, Rejected, replace
from duraspec.saga._commands import DEFAULT_POLICY, Command, PurgeInbox, Result, Start, TimerFired
from duraspec.saga._draft import RefusedError
from duraspec.saga._effects import Effect
from duraspec.saga._operators import take_operation
from duraspec.saga._reasons import Reason
from duraspec.saga._result import take_result
from duraspec.saga._start import take_start
from duraspec.saga._state import Saga
from duraspec.saga._timers import take_timer


def step(saga: Saga | None, command: Command) -> Accepted[Saga, Effect] | Rejected[Reason]:
    """Apply one command. A replay returns the very same saga, and no effects."""
    policy = command.policy or DEFAULT_POLICY
    if not policy.is_valid:
        return Rejected(Reason.INVALID_POLICY)
    try:
        match command:
            case Result():
                return take_result(saga, command, policy)
            case TimerFired():
                return take_timer(saga, command, policy)
            case Start():
                return take_start(saga, command, policy)
            case PurgeInbox():
                return Accepted(replace(saga, inbox=())) if saga else Rejected(Reason.NOT_FOUND)
            case _:
                return take_operation(saga, command, policy)
    except RefusedError as refusal:
        return Rejected(refusal.reason)
