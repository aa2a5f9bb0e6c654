"""Proofs over unbounded integers. The module `_<machine>` has that machine's `PROOFS`."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from duraspec.verify._checks import Findings, finding
from duraspec.verify._proofs._proof import Proof
from duraspec.verify._results import Evidence, Kind, Result
from duraspec.verify._subject import Subject

PROVED_MACHINES = ("outbox", "completion", "exact", "fault", "participant")


def proofs_of(name: str) -> tuple[Proof[Any], ...]:
    return import_module(f"{__name__}._{name}").PROOFS if name in PROVED_MACHINES else ()


def proof_jobs(subject: Subject, *, wanted: bool) -> Iterator[Callable[[], Findings]]:
    """A world that was passed as an object has no wide one, and is not ours whatever its name."""
    for proof in proofs_of(subject.source) if subject.wide else ():
        if not wanted:
            yield partial(_left_out, proof, "the proofs, as asked")
        elif find_spec("crosshair") is None:
            yield partial(_left_out, proof, "the proofs; install duraspec with its extra [prove]")
        else:
            yield partial(_prove, proof, subject.deep)


def _left_out(proof: Proof[Any], note: str) -> Findings:
    evidence = Evidence(Result.NOT_CHECKED, "its proof was not run")
    claims = [
        finding(each.name, each.statement, Kind.OUT_OF_SCOPE, evidence) for each in proof.claims
    ]
    return Findings(claims, not_run=[note])


def _prove(proof: Proof[Any], deep: bool) -> Findings:
    from duraspec.verify._proofs._prover import prove

    outcome = prove(proof, deep=deep)
    properties = [
        finding(each.name, each.statement, Kind.SAFETY, outcome.evidence_for(each.name))
        for each in proof.claims
    ]
    return Findings(properties, proofs=[outcome.report()])
