"""A machine's world as a Hypothesis state machine, alone or beside an implementation.

Commands drawn blindly are nearly all refused. So a command's rule is enabled where the world offers
that command and the machine accepts it. The rule `with_any_command` also draws refused ones.

Hypothesis switches off some rules in each example, and abandons it if none is left. That rule is
therefore always enabled, and it is the one that starts over when a history has ended.

Some edges need half a dozen particular commands in a row, which chance does not find. So the rule
`head_for` draws an edge or a goal, and the next steps take a way there that a search of the world
has found. The steps after those are drawn again, as are all in an example without that rule.
"""

import dataclasses
import keyword
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from enum import EnumType
from functools import lru_cache
from itertools import cycle, takewhile
from types import UnionType
from typing import (
    Annotated,
    Any,
    ClassVar,
    NamedTuple,
    TypeVar,
    Union,
    cast,
    get_args,
    get_origin,
    get_type_hints,
)

from hypothesis import currently_in_test_context, event, reject
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from duraspec._internal.history_tree import AnyWorld, Item, Node, Query, Transition, reordered
from duraspec._internal.levels import TRANSITION
from duraspec._internal.tour import Ways
from duraspec.conformance import Target
from duraspec.core import (
    MAX_SAFE_INTEGER,
    Data,
    DuraspecError,
    Json,
    Machine,
    Malformed,
    command_name,
)
from duraspec.testing._lockstep import Implementation
from duraspec.wire import MACHINE_NAMES, machine_codec, machine_named
from duraspec.worlds import DerivedWorld, Pick, Step, World, load_machine, load_world

Option = TypeVar("Option")

_START_OVER = "start over"
_OFFERS_FOR_REFUSALS = 60
_PLAIN = Pick()
_NUMBERS = st.integers(0, 1_023)
_CHOICES = st.binary(min_size=64, max_size=64)
_TEXT = st.text(st.characters(codec="utf-8"), max_size=8)
_CALLER_DATA = st.recursive(
    st.booleans() | st.integers(-MAX_SAFE_INTEGER, MAX_SAFE_INTEGER) | _TEXT,
    lambda inner: st.lists(st.none() | inner) | st.dictionaries(_TEXT, st.none() | inner),
    max_leaves=4,
).map(Data.of)


class _DrawnPick(Pick):
    """Each of a world's picks takes one drawn byte, which shrinks to the plainest option.

    A world picks for all its commands at once. A draw for each would overrun Hypothesis's buffer.
    """

    def __init__(self, choices: bytes, data: Data | None) -> None:
        super().__init__()
        self._choices, self._data = cycle(choices), data

    def __call__(self, options: Sequence[Option]) -> Option:
        chosen = options[next(self._choices) % len(options)]
        return cast("Option", self._data) if self._data and isinstance(chosen, Data) else chosen


class _Style(NamedTuple):
    """How one step is chosen. It is a single draw, since Hypothesis deletes only short steps."""

    guided: bool = False
    """Keep to the commands that go on, and to the kinds that this example has taken least."""
    picks: bool = False
    data: bool = False
    may_start_over: bool = False

    def pick(self, draw: st.DrawFn) -> Pick:
        if not self.picks:
            return _PLAIN
        return _DrawnPick(draw(_CHOICES), draw(_CALLER_DATA) if self.data else None)


_STYLES = st.sampled_from(
    [
        _Style(),
        _Style(guided=True, may_start_over=True),
        _Style(picks=True),
        _Style(guided=True, picks=True),
        _Style(guided=True, picks=True, may_start_over=True),
        _Style(picks=True, data=True),
    ]
)


class _Offer(NamedTuple):
    """A command that the world offers, and what would come of it."""

    command: Any
    kind: Hashable
    accepted: bool = True
    moves: bool = True
    ends: bool = False


def _kind(transition: Transition) -> Hashable:
    """Equal for commands of one name that take the same edges, or meet the same refusal."""
    return transition.name, transition.edges or transition.step.result, transition.moves


