"""An inductive proof of any machine's invariants, over the values that its types allow.

Integers, booleans, enums, literals, unions, dataclasses and fixed tuples range over everything.
A field of any other type ranges over what a search saw in it, and the proof must then also show
that no step leaves those values.
"""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from enum import EnumType
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from duraspec.core import Accepted, DuraspecError, Edge, Malformed
from duraspec.verify._checks import Findings, finding
from duraspec.verify._expansion import PLAIN, AnyWorld
from duraspec.verify._proofs._proof import (
    Claim,
    Proof,
    Transition,
    Unknowns,
    edge_of,
    invariants_of,
    transition,
)
from duraspec.verify._results import Evidence, Kind, Result
from duraspec.worlds import World

_SAMPLED_STATES = 2_000
_CPU_SECONDS, _CPU_SECONDS_DEEP = 60, 3_600
_CLOSED = "fields_keep_to_the_values_seen"
_OUTSIDE = "outside its type"
_hints = cache(get_type_hints)


def prove_by_induction(world: AnyWorld, deep: bool) -> Findings:
    """A claim that fails is dropped, and the rest are tried again without leaning on it."""
    from duraspec.verify._proofs._prover import prove

    claims, domain = claims_to_prove(world), _Domain(world)
    evidence: dict[str, Evidence] = {}
    while True:
        left = [each for each in claims if each.name not in evidence]
        seconds = _CPU_SECONDS_DEEP if deep else _CPU_SECONDS
        outcome = prove(_proof(world, domain, left), cpu_seconds=seconds)
        for name, case in outcome.refuted.items():
            why = f"not inductive; an invariant may be missing that rules out {case}"
            evidence[name] = Evidence(Result.NOT_PROVED, why)
        if not outcome.refuted or _CLOSED in evidence or len(outcome.refuted) == len(left):
            break
    properties = [
        finding(
            it.name,
            it.statement,
            Kind.SAFETY,
            evidence.get(it.name) or outcome.evidence_for(it.name),
        )
        for it in claims
    ]
    return Findings(properties, proofs=[outcome.report()])


def claims_to_prove(world: AnyWorld) -> list[Claim[Transition]]:
    """The invariants and, if the world has no ghost to look at, its properties."""

    def of_steps(each: Any) -> Claim[Transition]:
        def holds(step: Transition) -> bool:
            return (each.accepted_only and not step.accepted) or bool(each.holds(step))

        return Claim(each.name, each.statement, holds)

    has_a_ghost = world.start() is not None or type(world).remember is not World.remember
    return [*invariants_of(world.machine), *map(of_steps, () if has_a_ghost else world.properties)]


def _proof(world: AnyWorld, domain: "_Domain", claims: Sequence[Claim[Transition]]) -> Proof[Any]:
    machine, names = world.machine, {each.name for each in claims}
    assumed = [each for each in machine.invariants if each.name in names]

    def case(unknowns: Unknowns) -> Transition | None:
        before = None
        if unknowns.one_of((False, True)):
            before = domain.unknown(machine.state_type, "state", unknowns)
            if not all(each.holds(before) for each in assumed):
                return None
        return transition(
            machine, before, domain.unknown(machine.command_type, "command", unknowns)
        )

    def is_closed(step: Transition) -> bool:
        return not step.accepted or domain.contains(machine.state_type, "state", step.after)

    listed = (
        f"; only the values that a search saw in {', '.join(domain.seen)}" if domain.seen else ""
    )
    return Proof(
        name="induction",
        scope=f"any command, from nothing or from any state that keeps the invariants{listed}",
        case=case,
        claims=[*claims, Claim(_CLOSED, "", is_closed)],
        shows=lambda step: edge_of(machine, step),
        witnesses=frozenset(map(str, domain.edges)),
    )


