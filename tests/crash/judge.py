"""The verdict, from the ledgers of the outside world and the shop's own tables."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from sqlalchemy import select

from tests.crash.shop import PRICE, STOCK

_EVENT = "evt_task_completed_"
_RESTING = {
    "retry": {"acknowledged"},
    "ordered": {"acknowledged"},
    "inbox": {"acknowledged"},
    "hung": {"acknowledged"},
    "poison": {"dead_lettered"},
    "park": {"acknowledged", "unknown_outcome"},
    "completion": {"delivered", "exhausted"},
    "saga": {"completed", "compensated", "manual_intervention"},
    "hung saga": {"completed", "compensated", "manual_intervention"},
}
# Reservations, releases, shipments and cents kept.
_ENDINGS = {
    "completed": {(1, 0, 1, PRICE)},
    "compensated": {(0, 0, 0, 0), (1, 1, 0, 0)},
    "manual_intervention": {
        *((0, 0, 0, 0), (1, 0, 0, 0), (1, 1, 0, 0)),
        *((1, 0, 0, PRICE), (1, 0, 1, PRICE)),
    },
}


@dataclass
class Evidence:
    committed: dict[str, str]
    """The kind of each order whose transaction committed."""
    states: dict[str, str]
    effects: list[tuple[str, bytes]]
    money: list[tuple[str, int]]
    movements: list[tuple[str, str]]
    units: int
    lost_aborts: frozenset[str] = frozenset()
    """The sagas that say that an abort lost to their pivot."""
    unreceived: frozenset[str] = frozenset()
    """The commands and results that their outbox is done with, and that reached no inbox."""
    dead_letters: tuple[str, ...] = ()
    """The reasons of a broker's. Every saga message is sound, so there should be none."""


def unreceived(shop):
    """A saga asks again when it hears nothing, and so would hide a transport's losses."""
    sent = {
        each.label.external_idempotency_key or each.label.delivery_id
        for side in (shop.sagas, *shop.services)
        for each in side.outbox.export().deliveries
        if each.state == "acknowledged"
    }
    services = filter(None, (each.export() for each in shop.services))
    inboxes = [*services, *(each.saga for each in shop.sagas.export().sagas)]
    return frozenset(sent.difference(*(each.inbox for each in inboxes)))


def gather(shop, outside, way):
    letters = [it for each in way.channels if way.is_broker for it in way.dead_letters(each)]
    states = {each.label.delivery_id: each.state for each in shop.webhooks.export().deliveries}
    subscriptions = shop.completions.subscriptions(limit=10_000)
    states |= {each.subscription_id: each.state for each in subscriptions}
    after = None
    while page := shop.sagas.summaries(after=after, limit=1_000):
        states |= {each.saga_id: each.status for each in page}
        after = page[-1].saga_id
    with shop.database.engine.connect() as connection:
        aborted = connection.scalars(select(shop.movements.c.id).filter_by(kind="abort")).all()
        return Evidence(
            dict(connection.execute(select(shop.orders)).all()),
            {name: str(state) for name, state in states.items()},
            [(name.removeprefix(_EVENT), body) for name, body in outside.effects],
            list(outside.money),
            [tuple(row) for row in connection.execute(select(shop.movements))],
            connection.scalar(select(shop.shelf)),
            frozenset(name for name in aborted if shop.sagas.get(name).abort_state == "lost"),
            unreceived(shop),
            tuple(reason for reason, _ in letters),
        )


def violations(evidence):
    return [
        *_of_messages(evidence),
        *_of_order(evidence),
        *_of_sagas(evidence),
        *_of_transport(evidence),
    ]


def _of_transport(evidence):
    yield from (f"lost in transit: {name}" for name in sorted(evidence.unreceived))
    yield from (f"dead letter: {reason}" for reason in evidence.dead_letters)


def _of_messages(evidence):
    bodies = defaultdict(list)
    for name, body in evidence.effects:
        bodies[name].append(body)
    for name, kind in evidence.movements:
        bodies[name] += [b""] * (kind == "received")
    touched = {*bodies, *evidence.states, *dict(evidence.money), *dict(evidence.movements)}
    for name in sorted(touched - set(evidence.committed)):
        yield f"sent though rolled back: {name}"
    for name, kind in evidence.committed.items():
        state = evidence.states.get(name)
        if state is None or (state in ("acknowledged", "delivered") and not bodies[name]):
            yield f"lost: {name}"
        elif state not in _RESTING[kind]:
            yield f"unfinished: {name} is {state}"
        if kind in ("park", "inbox") and len(bodies[name]) > 1:
            yield f"repeated against its policy: {name}"
        if len(set(bodies[name])) > 1:
            yield f"changed between attempts: {name}"


def _of_order(evidence):
    arrived = set()
    for name, _ in evidence.effects:
        key, _, position = name.partition(".")
        is_later = evidence.committed.get(name) == "ordered" and int(position) > 0
        if is_later and f"{key}.{int(position) - 1:04}" not in arrived:
            yield f"out of order: {name}"
        arrived.add(name)


def _of_sagas(evidence):
    moves, kept = Counter(evidence.movements), Counter()
    for name, cents in evidence.money:
        kept[name] += cents
    for name, kind in evidence.committed.items():
        endings = _ENDINGS.get(evidence.states.get(name)) if kind.endswith("saga") else None
        found = (*(moves[name, each] for each in ("reserve", "release", "ship")), kept[name])
        if endings and found not in endings:
            yield f"not conserved: {name} is {evidence.states[name]} with {found}"
        is_complete = evidence.states.get(name) == "completed"
        if is_complete and moves[name, "abort"] and name not in evidence.lost_aborts:
            yield f"completed despite an abort: {name}"
        if is_complete and moves[name, "signal"] < moves[name, "needs approval"]:
            yield f"completed without approval: {name}"
        if endings and evidence.states[name] != "manual_intervention":
            emails = moves[name, "needs approval"] if is_complete else 0
            yield from [f"wrong number of emails: {name}"] * (moves[name, "email"] != emails)
    kinds = Counter(kind for _, kind in evidence.movements)
    if evidence.units != STOCK - kinds["reserve"] + kinds["release"]:
        yield f"not conserved: the shelf holds {evidence.units}"


def figures(evidence):
    names = dict.fromkeys(("retry", "park", "ordered"), "delivery")
    ends = Counter(
        f"{names.get(kind, kind)} {evidence.states.get(name)}"
        for name, kind in evidence.committed.items()
    )
    repeats = len(evidence.effects) - len(dict(evidence.effects))
    moves = Counter(kind for _, kind in evidence.movements)
    ends.update({"sagas signalled": moves["signal"], "sagas aborted": moves["abort"]})
    return {**dict(sorted(ends.items())), "repeats that the policy allows": repeats}
