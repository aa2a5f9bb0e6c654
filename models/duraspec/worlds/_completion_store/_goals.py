"""Situations in a store that a thorough run reaches."""

from collections.abc import Callable

from duraspec.completion import Reason, State, store
from duraspec.completion.store import Store, Tracked
from duraspec.core import Rejected, replace
from duraspec.worlds._completion_store._properties import StoreProperty, StoreStep, rows_of, touched
from duraspec.worlds._properties import Property


def _several(kind: type) -> Callable[[StoreStep], bool]:
    return lambda step: isinstance(step.command, kind) and len(touched(step.before, step.after)) > 1


def _is_partly_stale(step: StoreStep) -> bool:
    command = step.command
    return isinstance(command, store.SettleBatch) and 0 < len(step.effects) < len(command.results)


def _is_full(step: StoreStep) -> bool:
    return step.result == Rejected(Reason.TOO_MANY_SUBSCRIPTIONS)


def _is_replay_when_full(step: StoreStep) -> bool:
    held = step.before
    if held is None or not step.accepted or not isinstance(step.command, store.Subscribe):
        return False
    request = step.command.command
    return len(rows_of(held, Tracked(request.scope, request.target))) == 16


def _shares_its_key(*, across_scopes: bool) -> Callable[[StoreStep], bool]:
    """A new subscription is like an earlier one in all but its scope, or in all but its target."""

    def holds(step: StoreStep) -> bool:
        if not isinstance(step.command, store.Subscribe) or step.before in (None, step.after):
            return False
        new = step.command.command
        return any(
            replace(new, scope=old.scope) == old
            if across_scopes
            else replace(new, target=old.target) == old
            for old in (each.command for each in (step.before or Store()).subscriptions)
        )

    return holds


def _overtakes(step: StoreStep) -> bool:
    if not isinstance(step.command, store.LeaseBatch) or step.before is None:
        return False
    return len(step.command.lease_tokens) == 1 and any(
        other.state is State.RETRYING
        and other.subscription_id < taken.subscription_id
        and other.command.scope == taken.command.scope
        and other.command.destination == taken.command.destination
        for taken in touched(step.before, step.after)
        for other in step.before.subscriptions
    )


GOALS: tuple[StoreProperty, ...] = (
    Property("end_activates_several", "One end activates several.", _several(store.End)),
    Property("lease_takes_several", "One batch leases several.", _several(store.LeaseBatch)),
    Property("batch_partly_stale", "A batch skips one result and keeps another.", _is_partly_stale),
    Property("target_full", "A seventeenth subscription is refused.", _is_full),
    Property("replay_when_full", "A full target answers a repeated request.", _is_replay_when_full),
    Property(
        "key_shared_by_targets",
        "Two targets have the same key.",
        _shares_its_key(across_scopes=False),
    ),
    Property(
        "key_shared_by_scopes",
        "Two scopes have the same target, alias and key.",
        _shares_its_key(across_scopes=True),
    ),
    Property("backoff_overtaken", "A batch of one passes a subscription that failed.", _overtakes),
)