def _count(transition: Transition) -> None:
    """For Hypothesis's statistics. A printed failure is run again outside any test."""
    for kind, name in transition.covers if currently_in_test_context() else ():
        event(f"{kind.removesuffix('s')} {name}")


@lru_cache(maxsize=32)
def _ways_in(world: AnyWorld, added: bool) -> Ways:
    return Ways(world, added=added)


class Model(RuleBasedStateMachine):
    """What the classes that `state_machine` makes have in common."""

    world: ClassVar[AnyWorld]
    _implementation: ClassVar[Implementation | None] = None
    _node: Node

    def __init__(self) -> None:
        super().__init__()
        self._lockstep = self._implementation.connect() if self._implementation else None
        self._final = {None, *(each.name for each in self.world.machine.statuses if each.final)}
        self._refused: dict[str | None, set[Hashable]] = defaultdict(set)
        self._taken: Counter[Hashable] = Counter()
        self._way: deque[Transition] = deque()
        self._arrive(Node(self.world))

    @property
    def state(self) -> Any:
        """The specification's state, which is `None` until something exists."""
        return self._node.state

    @property
    def last_step(self) -> Step[Any, Any, Any] | None:
        """The step that led to `state`, or `None` at the start."""
        return self._node.step if isinstance(self._node, Transition) else None

    def apply(self, command: Any) -> None:
        """Give a command to the specification and to the target, and compare their answers."""
        __tracebackhide__ = True
        transition = self._node.after(command)
        _count(transition)
        if self._lockstep:
            self._lockstep.step(transition)
        self._taken[_kind(transition)] += 1
        if self._way and self._way.popleft().step.command != command:
            self._way.clear()  # A subclass's rule has left it.
        self._arrive(transition)

    @invariant()
    def properties_hold(self) -> None:
        """The machine's invariants and its world's properties, of the last step and of refusals.

        Refusals change nothing and are too many to leave to chance. So in each status that an
        example reaches, one of each kind is tried.
        """
        __tracebackhide__ = True
        if not isinstance(node := self._node, Transition):
            return
        self._check(node.step, "")
        for command in self._new_refusals(node.edges[-1].target if node.edges else node.status):
            refusal, remark = node.after(command), f"\nThe command was {command!r}"
            if self._lockstep:
                self._lockstep.step(refusal, remark)
            self._check(refusal.step, remark)
            _count(refusal)

    def _new_refusals(self, status: str | None) -> Iterator[Any]:
        offers = list(self._plain_offers)
        if status not in self._refused:  # A world that offers few may keep the rest for its picks.
            for option in range(1, _OFFERS_FOR_REFUSALS // max(len(offers), 1)):
                offers += self._offers(_DrawnPick(bytes([option]), None))
        known = self._refused[status]
        for offer in offers:
            if not offer.accepted and offer.kind not in known:
                known.add(offer.kind)
                yield offer.command

    def _check(self, step: Step[Any, Any, Any], remark: str) -> None:
        __tracebackhide__ = True
        if broken := [f"Breaks {it.name}: {it.statement}" for it in self._node.world.broken(step)]:
            raise AssertionError("\n".join(broken) + remark)

    def start_over(self) -> None:
        """Begin another history. A store keeps the earlier ones, under their own keys."""
        if self._lockstep:
            self._lockstep.start_over()
        self._way.clear()
        self._arrive(Node(self._node.world))

    @property
    def _ways(self) -> Ways:
        return _ways_in(self._node.world, self._node.world is not self.world)

    def teardown(self) -> None:
        if self._lockstep:
            self._lockstep.close()

    def _arrive(self, node: Node) -> None:
        if not isinstance(node, Transition) or node.moves or node.ghost != self._node.ghost:
            self._node = node
            self._plain_offers = list(self._offers(_PLAIN))
        self._node = node
        offers = [each for each in self._plain_offers if each.accepted]
        self._has_ended = not any(each.moves for each in offers)
        self._has_ended |= node.state is not None and node.status in self._final
        # A command that is far ahead of the others waits, or it would fill the example.
        least = min(
            (self._taken[it.kind] for it in offers if it.moves and not it.ends), default=None
        )
        self._enabled = {
            command_name(each.command)
            for each in offers
            if not self._taken[each.kind]
            or (each.moves and (least is None or self._taken[each.kind] <= least + 1))
        }

    def _offers(self, pick: Pick, name: str | None = None) -> Iterator[_Offer]:
        for command in self._node.world.commands(self.state, self._node.ghost, pick):
            if name is not None and command_name(command) != name:
                continue
            try:
                transition = self._node.after(command)
            except Exception:  # It fails again in its rule, where Hypothesis shows the command.
                yield _Offer(command, name)
                continue
            if self._lockstep is None or self._lockstep.may_ask(transition):
                edges = transition.edges
                ends = any(it.target in self._final and it.source != it.target for it in edges)
                yield _Offer(command, _kind(transition), bool(edges), transition.moves, ends)

    def _draw(self, draw: st.DrawFn, name: str | None) -> Any:
        """An accepted command of that name, or any command. Each kind is as likely as another."""
        style, number = draw(_STYLES), draw(_NUMBERS)
        if self._way:  # Those draws let a drawn command take its place when the way shrinks away.
            return self._way[0].step.command
        # At 0 it may start over anywhere, which lets an earlier history shrink away.
        if name is None and style.may_start_over and (self._has_ended or not number):
            return _START_OVER
        pick = style.pick(draw)
        for offers in ([] if pick is _PLAIN else self._offers(pick, name), self._plain_offers):
            kinds: dict[Hashable, list[_Offer]] = defaultdict(list)
            for each in offers:
                if name is None or (each.accepted and command_name(each.command) == name):
                    kinds[each.kind].append(each)
            if groups := list(kinds.values()):
                break
        else:
            reject()
        onward = [group for group in groups if group[0].moves and not group[0].ends]
        if style.guided and onward:
            least = min(self._taken[group[0].kind] for group in onward)
            groups = [group for group in onward if self._taken[group[0].kind] == least]
        within, index = divmod(number, len(groups))
        return groups[index][within % len(groups[index])].command


def state_machine(
    machine: str | Machine[Any, Any] | World[Any, Any, Any],
    target: Target | Callable[[], object] | str | None = None,
) -> type[Model]:
    """A Hypothesis `RuleBasedStateMachine` class for a machine, with a rule for each command.

    `machine` is a `Machine`, a `World`, or a name as `duraspec conform` takes it. After each step
    its invariants and properties are checked, and so is the answer of the `target`: a `Target`,
    a class or function that makes an adapter, or the URL of a database for the SQL reference.
    """
    world = _world_of(machine)
    title = re.sub(r"\W|_", "", world.machine.name.title())
    members: dict[str, Any] = {"world": world, "__module__": __name__}
    if target is not None:
        members["_implementation"] = Implementation(target, world.machine)
    commands = dict(_command_types(world.machine.command_type))
    if isinstance(world, _WorldOfTypes):
        rules = [(name, _applying(st.builds(cls, **tag))) for name, (cls, tag) in commands.items()]
    else:
        names = commands or dict.fromkeys(edge.command for edge in world.machine.edges)
        rules = [(name, _rule_of(name)) for name in names]
        rules.append(("with_any_command", _applying(_commands(None))))
        rules.append(("head_for", _heading()))
    if target is not None and world.machine.functions:
        rules.append(("call", _calling()))
    if world.additions:
        members["choose_features"] = _choosing_features()
    for name, method in rules:
        name = re.sub(r"\W|^(?=\d)", "_", name)
        while name in members or name in dir(Model) or keyword.iskeyword(name):
            name += "_"
        method.hypothesis_stateful_rule.function.__name__ = name
        members[name] = method
    return type(f"{title}Model", (Model,), members)


def _choosing_features() -> Any:
    def choose_features(self: Model, additions: bool) -> None:
        """The optional features that came later have a world of their own."""
        self._arrive(Node((self.world.additions if additions else None) or self.world))

    return initialize(additions=st.booleans())(choose_features)


def _applying(commands: st.SearchStrategy[Any]) -> Any:
    def apply(self: Model, command: Any) -> None:
        __tracebackhide__ = True
        if command == _START_OVER:
            self.start_over()
        else:
            self.apply(command)

    return rule(command=commands)(apply)


def _rule_of(name: str) -> Any:
    def can_be_accepted(self: Model) -> bool:
        return name == self._way[0].name if self._way else name in self._enabled

    return precondition(can_be_accepted)(_applying(_commands(name)))


@st.composite
def _commands(draw: st.DrawFn, name: str | None) -> Any:
    model: Model = draw(st.runner())
    return model._draw(draw, name)


def _heading() -> Any:
    def is_free(self: Model) -> bool:
        return not self._way and bool(self._ways.destinations)

    def head_for(self: Model, destination: Item) -> None:
        if self.last_step:
            self.start_over()
        way = self._ways.to(destination)
        self._way += takewhile(self._lockstep.may_ask, way) if self._lockstep else way

    destinations = st.runner().flatmap(lambda model: st.sampled_from(model._ways.destinations))
    return precondition(is_free)(rule(destination=destinations)(head_for))


def _calling() -> Any:
    def is_pure(self: Model) -> bool:
        return self._lockstep is not None and TRANSITION in self._lockstep.levels

    def call(self: Model, calls: Sequence[tuple[str, Json]]) -> None:
        __tracebackhide__ = True
        for name, arguments in calls:
            if self._lockstep:
                self._lockstep.call(Query(self._node, name, arguments))

    return precondition(is_pure)(rule(calls=_calls())(call))


@st.composite
def _calls(draw: st.DrawFn) -> list[tuple[str, Json]]:
    """One offered call of one function or, since they change nothing, all up to that one."""
    model: Model = draw(st.runner())
    node, by_function = model._node, defaultdict(list)
    style, number = draw(_STYLES), draw(_NUMBERS)
    for call in node.world.calls(node.state, style.pick(draw)):
        by_function[call.function.__name__].append(call.arguments)
    if not by_function or not model._lockstep:
        return []
    within, index = divmod(number, len(by_function))
    name, offered = list(by_function.items())[index]
    chosen = (
        offered[: within + 1] if style.guided or style.picks else [offered[within % len(offered)]]
    )
    encode = machine_codec(node.world.machine).encode_arguments
    spelled = (encode(name, each) for each in chosen)
    queries = (Query(node, name, reordered(each) if style.picks else each) for each in spelled)
    return [(name, each.arguments) for each in queries if model._lockstep.may_ask(each)]


class _WorldOfTypes(World[Any, Any, None]):
    """For a machine whose commands cannot be listed: Hypothesis builds them from their types."""

    def __init__(self, machine: Machine[Any, Any]) -> None:
        self.machine = machine

    def start(self) -> None:
        return None

    def commands(self, state: Any, ghost: None, pick: Pick) -> Iterable[Any]:
        return ()


def _world_of(given: object) -> AnyWorld:
    if isinstance(given, str):
        try:
            return load_world(given)
        except DuraspecError:
            given = load_machine(given)
    if isinstance(given, type) and issubclass(given, World):
        given = given()
    if isinstance(given, World):
        return given
    if not isinstance(given, Machine):
        raise DuraspecError(f"give a name, a Machine or a World, not a {type(given).__name__}")
    if given.name in MACHINE_NAMES and given.command_type is machine_named(given.name).command_type:
        return load_world(given.name).with_machine(given)
    try:
        return DerivedWorld(given)
    except DuraspecError:
        return _WorldOfTypes(given)


def _command_types(annotation: Any) -> Iterator[tuple[str, tuple[type, dict[str, Any]]]]:
    """The name of each command, with its class and the strategy that fixes its field `type`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        for option in arguments[:1] if origin is Annotated else arguments:
            yield from _command_types(option)
    elif annotation is Malformed:
        return
    elif any(field.name == "type" for field in dataclasses.fields(annotation)):
        tags = get_type_hints(annotation)["type"]
        for tag in tags if isinstance(tags, EnumType) else get_args(tags):
            yield str(tag), (annotation, {"type": st.just(tag)})
    else:
        yield str(annotation.type), (annotation, {})
