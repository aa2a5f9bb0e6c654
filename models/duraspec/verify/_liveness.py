"""Finds the fair runs that stay pending for ever.

Such a run either rests in a state where fairness forces nothing, or goes round inside a strongly
connected set of pending nodes. That set is fair if each kind of step is taken inside it, or else:
weak fairness, some node does not offer it; strong fairness, no node does.
"""

from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from operator import or_
from typing import TYPE_CHECKING, TypeAlias

import networkx

from duraspec.verify._graph import Arc, Claim, Graph

if TYPE_CHECKING:
    Network: TypeAlias = networkx.MultiDiGraph[int]


def lassos(graph: Graph, claim: Claim) -> Iterator[tuple[int, list[Arc]]]:
    """A state and a loop from it, the nearest to the start. For traps, one for each."""
    network = _cyclic_part(graph, claim)
    if claim.is_about_traps:
        if claim.stuck is not None:
            yield claim.stuck, []
        for trap in sorted(_traps(graph, claim, network), key=min):
            yield graph.first_state[min(trap)], _loop(graph, claim, network.subgraph(trap))
        return
    nearest = min(_fair_sets(graph, claim, network), key=min, default=None)
    entry = None if nearest is None else graph.first_state[min(nearest)]
    if claim.stuck is not None and (entry is None or claim.stuck < entry):
        yield claim.stuck, []
    elif nearest is not None:
        yield graph.first_state[min(nearest)], _loop(graph, claim, network.subgraph(nearest))


def _cyclic_part(graph: Graph, claim: Claim) -> "Network":
    """Most nodes lie on no cycle. Peeling them off first keeps large graphs out of networkx."""
    sources, targets = array("I"), array("I")
    for source, target, _ in graph.arcs(claim):
        sources.append(source)
        targets.append(target)
    entries = _entries_after_peeling(len(graph.pending), sources, targets)
    network: Network = networkx.MultiDiGraph()
    if any(entries):
        exits = _entries_after_peeling(len(graph.pending), targets, sources)
        for source, target, facts in graph.arcs(claim):
            if entries[source] and exits[target]:
                network.add_edge(source, target, key=facts)
    return network


def _entries_after_peeling(
    nodes: int, sources: Sequence[int], targets: Sequence[int]
) -> "array[int]":
    """Take away nodes that no arc enters, for as long as there are any."""
    entries = array("I", [0]) * nodes
    # The arcs from one node form a chain through `earlier`, which costs far less than lists.
    latest, earlier = array("i", [-1]) * nodes, array("i")
    for arc, (source, target) in enumerate(zip(sources, targets, strict=True)):
        entries[target] += 1
        earlier.append(latest[source])
        latest[source] = arc
    free = array("I", (node for node in range(nodes) if not entries[node]))
    while free:
        arc = latest[free.pop()]
        while arc >= 0:
            entries[targets[arc]] -= 1
            if not entries[targets[arc]]:
                free.append(targets[arc])
            arc = earlier[arc]
    return entries


def _cycles(network: "Network") -> Iterator[set[int]]:
    for nodes in networkx.strongly_connected_components(network):
        if len(nodes) > 1 or network.has_edge(min(nodes), min(nodes)):
            yield nodes


def _traps(graph: Graph, claim: Claim, network: "Network") -> list[set[int]]:
    cycles = dict(enumerate(_cycles(network)))
    home = {node: index for index, nodes in cycles.items() for node in nodes}
    for source, target, _ in graph.arcs(claim):
        if source in home and home[source] != home.get(target):
            cycles.pop(home[source], None)
    return list(cycles.values())


def _fair_sets(graph: Graph, claim: Claim, network: "Network") -> Iterator[set[int]]:
    kinds = zip(claim.fair_bits, claim.liveness.fairness, strict=True)
    strong = sum(bit for bit, fairness in kinds if fairness.strong)
    candidates = list(_cycles(network))
    while candidates:
        nodes = candidates.pop()
        inside = (facts for node in nodes for _, to, facts in _out(network, node) if to in nodes)
        neglected = claim.all_fair & ~_union(inside)
        offers = {node: (graph.offered[node] or 0) & neglected for node in nodes}
        if forced := {node for node in nodes if offers[node] & strong}:
            candidates += _cycles(network.subgraph(nodes - forced).copy())
        elif _union(~offered for offered in offers.values()) & neglected == neglected:
            yield nodes


def _loop(graph: Graph, claim: Claim, network: "Network") -> list[Arc]:
    """A shortest loop through the first node, with a detour for each fairness it neglects."""
    network = network.copy()
    entry = min(network)
    outward = networkx.shortest_path_length(network, source=entry)
    homeward = networkx.shortest_path_length(network, target=entry)
    arcs = sorted(
        (arc for node in network for arc in _out(network, node)),
        key=lambda arc: (outward[arc[0]] + homeward[arc[1]], arc),
    )
    loop = _round_trip(network, entry, arcs[0])
    if claim.is_about_traps:
        return loop
    detours: list[Arc] = []
    while neglected := _neglected(graph, claim, loop):
        bit = neglected[0]
        taking = [arc for arc in arcs if arc[2] & bit]
        escaping = (arc for arc in arcs if not (graph.offered[arc[0]] or 0) & bit)
        detours += _round_trip(network, entry, taking[0] if taking else next(escaping))
        loop = detours
    return loop


def _neglected(graph: Graph, claim: Claim, loop: list[Arc]) -> list[int]:
    """The kinds of fairness that going round this loop for ever would break."""
    taken = _union(facts for _, _, facts in loop)
    offers = [graph.offered[source] or 0 for source, _, _ in loop]
    return [
        bit
        for bit, fairness in zip(claim.fair_bits, claim.liveness.fairness, strict=True)
        if not taken & bit and (any if fairness.strong else all)(each & bit for each in offers)
    ]


def _round_trip(network: "Network", entry: int, arc: Arc) -> list[Arc]:
    return [*_way(network, entry, arc[0]), arc, *_way(network, arc[1], entry)]


def _way(network: "Network", start: int, end: int) -> list[Arc]:
    nodes = networkx.shortest_path(network, start, end)
    return [(source, to, max(network[source][to])) for source, to in pairwise(nodes)]  # type: ignore[misc]


def _out(network: "Network", node: int) -> Iterator[Arc]:
    yield from network.out_edges(node, keys=True)


def _union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)