class _Domain:
    def __init__(self, world: AnyWorld) -> None:
        self.seen: dict[str, list[Any]] = defaultdict(list)
        self.edges: set[Edge] = set()
        machine, start = world.machine, (None, world.start())
        waiting, keys = deque[tuple[Any, Any]]([start]), {world.reduce(*start)}
        while waiting:
            state, ghost = waiting.popleft()
            for command in (
                () if world.is_cut_off(state, ghost) else world.commands(state, ghost, PLAIN)
            ):
                self._note(machine.command_type, "command", command)
                step = world.take(state, ghost, command)
                if isinstance(step.result, Accepted):
                    self._note(machine.state_type, "state", step.after)
                    self.edges.add(machine.edges_taken(state, command, step.result)[0])
                key = world.reduce(step.after, step.ghost)
                if key not in keys and len(keys) < _SAMPLED_STATES:
                    keys.add(key)
                    waiting.append((step.after, step.ghost))

    def unknown(self, annotation: Any, path: str, unknowns: Unknowns) -> Any:
        if options := _options(annotation):
            return self.unknown(unknowns.one_of(options), path, unknowns)
        if annotation is int:
            return unknowns.integer()
        if annotation is bool:
            return unknowns.flag()
        if values := _values(annotation):
            return unknowns.one_of(values)
        if (parts := _parts(annotation, path)) is None:
            if not self.seen.get(path):
                raise DuraspecError(f"no search gave {path} a value")
            return unknowns.one_of(self.seen[path])
        made = {name: self.unknown(inner, at, unknowns) for name, inner, at in parts}
        return tuple(made.values()) if get_origin(annotation) is tuple else annotation(**made)

    def contains(self, annotation: Any, path: str, value: Any) -> bool:
        return all(
            leaf in self.seen.get(at, ()) for at, leaf in _open_leaves(annotation, path, value)
        )

    def _note(self, annotation: Any, path: str, value: Any) -> None:
        for at, leaf in _open_leaves(annotation, path, value):
            if at != _OUTSIDE and leaf not in self.seen[at]:
                self.seen[at].append(leaf)


def _open_leaves(annotation: Any, path: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The parts of a value that its type does not bound, or that lie outside their type."""
    if options := _options(annotation):
        fitting = next((each for each in options if _fits(each, value)), options[0])
        yield from _open_leaves(fitting, path, value)
    elif not _fits(annotation, value):
        yield _OUTSIDE, value
    elif (parts := _parts(annotation, path)) is not None:
        for name, inner, at in parts:
            member = value[name] if isinstance(name, int) else getattr(value, name)
            yield from _open_leaves(inner, at, member)
    elif annotation not in (int, bool) and not _values(annotation):
        yield path, value


def _fits(annotation: Any, value: Any) -> bool:
    if options := _options(annotation):
        return any(_fits(each, value) for each in options)
    if values := _values(annotation):
        return value in values
    cls = get_origin(annotation) or annotation
    return cls is Any or not isinstance(cls, type) or isinstance(value, cls)


def _options(annotation: Any) -> tuple[Any, ...]:
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return tuple(each for each in arguments if each is not Malformed)
    return arguments[:1] if origin is Annotated else ()


def _values(annotation: Any) -> Sequence[Any]:
    if isinstance(annotation, EnumType):
        return list(annotation)
    if get_origin(annotation) is Literal:
        return get_args(annotation)
    return [None] if annotation is NoneType else ()


def _parts(annotation: Any, path: str) -> list[tuple[Any, Any, str]] | None:
    """The name, type and path of each member of a dataclass or of a tuple of fixed length."""
    if isinstance(annotation, type) and dataclasses.is_dataclass(annotation):
        names = [field.name for field in dataclasses.fields(annotation)]
        return [(it, _hints(annotation)[it], f"{annotation.__name__}.{it}") for it in names]
    arguments = get_args(annotation)
    if get_origin(annotation) is tuple and ... not in arguments:
        return [(index, each, f"{path}[{index}]") for index, each in enumerate(arguments)]
    return None
