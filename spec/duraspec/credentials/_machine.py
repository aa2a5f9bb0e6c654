"""A keyring's edges and invariants, bundled as a `Machine`."""

from duraspec.core import Invariant, Machine, Status, edges
from duraspec.credentials._keys import accepted, key_id, result_contract
from duraspec.credentials._state import (
    LONGEST_OVERLAP_MS,
    MOST_EARLIER,
    MOST_LISTED,
    Command,
    Confirm,
    Forget,
    Grant,
    Keyring,
    Publish,
    Reason,
    Verify,
)
from duraspec.credentials._step import step

STEADY, ROTATING = BOTH = "steady", "rotating"


def _keys_unique(ring: Keyring) -> bool:
    keys = [*ring.listed, *(each.key for each in ring.earlier)]
    return len(keys) == len(set(keys))


MACHINE: Machine[Keyring, Command] = Machine(
    name="credentials",
    summary="Keys that rotate with an overlap, and the grants that each change voids.",
    state_type=Keyring,
    command_type=Command,
    effect_type=Grant,
    step=step,
    reasons=tuple(Reason),
    status=lambda ring: ROTATING if ring.earlier else STEADY,
    statuses=(
        Status(STEADY, "keyring", "It holds only the listed keys.", final=True),
        Status(ROTATING, "keyring", "It also holds keys that have left the list."),
    ),
    edges=(
        *edges([None], Publish.type, [STEADY]),
        *edges(BOTH, Publish.type, BOTH),
        *edges(BOTH, Verify.type),
        *edges(BOTH, Confirm.type),
        *edges([ROTATING], Forget.type, BOTH),
    ),
    operator_commands=(Publish.type,),
    timer_commands=(Forget.type,),
    functions=(result_contract, key_id, accepted),
    invariants=(Invariant("keys_unique", "No key is held twice.", _keys_unique),),
    limits={
        "listed keys": MOST_LISTED,
        "unexpired earlier keys": MOST_EARLIER,
        "milliseconds of an overlap": LONGEST_OVERLAP_MS,
    },
    caveats=(
        "A producer that switches before its receivers list the new key is refused until they do.",
        "An entry that was written in time is accepted after its key has expired.",
        "A keyring belongs to one process, and a restart forgets the keys that are not listed.",
    ),
)
"""The machine `credentials`: one process's keys for one producer."""
