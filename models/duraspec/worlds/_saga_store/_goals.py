"""Situations that a thorough run of a store reaches."""

from collections.abc import Callable

from duraspec.saga import Action, store
from duraspec.saga.store import BatchReport, Started, Store
from duraspec.worlds._saga_store._properties import StoreProperty, StoreStep, on_acceptance


def _goal(
    name: str, statement: str, met: Callable[[Store, StoreStep, Store], bool]
) -> StoreProperty:
    return on_acceptance(name, statement, met, otherwise=False)


def _reports(step: StoreStep) -> list[BatchReport]:
    return [reply for reply in step.effects if isinstance(reply, BatchReport)]


def _starts_under_a_cap(before: Store, step: StoreStep, _after: Store) -> bool:
    created = any(isinstance(reply, Started) and reply.created for reply in step.effects)
    has_cap = any(tenant.max_unfinished == 1 for tenant in before.tenants)
    return created and has_cap and len(before.tenants) == 1 and bool(before.sagas)


GOALS: tuple[StoreProperty, ...] = (
    _goal(
        "start_is_repeated",
        "A start is answered with the id of a saga that was there.",
        lambda _, step, __: any(isinstance(r, Started) and not r.created for r in step.effects),
    ),
    _goal("quota_is_given_back", "A saga's end makes room under a cap.", _starts_under_a_cap),
    _goal(
        "task_fires_twice",
        "A scheduled batch meets its own sagas.",
        lambda _, step, __: any(report.duplicates for report in _reports(step)),
    ),
    _goal(
        "batch_ends_at_a_failure",
        "A scheduled batch starts one saga and is refused the next.",
        lambda _, step, __: any(report.started and report.failure for report in _reports(step)),
    ),
    _goal(
        "resume_applies_a_kept_result",
        "A result that came during a pause moves the saga when it is resumed.",
        lambda before, step, after: (
            isinstance(step.command, store.Operate)
            and step.command.action == Action.RESUME
            and len(after.outbox) > len(before.outbox)
        ),
    ),
)
