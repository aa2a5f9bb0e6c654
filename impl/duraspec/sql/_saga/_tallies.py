"""What a store of sagas tells the metrics of its process."""

from enum import Enum
from typing import NamedTuple

from duraspec._internal.tallies import listeners, tally
from duraspec.saga import Saga
from duraspec.saga.store import Reason
from duraspec.sql._saga._rows import times_in
from duraspec.sql._statements import Row

_LIMITS = (Reason.TENANT_QUOTA_EXCEEDED, Reason.TENANT_ACTION_RATE_EXCEEDED)


class Stage(NamedTuple):
    """The time from one transition of a saga to the next."""

    saga: Saga
    milliseconds: int


def stages_ended(read: Row, before: Saga, after: Saga, now: int) -> list[Stage]:
    if not listeners or after.version == before.version:
        return []
    began = times_in(read).transitions[-1]
    return [] if began is None else [Stage(before, max(now - began, 0))]


def count_stages(store: str, stages: list[Stage]) -> None:
    for saga, milliseconds in stages:
        labels = store, saga.definition.name, saga.current_step or "", saga.status.value
        tally("saga_stage_seconds", *labels, amount=milliseconds / 1000)


def count_refusal(store: str, reason: Enum) -> None:
    if reason in _LIMITS:
        tally("saga_refusals", store, reason.value)
