"""`frozen` builds instances in its own way, and they are ordinary dataclasses all the same."""

import copy
import dataclasses
import inspect
import pickle

import pytest

from duraspec.core import Accepted, frozen, replace


@frozen
class Point:
    type: str
    x: int = 1
    _: dataclasses.KW_ONLY
    y: int = 2


@frozen
class Checked:
    x: int

    def __post_init__(self):
        if self.x < 0:
            raise ValueError("negative")


class Named(Point):
    pass


@pytest.mark.parametrize("cls", [Point, Named])
def test_instances_and_their_copies_are_frozen_and_of_their_own_class(cls):
    point = cls("a", y=3)
    copies = replace(point), copy.deepcopy(point), pickle.loads(pickle.dumps(point))
    for each in (point, *copies):
        assert (type(each), each, hash(each)) == (cls, cls("a", 1, y=3), hash(point))
        with pytest.raises(dataclasses.FrozenInstanceError):
            each.x = 5
    assert replace(point, x=None) == dataclasses.replace(point, x=None) == cls("a", None, y=3)


def test_arguments_are_checked_as_usual():
    assert str(inspect.signature(Point)) == "(type: str, x: int = 1, *, y: int = 2) -> None"
    for wrong in (Point, lambda: Point("a", 1, 2), lambda: replace(Point("a"), z=1)):
        with pytest.raises(TypeError):
            wrong()
    with pytest.raises(ValueError, match="negative"):
        replace(Checked(1), x=-1)


def test_a_generic_one_can_be_built_through_its_subscript():
    assert Accepted[int, str](1) == Accepted(1)
