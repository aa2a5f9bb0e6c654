"""Calls of the functions that a broker's consumer asks, and their laws."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

from duraspec import participant
from duraspec.participant import Action, Traffic
from duraspec.worlds._data import Pick
from duraspec.worlds._properties import Law
from duraspec.worlds._world import FunctionCall

Functions = Mapping[str, Callable[..., Any]]

_OUTAGES = ("store_unavailable", "receiver_unavailable", "authority_unavailable")
_DOUBTS = ("commit_uncertain", "commit_rejected", "rollback_failed")
_WAITS = ("version_unknown", "gate_busy", "paused")
_BLAMELESS = (*_OUTAGES, *_DOUBTS, *_WAITS)
_UNANSWERED = ("deadline_elapsed", "interrupted")
_ORDINARY = ("handler_retryable", "handler_failed", "gate_corrupt", "not_found")
_PERMANENT = ("payload_undecodable", "contract_invalid", "route_unauthorized")


def calls(pick: Pick) -> Iterator[FunctionCall]:
    most = pick((16, 1, 3))
    for traffic in Traffic:
        errors = (pick(_BLAMELESS), pick(_UNANSWERED), pick(_ORDINARY), pick(_PERMANENT))
        for error in errors:
            yield FunctionCall(
                participant.consumer_disposition,
                traffic=traffic,
                error=error,
                retry_attempt=pick((1, most, most + 1, most + 1)),
                max_retries=most,
            )
    for action in (Action.RETRY, Action.DEFER):
        yield FunctionCall(
            participant.redelivery_delay,
            action=action,
            count=pick((1, 2, 6, 7, 121, 2**32 - 1)),
            asked_ms=pick((0, 0, 700, 30_001)),
            longest_ms=pick((30_000, 30_000, 300)),
        )


def _blameless_for(traffic: Traffic) -> tuple[str, ...]:
    return _BLAMELESS + (_UNANSWERED if traffic is Traffic.SAGA_RESULT else ())


def _deferrals_spend_nothing(functions: Functions, pick: Pick) -> bool:
    """A consumer's whole dealings with one message, in which every kind of outage follows a try."""
    traffic, most = pick(list(Traffic)), pick((16, 1, 3))
    dispose = functions["consumer_disposition"]
    ordinary = [it for it in _ORDINARY + _UNANSWERED if it not in _blameless_for(traffic)]
    for attempt in range(1, most + 2):
        for error in _blameless_for(traffic):
            if dispose(traffic, error, attempt, most).disposition != Action.DEFER:
                return False
        action = dispose(traffic, pick(ordinary), attempt, most).disposition
        if action != (Action.RETRY if attempt <= most else Action.DEAD_LETTER):
            return False
    return True


def _redelivery_is_paced(functions: Functions, pick: Pick) -> bool:
    action, asked, longest = pick((Action.RETRY, Action.DEFER)), pick((0, 700)), pick((30_000, 900))
    counts = (*range(1, 20), 1_025, 2**32 - 1)
    delays = [functions["redelivery_delay"](action, count, asked, longest) for count in counts]
    is_growing = all(earlier <= later for earlier, later in pairwise(delays))
    return is_growing and max(asked, 1) <= delays[0] and delays[-1] == longest


def laws_of(functions: Functions) -> tuple[Law, ...]:
    return (
        Law(
            "deferrals_spend_nothing",
            "A consumer dead-letters a message at its first ordinary failure past the budget, and "
            "no number of outages or waits brings that nearer.",
            partial(_deferrals_spend_nothing, functions),
        ),
        Law(
            "redelivery_is_paced",
            "A message that is given back waits, never less than before, and at most the limit.",
            partial(_redelivery_is_paced, functions),
        ),
    )
