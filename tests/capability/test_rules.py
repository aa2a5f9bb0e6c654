"""Addresses, limits and edges that the searches of one step do not reach."""

import pytest

from duraspec import saga
from duraspec.capability import (
    MACHINE,
    Address,
    Capability,
    Choose,
    Contract,
    Policy,
    Register,
    Retire,
    TransportKind,
    Withdraw,
    check_address,
    step,
)
from duraspec.core import MAX_SAFE_INTEGER, Accepted

HTTP, KAFKA, QUEUE = TransportKind.HTTP, TransportKind.KAFKA, TransportKind.QUEUE
STREAM = TransportKind.REDIS_STREAM
ORDER = saga.workflow("order", saga.Step("reserve", owner="stock"))
CONTRACT = Contract.of("acme", ORDER, ORDER.steps[0])
ADDRESS = Address(HTTP, "http://a.test", "/commands")


def register(replica="a", now=0, address=ADDRESS, digest=None):
    return Register(now, "stock", Capability(CONTRACT, replica, address, digest), 5_000)


def chosen(policy, *commands):
    registry = None
    for command in commands:
        registry = step(registry, command).unwrap().state
    return step(registry, Choose(1_000, CONTRACT, policy))


@pytest.mark.parametrize(
    ("address", "policy", "verdict"),
    [
        (Address(HTTP, "http://" + "a" * 248, "/" + "a" * 254), None, True),
        (Address(HTTP, "http://" + "a" * 249, "/a"), None, "endpoint_invalid"),
        (Address(HTTP, "http://a", "/" + "a" * 255), None, "endpoint_invalid"),
        (Address(QUEUE, "stock"), Policy(QUEUE, ("stock", "")), "invalid_policy"),
        (Address(QUEUE, "stock.1"), Policy(QUEUE, ("stock.*",)), True),
        (Address(QUEUE, "stocks"), Policy(QUEUE, ("stock.*",)), "endpoint_not_allowed"),
        (Address(QUEUE, "stock"), Policy(QUEUE, ("*",), hash_tag="shop"), True),
        (Address(STREAM, "stock"), Policy(STREAM, ("*",)), True),
        (Address(STREAM, "stock"), Policy(STREAM, ("*",), hash_tag="shop"), "endpoint_not_allowed"),
    ],
)
def test_the_verdict_on_an_address(address, policy, verdict):
    found = check_address(address, policy)
    assert getattr(found, "reason", found) == verdict


def test_an_address_reads_as_its_url():
    assert list(map(str, (ADDRESS, Address(QUEUE, "stock")))) == ["http://a.test/commands", "stock"]


def test_members_out_of_range_are_refused():
    latest = MAX_SAFE_INTEGER - 120_000
    assert isinstance(step(None, register(now=latest)), Accepted)
    for command in (register(now=latest + 1), Withdraw("stock", ""), Withdraw("", "a")):
        assert step(None, command).reason == "invalid_input"


def test_routes_last_until_the_first_of_their_leases_ends():
    (routes,) = chosen(Policy(HTTP, ("http://a.test",)), register(), register("b", 500)).effects
    assert routes.valid_for_ms == 4_000


@pytest.mark.parametrize(("transport", "reason"), [(KAFKA, "route_conflict"), (QUEUE, None)])
def test_only_behind_kafka_must_replicas_sign_alike(transport, reason):
    replicas = (register(name, 0, Address(transport, "stock"), name * 64) for name in "ab")
    assert getattr(chosen(Policy(transport, ("stock",)), *replicas), "reason", None) == reason


def test_each_change_takes_the_edges_of_what_it_changes():
    registry, taken = None, []
    for command in (register(), register(now=1), *[Retire(9_000, CONTRACT.version)] * 2):
        result = step(registry, command)
        _, *inner = MACHINE.edges_taken(registry, command, result)
        registry = result.state
        taken.append([(edge.source, edge.target) for edge in inner])
    assert taken == [
        [(None, "registered")],
        [("registered", "registered")],
        [("registered", None), (None, "retired")],
        [],
    ]
