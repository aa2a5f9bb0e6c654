"""The machines that duraspec specifies, by their names on the wire."""

import pkgutil
from typing import Any

from duraspec.core import DuraspecError, Machine

_LOCATIONS = {
    "outbox": "duraspec.outbox:MACHINE",
    "outbox_store": "duraspec.outbox.store:MACHINE",
    "inbox": "duraspec.inbox:MACHINE",
    "completion": "duraspec.completion:MACHINE",
    "completion_store": "duraspec.completion.store:MACHINE",
    "exact": "duraspec.exact:MACHINE",
    "fault": "duraspec.fault:MACHINE",
    "saga": "duraspec.saga:MACHINE",
    "saga_store": "duraspec.saga.store:MACHINE",
    "participant": "duraspec.participant:MACHINE",
    "credentials": "duraspec.credentials:MACHINE",
    "capability": "duraspec.capability:MACHINE",
}
MACHINE_NAMES = tuple(_LOCATIONS)
"""The names of the machines that duraspec specifies."""


def machine_named(name: str) -> Machine[Any, Any]:
    """The specified machine of this name."""
    if name not in _LOCATIONS:
        raise DuraspecError(f"unknown machine {name!r}; the machines are {', '.join(_LOCATIONS)}")
    machine: Machine[Any, Any] = pkgutil.resolve_name(_LOCATIONS[name])
    return machine
