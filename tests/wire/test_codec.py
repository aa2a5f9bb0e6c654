"""Codecs and schemas follow from annotations alone."""

import json
from enum import StrEnum
from typing import Annotated, ClassVar

import jsonschema
import pytest

from duraspec.core import Closed, Data, DuraspecError, Flat, Malformed, Spelling, frozen
from duraspec.wire import WireError, codec
from duraspec.wire._derive import shape_of
from duraspec.wire._shapes import ANY


class Colour(StrEnum):
    RED = "red"


@frozen
class Circle:
    form: ClassVar[str] = "circle"
    radius: int


@frozen
class Square(Closed):
    form: ClassVar[str] = "square"
    side: int


@frozen
class Place:
    x: int
    y: int = 0


@frozen
class Drawing:
    shapes: tuple[Circle | Square, ...]
    from_: str | None
    count: int | Malformed
    place: Flat[Place | None] = None
    colour: Colour | None = None
    note: Data | None = None
    big: Annotated[int, Spelling(read=int, write=str, schema={"type": "string"})] = 0


DRAWING = codec(Drawing)
PLAIN = {"shapes": [], "from": None, "count": 1, "big": "0"}


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"shapes": [{"form": "circle", "radius": 2**70}, {"form": "square", "side": 1}]},
        {"from": "\0\ud800", "x": 1, "y": 2, "colour": "red", "big": "18446744073709551615"},
        {"note": {"kept": None, "float": 1.0, "text": "\udfff"}},
        {"note": False},
    ],
)
def test_a_document_round_trips_hashes_and_fits_the_schema(changes):
    document = PLAIN | changes
    value = DRAWING.decode(document)
    assert DRAWING.encode(value) == document
    assert hash(value) == hash(DRAWING.decode(document))
    jsonschema.validate(document, DRAWING.schema())


def test_null_is_absent_and_unknown_members_are_ignored():
    document = {"shapes": [], "count": 1, "x": 1, "y": None, "big": None, "other": 1}
    assert DRAWING.decode(document) == Drawing((), None, 1, Place(1, 0))


@pytest.mark.parametrize("count", ["1", 1.0, True, [1]])
def test_a_wrong_type_becomes_malformed_where_the_type_allows(count):
    value = DRAWING.decode(PLAIN | {"count": count})
    assert value.count == Malformed(Data.of(count))
    assert DRAWING.encode(value)["count"] == count


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"shapes": None}, "shapes: Field required"),
        ({"shapes": [{"form": "blob"}]}, r"shapes\[0\]: form should be one of circle, square"),
        ({"shapes": [{"form": "circle", "radius": True}]}, r"shapes\[0\].*radius: .*integer"),
        ({"shapes": [{"form": "square", "side": 1, "z": 1}]}, "Unknown member 'z'"),
        ({"y": 1}, "^x: Field required"),
        ({"colour": "RED"}, "colour: Input should be one of 'red'"),
    ],
)
def test_an_error_names_the_field_and_the_schema_agrees(changes, message):
    with pytest.raises(WireError, match=message):
        DRAWING.decode(PLAIN | changes)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(PLAIN | changes, DRAWING.schema())


def test_a_type_without_a_json_form_is_refused():
    with pytest.raises(DuraspecError, match="no JSON form"):
        codec(complex)


@frozen
class Oval:
    form: ClassVar[str] = "circle"
    width: int


@frozen
class Dot:
    size: int
    form: ClassVar[str] = "dot"


@pytest.mark.parametrize(
    ("kind", "value", "document"),
    [
        (tuple[int, Colour], (1, Colour.RED), [1, "red"]),
        (Circle | Oval, Circle(1), {"form": "circle", "radius": 1}),
        (Circle | Oval, Oval(1), {"form": "circle", "width": 1}),
        (Circle | Place, Place(1, 2), {"x": 1, "y": 2}),
        (Circle | int, 7, 7),
        (Circle | Colour, Colour.RED, "red"),
        (Colour | Place, Place(1, 2), {"x": 1, "y": 2}),
        (Annotated[Circle | Square, "tagged"] | Place, Place(1, 2), {"x": 1, "y": 2}),
    ],
)
def test_rows_and_unions_without_a_tag(kind, value, document):
    assert codec(kind).decode(document) == value
    assert json.dumps(codec(kind).encode(value)) == json.dumps(document)
    jsonschema.validate(document, codec(kind).schema())


@pytest.mark.parametrize(
    ("kind", "document"), [(tuple[int, int], [1, 2, 3]), (Circle | Square, {})]
)
def test_the_schema_refuses_what_the_codec_does(kind, document):
    with pytest.raises(WireError):
        codec(kind).decode(document)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, codec(kind).schema())


def test_a_tag_is_written_first_and_named_when_it_is_wrong():
    assert list(codec(Dot).encode(Dot(1))) == ["form", "size"]
    with pytest.raises(WireError, match="form should be one of circle, dot"):
        codec(Circle | Dot).decode({"form": "blob"})


def test_the_schema_lets_a_flat_member_be_absent_and_requires_the_required():
    jsonschema.validate({"shapes": [], "count": 1}, DRAWING.schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({}, codec(Place).schema())


@frozen
class Pin:
    place: Flat[Place]


def test_the_schema_requires_a_flat_member_that_is_not_optional():
    jsonschema.validate({"x": 1}, codec(Pin).schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({}, codec(Pin).schema())


def test_a_document_is_compared_by_the_shape_that_it_has():
    assert set(shape_of(Circle | Place).narrowed({"x": 1}).members({"x": 1})) == {"x", "y"}
    assert shape_of(tuple[int, int]).item(2) is ANY
