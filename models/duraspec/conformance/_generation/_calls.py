"""Calls of a machine's named functions."""

import random
from collections.abc import Iterator
from functools import partial
from typing import Self

from duraspec.conformance._features import function_features, number_features
from duraspec.conformance._generation._lazy import lazy
from duraspec.conformance._generation._misspelling import misspellings
from duraspec.conformance._generation._moments import Item, Place, reordered
from duraspec.core import Json
from duraspec.wire import Call, expectation, machine_codec
from duraspec.worlds import Pick


class Query:
    """One call, with the specification's answer."""

    def __init__(self, place: Place, function: str, arguments: Json) -> None:
        self._place = place
        self._wire = machine_codec(place.world.machine)
        self.name = function
        self.arguments = arguments

    @lazy
    def answer(self) -> Json:
        return self._wire.call(self.name, self.arguments)

    @lazy
    def requires(self) -> frozenset[str]:
        """The arguments may come from the state, so they need whatever the way there needed."""
        own = function_features(self._wire.machine, self.name)
        return self._place.requires | own | number_features(self.arguments, self.answer)

    @property
    def covers(self) -> tuple[Item, ...]:
        return (("functions", self.name),)

    @property
    def situation(self) -> str:
        return f"{self.name}/{self.answer.get('reason', 'value')}"

    def case(self, name: str = "") -> Call:
        return Call(
            machine=self._wire.machine.name,
            name=name,
            requires=sorted(self.requires),
            function=self.name,
            input=self.arguments,
            expect=expectation(self._wire.reply_shape(self.name), self.answer),
        )

    def misspelled(self, chance: random.Random | None = None) -> Iterator[Self]:
        decode = partial(self._wire.decode_arguments, self.name)
        for _, variant in misspellings(self.arguments, decode, chance):
            yield self.with_arguments(variant)

    def with_arguments(self, arguments: Json) -> Self:
        return type(self)(self._place, self.name, arguments)


def queries(place: Place, flavour: int) -> Iterator[Query]:
    wire = machine_codec(place.world.machine)
    for call in place.world.calls(place.state, Pick(flavour)):
        name = call.function.__name__
        arguments = wire.encode_arguments(name, call.arguments)
        yield Query(place, name, reordered(arguments) if flavour % 2 else arguments)
