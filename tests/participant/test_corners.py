"""What the recorded cases leave out: a gate's edges, and guards that a store runs by themselves."""

from dataclasses import replace

import pytest

from duraspec import participant
from duraspec.core import Accepted, Malformed, Rejected
from duraspec.wire import WireError, codec
from duraspec.worlds import Pick, explorations_of

WORLD = explorations_of("participant")[0]
CONFIGURE = next(iter(WORLD.commands(None, WORLD.start(), Pick())))
CONFIGURED = WORLD.take(None, WORLD.start(), CONFIGURE)
DELIVER = next(
    command
    for command in WORLD.commands(CONFIGURED.after, CONFIGURED.ghost, Pick())
    if isinstance(participant.step(CONFIGURED.after, command), Accepted)
)


def test_only_a_new_command_takes_an_edge_of_its_gate():
    def gate_edges(service):
        result = participant.step(service, DELIVER)
        return participant.MACHINE.edges_taken(service, DELIVER, result)[1:]

    (edge,) = gate_edges(CONFIGURED.after)
    assert (edge.source, edge.command) == (None, DELIVER.envelope.phase)
    assert gate_edges(participant.step(CONFIGURED.after, DELIVER).state) == ()


def test_configuring_needs_no_feature():
    assert participant.MACHINE.features(CONFIGURE) == set()


def test_an_unreadable_envelope_reaches_no_handler_and_no_saga():
    assert participant.handler_call(CONFIGURED.after, DELIVER.producer, Malformed()) is None
    assert isinstance(participant.result_command(Malformed(), now=0, producer="stock"), Rejected)


def test_a_number_out_of_range_makes_an_envelope_undecodable():
    negative = replace(DELIVER, envelope=replace(DELIVER.envelope, attempt=-1))
    assert participant.step(CONFIGURED.after, negative).reason == "payload_undecodable"


def test_the_least_skew_is_a_millisecond():
    key, message = "0" * 64, participant.HttpMessage("stock", "/", 0, "0" * 32, b"{}")
    signature = participant.http_sign(key, message)
    assert len(participant.http_verify(key, 1, 1, (), message, signature, 1)) == 1


def test_a_body_is_text():
    document = {"producer": "stock", "path": "/", "timestamp": 0, "nonce": "0" * 32, "body": 7}
    with pytest.raises(WireError, match="body: Input should be a string"):
        codec(participant.HttpMessage).decode(document)
