"""A machine with several parties: two-phase commit, as in Gray and Lamport's specification.

    duraspec verify examples.two_phase_commit:three

The whole system is one state, and each party's move is a command. A message that was sent stays in
the state, so it may arrive late, twice or never.
"""

from dataclasses import replace
from enum import StrEnum
from typing import Literal, get_args

from duraspec.core import Accepted, Invariant, Machine, Rejected, Status, frozen
from duraspec.verify import up_to_symmetry
from duraspec.worlds import World

OfTheCoordinator = Literal["commit", "abort"]
OfAManager = Literal["prepare", "give_up", "hear_prepared", "hear_commit", "hear_abort"]


@frozen
class System:
    """Managers are named in sets, so that their order means nothing."""

    working: frozenset[str]
    prepared: frozenset[str] = frozenset()
    committed: frozenset[str] = frozenset()
    aborted: frozenset[str] = frozenset()
    said_prepared: frozenset[str] = frozenset()
    heard_prepared: frozenset[str] = frozenset()
    decision: Literal["none", "commit", "abort"] = "none"
    """The coordinator's state, and also the message that it has sent."""


@frozen
class Move:
    type: Literal["begin", OfTheCoordinator, OfAManager]
    manager: str | None = None


class Reason(StrEnum):
    NOT_ENABLED = "not_enabled"


def becomes(system: System, manager: str, state: str) -> System:
    states = ("working", "prepared", "committed", "aborted")
    sets = {each: getattr(system, each) - {manager} for each in states}
    return replace(system, **{**sets, state: sets[state] | {manager}})


def is_consistent(system: System) -> bool:
    return not (system.committed and system.aborted)


class TwoPhaseCommit(World):
    def __init__(self, count: int) -> None:
        self.managers = frozenset(f"manager {number + 1}" for number in range(count))
        self.bounds = f"{count} resource managers"
        self.machine = Machine(
            name="two_phase_commit",
            state_type=System,
            command_type=Move,
            step=self.step,
            status=lambda system: system.decision,
            statuses=(Status("none"), Status("commit", final=True), Status("abort", final=True)),
            edges=(),  # the search finds them
            invariants=(
                Invariant("consistent", "No manager commits if another aborts.", is_consistent),
            ),
        )

    def step(self, system: System | None, move: Move) -> Accepted | Rejected:
        if system is None:
            after = System(self.managers) if move.type == "begin" else None
        else:
            after = self.moved(system, move)
        return Rejected(Reason.NOT_ENABLED) if after is None else Accepted(after)

    def moved(self, system: System, move: Move) -> System | None:
        manager, undecided = move.manager, system.decision == "none"
        match move.type:
            case "prepare" if manager in system.working:
                said = system.said_prepared | {manager}
                return replace(becomes(system, manager, "prepared"), said_prepared=said)
            case "give_up" if manager in system.working:
                return becomes(system, manager, "aborted")
            case "hear_prepared" if undecided and manager in system.said_prepared:
                return replace(system, heard_prepared=system.heard_prepared | {manager})
            case "commit" if undecided and system.heard_prepared == self.managers:
                return replace(system, decision="commit")
            case "abort" if undecided:
                return replace(system, decision="abort")
            case "hear_commit" if system.decision == "commit":
                return becomes(system, manager, "committed")
            case "hear_abort" if system.decision == "abort":
                return becomes(system, manager, "aborted")
        return None

    def start(self) -> None:
        return None

    def commands(self, system, ghost, pick):
        yield from map(Move, ("begin", *get_args(OfTheCoordinator)))
        for manager in sorted(self.managers):
            yield from (Move(each, manager) for each in get_args(OfAManager))


class Symmetric(TwoPhaseCommit):
    """It does not matter which manager is which, so one of each such group of states will do."""

    def reduce(self, system, ghost):
        return up_to_symmetry(system, self.managers)


three = TwoPhaseCommit(3)
three_symmetric = Symmetric(3)
six = TwoPhaseCommit(6)
