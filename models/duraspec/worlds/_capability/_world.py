"""What may happen to a registry: widely for sampling, narrowly for exhaustive search."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from duraspec import capability
from duraspec.capability import (
    Capability,
    Choose,
    Command,
    Policy,
    Register,
    Registry,
    Retire,
    Withdraw,
)
from duraspec.core import MAX_SAFE_INTEGER, Accepted, Malformed, Rejected, replace
from duraspec.worlds._capability import _data as data
from duraspec.worlds._capability._data import CONTRACT, DAY_MS
from duraspec.worlds._capability._properties import (
    GOALS,
    LAWS,
    LIVENESS,
    OUT_OF_RANGE,
    PROPERTIES,
    History,
    Promise,
)
from duraspec.worlds._data import Pick
from duraspec.worlds._world import FunctionCall, World

_MOST_REGISTRATIONS = 3
_LEASES_MS = (5_000, 0, 4_999, 5_001, 120_000, 120_001, MAX_SAFE_INTEGER)
_TICK_MS = 2_500


class _RegistryWorld(World[Registry, Command, History]):
    machine = capability.MACHINE
    properties = PROPERTIES

    def start(self) -> History:
        return History()

    def remember(
        self,
        ghost: History,
        before: Registry | None,
        command: Command,
        result: Accepted[Registry, Any] | Rejected[Any],
    ) -> History:
        if isinstance(command, Malformed) or result in OUT_OF_RANGE:
            return ghost
        now = ghost.now if isinstance(command, Withdraw) else command.now
        if isinstance(result, Rejected):
            return History(now, ghost.promises)
        promises = _after(ghost.promises, command)
        return History(now, tuple(sorted(promises, key=lambda each: each.capability.key)))

    def is_finished(self, state: Registry | None, ghost: History) -> bool:
        return True


def _after(promises: Sequence[Promise], command: Command) -> Sequence[Promise]:
    match command:
        case Register(now, _, offered, lease_ms):
            is_change = offered not in (each.capability for each in promises)
            others = [
                each
                for each in promises
                if each.capability.key != offered.key
                if not (is_change and now - each.until >= DAY_MS)
            ]
            return [*others, Promise(offered, now + sorted((5_000, lease_ms, 120_000))[1])]
        case Withdraw(owner, replica):
            return [it for it in promises if it.capability.key[-2:] != (owner, replica)]
        case Retire(_, version):
            return [it for it in promises if it.capability.contract.version != version]
    return promises


class WideWorld(_RegistryWorld):
    """Every transport, each way in which contracts differ, and fields out of range."""

    goals = GOALS
    laws = LAWS

    def commands(self, state: Registry | None, ghost: History, pick: Pick) -> Iterator[Command]:
        now, held = ghost.now, [each.capability for each in ghost.promises]
        known = pick(held) if held else _plain(pick(tuple(data.POLICIES)), pick)
        policy = data.POLICIES[known.address.transport]
        needed = replace(known.contract, definition_digest=CONTRACT.definition_digest)

        def register(offered: Capability, at: int = now) -> Register:
            return Register(at, offered.contract.owner, offered, pick(_LEASES_MS))

        yield register(known)
        newcomer = replace(known, replica=pick(("b", "b", pick(data.REPLICAS))))
        yield register(pick(_variations(known, pick)))
        if len(held) < _MOST_REGISTRATIONS:
            yield register(pick(_variations(newcomer, pick)))
            yield register(pick((newcomer, replace(known, contract=pick(data.NEIGHBOURS)))))
        end = next((each.until for each in ghost.promises if each.capability is known), now)
        last_live, lapsed = max(now, end - 1), max(now, end)
        yield Choose(pick((now, last_live)), needed, policy)
        yield Choose(lapsed, needed, policy)
        yield Retire(pick((last_live, lapsed)), pick((needed, pick(data.NEIGHBOURS))).version)
        yield register(pick((newcomer, known)), max(now, end + DAY_MS - pick((0, 1))))
        digests = pick(((data.NEXT_KEY,), (data.KEY, data.NEXT_KEY), ()))
        yield Choose(now, needed, replace(policy, result_digests=digests))
        yield Withdraw(pick((needed.owner, needed.owner, "Stock")), pick((known, newcomer)).replica)
        yield pick(_flawed(register(known), Choose(now, needed, policy), pick))

    def calls(self, state: Registry | None, pick: Pick) -> Iterator[FunctionCall]:
        kind = pick(tuple(data.POLICIES))
        policy, check = data.POLICIES[kind], capability.check_address
        for addresses in (data.ALLOWED[kind], data.OUTSIDE[kind], data.INVALID):
            yield FunctionCall(check, address=pick(addresses), policy=pick((policy, policy, None)))
        yield FunctionCall(check, address=pick(data.INVALID), policy=pick(data.BAD_POLICIES))
        for now in (15_999, 16_000):
            yield FunctionCall(
                capability.timer_waits,
                now=now,
                timeout_ms=pick((30_000, 30_001)),
                has_route=pick((True, True, False)),
                is_unsent=pick((False, False, True)),
                delivered_at=pick((1_000, 1_000, None)),
            )


def _plain(kind: capability.TransportKind, pick: Pick) -> Capability:
    return Capability(CONTRACT, "a", pick(data.ALLOWED[kind]), pick((data.KEY, None)))


def _variations(base: Capability, pick: Pick) -> Sequence[Capability]:
    kind = base.address.transport
    moved = replace(base, address=pick(data.ALLOWED[kind][::-1]))
    is_the_first_step = base.contract.key == CONTRACT.key
    other = pick((*data.DRIFTED, data.TRUSTING)) if is_the_first_step else base.contract
    return (
        replace(base, contract=other),
        replace(moved, contract=other),
        moved,
        replace(base, address=pick(data.OUTSIDE[kind])),
        replace(base, result_digest=pick((data.NEXT_KEY, data.STRANGE_KEY, None))),
    )


def _flawed(register: Register, choose: Choose, pick: Pick) -> Sequence[Command]:
    offered, policy, too_late = register.capability, choose.policy, MAX_SAFE_INTEGER - 119_999

    def offering(**changes: Any) -> Register:
        return replace(register, capability=replace(offered, **changes), policy=policy)

    both: tuple[Any, Any] = register, choose
    out_of_range: tuple[Command, ...] = (
        offering(contract=pick(data.MISSPELLED)),
        offering(replica=pick(("", "a ", "a" * 129))),
        offering(result_digest="key"),
        replace(register, lease_ms=-1),
        replace(pick(both), now=pick((-1, too_late))),
        replace(choose, contract=pick((data.TRUSTING, *data.MISSPELLED))),
        Retire(pick((-1, too_late)), CONTRACT.version),
        Retire(register.now, data.MISSPELLED[0].version),
        Withdraw(*pick((("", "a"), ("stock", "")))),
    )
    return (
        pick(out_of_range),
        replace(pick(both[::-1]), policy=pick(data.BAD_POLICIES)),
        replace(pick((register, offering(address=pick(data.INVALID)))), caller="Stock."),
        offering(address=pick(data.INVALID)),
        offering(address=pick(data.OUTSIDE[policy.transport])),
    )


class NarrowWorld(_RegistryWorld):
    """One step, a few replicas and the shortest lease, so that relative time is finite."""

    liveness = LIVENESS

    def __init__(self, replicas: str, offers: Sequence[Capability], policy: Policy) -> None:
        self._replicas = replicas
        self._offers = [replace(each, replica=name) for name in replicas for each in offers]
        self._policy = policy
        self.bounds = (
            f"{len(replicas)} replicas over {policy.transport}, each with one of {len(offers)} "
            "capabilities; time passes by half a lease, or by two days"
        )

    def commands(self, state: Registry | None, ghost: History, pick: Pick) -> Iterator[Command]:
        now = ghost.now
        yield from (Register(now, CONTRACT.owner, each, 0) for each in self._offers)
        yield Register(now, "stranger", self._offers[0], 0)
        yield from (Withdraw(CONTRACT.owner, each) for each in self._replicas)
        for later in (0, _TICK_MS, 2 * DAY_MS):
            yield Choose(now + later, CONTRACT, self._policy)
        yield from (Retire(now + later, CONTRACT.version) for later in (0, _TICK_MS))

    def reduce(self, state: Registry | None, ghost: History) -> Hashable:
        """Keep how long each lease has to run. Properties see only how generations change."""

        def left(until: int) -> int:
            return -1 if ghost.now - until >= DAY_MS else max(0, until - ghost.now)

        held = state.registrations if state else ()
        return (
            state and state.retired,
            tuple((each.capability, left(each.accepted_until)) for each in held),
            tuple((each.capability, left(each.until)) for each in ghost.promises),
        )


def over_http(replicas: str) -> NarrowWorld:
    here, there, *_ = data.ALLOWED[data.HTTP]
    plain = Capability(CONTRACT, "", here)
    offers = (
        plain,
        replace(plain, address=there),
        replace(plain, contract=data.DRIFTED[0]),
        replace(plain, address=data.OUTSIDE[data.HTTP][0]),
    )
    world = NarrowWorld(replicas, offers, data.POLICIES[data.HTTP])
    world.goals = GOALS
    return world


def behind_a_broker(replicas: str) -> NarrowWorld:
    here, there, *_ = data.ALLOWED[data.KAFKA]
    plain = Capability(CONTRACT, "", here, data.KEY)
    offers = plain, replace(plain, address=there), replace(plain, result_digest=data.STRANGE_KEY)
    policy = replace(data.POLICIES[data.KAFKA], result_digests=(data.KEY,))
    return NarrowWorld(replicas, offers, policy)
