"""What is to happen to each message of a round."""

from collections.abc import Iterator
from dataclasses import replace
from enum import StrEnum
from itertools import product
from random import Random

from duraspec.core import frozen


class Treatment(StrEnum):
    """What the receiver does with one request."""

    ACCEPT = "accept"
    FAIL = "fail"
    """It answers 503."""
    HANG = "hang"
    DROP = "drop"
    """It closes the connection without a reply."""
    RESTART = "restart"
    """It keeps the request waiting while the dispatcher is killed and started again."""


@frozen
class Plan:
    """For one message."""

    mishaps: tuple[Treatment, ...] = ()
    """Those of its first attempts."""
    doomed: bool = False
    """Its later attempts fail, instead of being accepted."""
    key: str | None = None
    restart: bool = False
    """The dispatcher is restarted as soon as the message is enqueued."""

    def treatment(self, earlier_attempts: int) -> Treatment:
        if earlier_attempts < len(self.mishaps):
            return self.mishaps[earlier_attempts]
        return Treatment.FAIL if self.doomed else Treatment.ACCEPT


_FAIL, _HANG, _DROP, _RESTART = Treatment.FAIL, Treatment.HANG, Treatment.DROP, Treatment.RESTART
_MISHAPS = (_FAIL, _DROP, _HANG)
_MOST_MISHAPS = 3


def systematic(max_attempts: int | None, *, ordered: bool) -> Iterator[list[Plan]]:
    """A round has at most one restart, since that may cost every message an attempt."""
    if max_attempts != 1:
        lines = product(_MISHAPS, (True, False)) if ordered else ()
        yield [
            *(Plan((mishap,)) for mishap in _MISHAPS),
            *(Plan((mishap,) if first else (), key=f"{mishap}s") for mishap, first in lines),
        ]
        key = "restarts" if ordered else None
        yield [Plan((_RESTART,), key=key), Plan(key=key)]
        yield [Plan((_FAIL,)), Plan(restart=True)]
    if max_attempts:
        late_restart = (*[_FAIL] * (max_attempts - 1), _RESTART)
        yield [Plan(), Plan(doomed=True), Plan((_DROP,) * (max_attempts + 2), doomed=True)]
        yield [Plan(late_restart, doomed=True)]


def random_round(random: Random, max_attempts: int | None, *, ordered: bool) -> list[Plan]:
    most = min(_MOST_MISHAPS, max(0, (max_attempts or _MOST_MISHAPS + 2) - 2))
    plans = [
        Plan(
            tuple(random.choices(_MISHAPS, (4, 3, 1), k=random.randint(0, most))),
            key=random.choice((None, "a", "b")) if ordered else None,
        )
        for _ in range(random.randint(3, 6))
    ]
    victim = random.randrange(len(plans))
    if mishaps := plans[victim].mishaps:
        plans[victim] = replace(plans[victim], mishaps=(*mishaps[:-1], _RESTART))
    return plans


def plainer(plan: Plan) -> Iterator[Plan]:
    mishaps = plan.mishaps
    candidates = (
        replace(plan, mishaps=()),
        *(replace(plan, mishaps=mishaps[:at] + mishaps[at + 1 :]) for at in range(len(mishaps))),
        replace(plan, restart=False),
        replace(plan, key=None),
    )
    return (each for each in candidates if each != plan)
