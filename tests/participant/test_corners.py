"""What the recorded cases leave out: a gate's edges, and guards that a store runs by themselves."""

from duraspec import participant
from duraspec.core import Accepted, Malformed, Rejected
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
