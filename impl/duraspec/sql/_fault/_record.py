"""A batch step as it is stored, and how a command changes it."""

from duraspec import fault
from duraspec.core import Accepted, Data, Flat, Json, Rejected, frozen, replace, sha256
from duraspec.sql._arguments import require_key
from duraspec.sql._errors import StoreError, accepted
from duraspec.wire import WireError, machine_codec

RUNNING = (fault.Status.STARTED, fault.Status.BACKING_OFF)


@frozen
class BatchStep:
    step: str
    budget: Flat[fault.Budget]
    checkpoint: Data | None = None
    """Where the last committed chunk left off."""
    checkpoint_in_doubt: Data | None = None
    """Becomes the checkpoint if the commit in doubt turns out to have landed."""
    version: int = 0


class AttemptEndedError(StoreError):
    """The attempt is over: it failed, stopped or is in doubt, or a later one took its place."""

    def __init__(self, record: BatchStep, attempt: int) -> None:
        super().__init__(record, attempt)
        self.record = record
        self.attempt = attempt

    def __str__(self) -> str:
        budget = self.record.budget
        if budget.attempt != self.attempt:
            ending = f"superseded by attempt {budget.attempt}"
        else:
            ending = f"{budget.status} ({budget.failure})" if budget.failure else budget.status
        return f"attempt {self.attempt} of {self.record.step!r} has ended: {ending}"


def advance(
    step: str, record: BatchStep | None, command: fault.Command, checkpoint: Data | None = None
) -> Accepted[BatchStep, fault.Effect]:
    """The checkpoint moves only with `commits`. Raises `RejectedError`."""
    change = accepted(fault.step(record.budget if record else None, command), step)
    if record is None:
        return Accepted(BatchStep(step, change.state), change.effects)
    offered = checkpoint or record.checkpoint_in_doubt or record.checkpoint
    after = replace(
        record,
        budget=change.state,
        checkpoint=offered if change.state.commits > record.budget.commits else record.checkpoint,
        checkpoint_in_doubt=offered if change.state.commit_in_doubt else None,
    )
    return Accepted(after, change.effects)


def is_sound(record: BatchStep) -> bool:
    budget, policy = record.budget, record.budget.policy
    if isinstance(fault.validate_policy(policy), Rejected):
        return False
    limits = policy.retry_limit, policy.retry_state_limit
    held = fault.check_retry_state(_retry_state(record), _checkpoint_digest(record), *limits)
    return held is True and all(each.holds(budget) for each in fault.MACHINE.invariants)


def require_unreserved(record: BatchStep, reservation: fault.Reservation) -> None:
    """Refuse a retry that was decided on an older record, if another writer has reserved it."""
    entry, limit = _entry(record, reservation), record.budget.policy.retry_state_limit
    result = fault.reserve_retry(_retry_state(record), entry, _checkpoint_digest(record), limit)
    accepted(result, record.step)


def _checkpoint_digest(record: BatchStep) -> str:
    return sha256(str(record.budget.commits))


def _entry(record: BatchStep, held: fault.Reservation) -> fault.RetryEntry:
    definition, checkpoint = sha256(record.budget.policy.revision), _checkpoint_digest(record)
    key = fault.retry_key(definition, record.step, held.phase, checkpoint, held.position)
    return fault.RetryEntry(key, held.phase, held.category, held.ordinal)


def _retry_state(record: BatchStep) -> fault.RetryState:
    entries = tuple(_entry(record, held) for held in record.budget.reservations)
    return fault.RetryState(_checkpoint_digest(record) if entries else None, entries)


def checked_name(step: str) -> str:
    return require_key(step, "a step's name")


def checked_command(command: fault.Command) -> fault.Command:
    """Whatever is stored must load again, so a command has to survive its own codec."""
    wire = machine_codec(fault.MACHINE)
    try:
        return wire.decode_command(wire.command.encode(command))  # type: ignore[no-any-return]
    except WireError as error:
        raise StoreError(str(error)) from None
    except (AttributeError, KeyError, TypeError, ValueError):
        raise StoreError(f"{command!r} is not a well-formed command of duraspec.fault") from None


def checked_checkpoint(checkpoint: Json) -> Data | None:
    try:
        return None if checkpoint is None else Data.of(checkpoint)
    except ValueError as error:
        raise StoreError(f"checkpoint: {error}") from None
