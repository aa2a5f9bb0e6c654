"""Which commands are worth racing: those that the specification shows not to commute.

A store has a *window* in a command if it checks the state, lets a rival commit, and then writes.
A race can expose that only if no order of the two commands gives the same answers and state.
"""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, permutations

from duraspec._internal.history_tree import Node, Transition
from duraspec.core import Json

_LEAST_RACES = 60
_LEAST_CHANCES = 10
"""For each command. If a rival hits the window one time in three, 98% of runs then see it."""


@dataclass(frozen=True)
class Conflict:
    """Two commands from one state."""

    rivals: tuple[Transition, Transition]
    exposed: tuple[str, ...]
    """The names of those in which a window would show. A command against itself counts twice."""
    commutes: bool = False
    """Then a window shows only if its write undoes the rival's."""


def conflicts_among(
    leads: Iterable[Transition], may_ask: Callable[[frozenset[str]], bool]
) -> list[Conflict]:
    """Each lead against itself and the other commands of its state, once for each pair of edges."""
    found: dict[Hashable, Conflict] = {}
    moves: dict[Node, list[Transition]] = {}
    for lead in leads:
        if (node := lead.parent) not in moves:
            offered = map(node.after, node.offered(0))
            kinds = {it.edges: it for it in offered if it.moves and may_ask(it.requires)}
            moves[node] = list(kinds.values())
        for other in (lead, *moves[node]):
            kind = frozenset({lead.edges, other.edges})
            if (kind, False) in found:
                continue
            conflict = _conflict(lead, other)
            is_new = (kind, conflict.commutes) not in found
            if (
                is_new
                and (conflict.exposed or not conflict.commutes)
                and can_race(node, conflict.rivals)
            ):
                found[kind, conflict.commutes] = conflict
    return list(found.values())


def _conflict(one: Transition, other: Transition) -> Conflict:
    second, first = one.after_spelled(other.command_json), other.after_spelled(one.command_json)
    # The final states of the orders in which each command answers as it would alone.
    ends = [
        later.state
        for alone, later in ((one, first), (other, second))
        if (alone.step.accepted, alone.step.effects) == (later.step.accepted, later.step.effects)
    ]
    # A command that counts does not commute with itself: done once instead of twice, it shows.
    commute = len(ends) == 2 and ends[0] == ends[1] and not (one is other and second.moves)
    exposed = tuple(it.name for it in (one, other) if it.state not in ends)
    return Conflict((one, other), exposed, commute)


def schedule(conflicts: Sequence[Conflict], chance: random.Random) -> list[Conflict]:
    """Each pair that does not commute, once. Then whichever command has had the fewest chances.

    Pairs that commute serve only a command that no other pair exposes.
    """
    shuffled = chance.sample(conflicts, len(conflicts))
    strong = [each for each in shuffled if not each.commutes]
    races = list({frozenset(it.name for it in each.rivals): each for each in strong}.values())
    by_command = _by_command(shuffled) | _by_command(strong)
    chances = Counter(name for each in races for name in each.exposed)
    turns: dict[str, Iterator[Conflict]] = {name: cycle(it) for name, it in by_command.items()}
    while turns:
        neediest = min(turns, key=chances.__getitem__)
        if chances[neediest] >= _LEAST_CHANCES and len(races) >= _LEAST_RACES:
            break
        races.append(next(turns[neediest]))
        chances.update([neediest] if races[-1].commutes else races[-1].exposed)
    return chance.sample(races, len(races))


def _by_command(conflicts: Iterable[Conflict]) -> dict[str, list[Conflict]]:
    found = defaultdict(list)
    for each in conflicts:
        for name in each.exposed:
            found[name].append(each)
    return found


def can_race(node: Node, rivals: Sequence[Transition]) -> bool:
    """Every order must be one that the target can be asked, and be made of single commits."""
    allowed = frozenset[str]().union(*(each.requires for each in rivals))
    return all(
        is_one_commit(transition)
        and transition.requires <= allowed
        and (len(rivals) == 2 or not transition.latitude.by_order)
        for order in permutations(rivals)
        for transition in in_order(node, order)
    )


def in_order(node: Node, transitions: Sequence[Transition]) -> list[Transition]:
    return [node := node.after_spelled(transition.command_json) for transition in transitions]


def is_one_commit(transition: Transition) -> bool:
    """A command that commits record by record is one commit only for one item, or one edge."""
    machine = transition.world.machine
    is_piecewise = transition.name in machine.piecewise_commands
    if not is_piecewise and transition.name not in machine.skipping_commands:
        return True
    has_one_item = all(len(each) <= 1 for each in _lists(transition.command_json).values())
    if is_piecewise and not has_one_item:
        return False
    if not transition.moves:
        return True
    if len(transition.edges) > 1:  # The first is the store's own, and the others are its records'.
        return is_piecewise or len(transition.edges) == 2
    # Of the commands that draw no record's edges, only a batch has a result for each item.
    effects = transition.answer["effects"]
    return has_one_item and (len(effects) == 1 or any(map(_lists, effects[-1:])))


def as_one_commit(transition: Transition) -> Transition | None:
    """The command itself or, of a batch, one item that changes the state."""
    if is_one_commit(transition):
        return transition
    command = transition.command_json
    for part in (slice(1), slice(-1, None)):
        single = command | {name: items[part] for name, items in _lists(command).items()}
        if (shorter := transition.parent.after_spelled(single)).moves and is_one_commit(shorter):
            return shorter
    return None


def _lists(document: Json) -> dict[str, list[Json]]:
    return {name: each for name, each in document.items() if isinstance(each, list)}
