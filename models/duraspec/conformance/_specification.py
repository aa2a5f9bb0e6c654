"""Machines as an adapter."""

from importlib.metadata import version
from typing import Any

from duraspec.conformance._features import EVERY_ADDITION, EXACT_NUMBERS
from duraspec.core import Json, Machine
from duraspec.wire import MACHINE_NAMES, MachineCodec, machine_codec, machine_named


class Specification:
    """Answers at level `transition` as the given machines do; by default, duraspec's own."""

    name = "duraspec specification"

    def __init__(self, *machines: Machine[Any, Any]) -> None:
        self._given = {machine.name: machine for machine in machines}
        self.version = version("duraspec")
        self.machines: dict[str, Json] = {
            name: {"levels": ["transition"], "features": [EVERY_ADDITION, EXACT_NUMBERS]}
            for name in self._given or MACHINE_NAMES
        }

    def step(self, machine: str, state: Json, command: Json) -> Json:
        return self._codec(machine).step(state, command)

    def call(self, machine: str, function: str, arguments: Json) -> Json:
        return self._codec(machine).call(function, arguments)

    def _codec(self, name: str) -> MachineCodec[Any, Any]:
        if name not in self.machines:
            raise NotImplementedError
        return machine_codec(self._given.get(name) or machine_named(name))
