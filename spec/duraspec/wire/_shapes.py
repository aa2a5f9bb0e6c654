"""Shapes: what a type looks like as JSON.

A shape gives pydantic a validator, writes values back and describes itself in JSON Schema.
Objects are in `_records`; `_derive` turns annotations into shapes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any

from pydantic_core import CoreSchema, ValidationError, core_schema

from duraspec.core import Data, Json, Malformed, Spelling, canonical_json

Definitions = dict[str, Json]


class Shape:
    """Any JSON, passed through. The other shapes narrow it."""

    def validator(self) -> CoreSchema:
        return core_schema.any_schema()

    def write(self, value: Any) -> Json:
        return value

    def schema(self, definitions: Definitions) -> Json:
        return {}

    def holds(self, value: object) -> bool:
        """Whether this is the member of a union that writes the value."""
        return True

    def narrowed(self, document: Json) -> "Shape":
        """The shape that this document has, with unions and wrappers resolved."""
        return self

    def members(self, document: Json) -> Mapping[str, "Shape"]:
        """The members that an object of this shape could have."""
        return {}

    def item(self, index: int) -> "Shape":
        return ANY


ANY = Shape()


@dataclass(eq=False)
class Scalar(Shape):
    kind: type
    json_type: str
    check: CoreSchema

    def validator(self) -> CoreSchema:
        return self.check

    def schema(self, definitions: Definitions) -> Json:
        return {"type": self.json_type}

    def holds(self, value: object) -> bool:
        return isinstance(value, self.kind)


def _string(document: Json) -> str:
    # pydantic's own check refuses lone surrogates, which are for the machine to refuse.
    if not isinstance(document, str):
        raise ValueError("Input should be a string")
    return document


SCALARS: dict[object, Shape] = {
    bool: Scalar(bool, "boolean", core_schema.bool_schema(strict=True)),
    int: Scalar(int, "integer", core_schema.int_schema(strict=True)),
    float: Scalar(float, "number", core_schema.float_schema(strict=True)),
    str: Scalar(str, "string", core_schema.no_info_plain_validator_function(_string)),
}
PROSE = Scalar(str, "string", SCALARS[str].validator())


class Choice(Shape):
    """An enum, or a literal."""

    def __init__(self, options: Iterable[object]) -> None:
        self.options = {self.write(option): option for option in options}

    def validator(self) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self._read)

    def _read(self, document: Json) -> object:
        if type(document) is str and document in self.options:
            return self.options[document]
        for spelled, option in self.options.items():
            if spelled == document and type(spelled) is type(document):
                return option
        raise ValueError(f"Input should be one of {', '.join(map(repr, self.options))}")

    def write(self, value: Any) -> Json:
        return value._value_ if isinstance(value, Enum) else value

    def schema(self, definitions: Definitions) -> Json:
        return {"enum": list(self.options)}

    def holds(self, value: object) -> bool:
        return value in self.options.values()


@dataclass(eq=False)
class Spelled(Shape):
    spelling: Spelling
    kind: type = object

    def validator(self) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self.spelling.read)

    def write(self, value: Any) -> Json:
        return self.spelling.write(value)

    def schema(self, definitions: Definitions) -> Json:
        return self.spelling.schema

    def holds(self, value: object) -> bool:
        return isinstance(value, self.kind)

    def members(self, document: Json) -> Mapping[str, Shape]:
        """Those that its schema names, so that a case can expect one of them to be absent."""
        return dict.fromkeys(self.spelling.schema.get("properties", ()), ANY)


CALLER_DATA = Spelled(Spelling(read=Data.of, write=lambda data: data.value, schema={}), Data)


@dataclass(eq=False)
class Many(Shape):
    """A list, held as a tuple or a frozen set."""

    each: Shape
    collect: Callable[[Iterable[Any]], object] = tuple

    def validator(self) -> CoreSchema:
        items = core_schema.list_schema(self.each.validator(), strict=True)
        return core_schema.no_info_after_validator_function(self.collect, items)

    def write(self, value: Any) -> Json:
        items = [self.each.write(each) for each in value]
        return sorted(items, key=canonical_json) if self.collect is frozenset else items

    def schema(self, definitions: Definitions) -> Json:
        return {"type": "array", "items": self.each.schema(definitions)}

    def holds(self, value: object) -> bool:
        return isinstance(value, tuple | list | frozenset)

    def item(self, index: int) -> Shape:
        return self.each


@dataclass(eq=False)
class Row(Shape):
    """A list of fixed length."""

    items: Sequence[Shape]

    def validator(self) -> CoreSchema:
        return core_schema.tuple_schema([each.validator() for each in self.items])

    def write(self, value: Any) -> Json:
        return [shape.write(each) for shape, each in zip(self.items, value, strict=True)]

    def schema(self, definitions: Definitions) -> Json:
        items = [each.schema(definitions) for each in self.items]
        return {"type": "array", "prefixItems": items, "minItems": len(items), "items": False}

    def holds(self, value: object) -> bool:
        return isinstance(value, tuple)

    def item(self, index: int) -> Shape:
        return self.items[index] if index < len(self.items) else ANY


@dataclass(eq=False)
class Either(Shape):
    """A union without a tag: the first option that fits."""

    options: Sequence[Shape]

    def validator(self) -> CoreSchema:
        return core_schema.union_schema(
            [each.validator() for each in self.options],
            mode="left_to_right",
            custom_error_type="union",
            custom_error_message="Input fits none of the allowed forms",
        )

    def write(self, value: Any) -> Json:
        return next((each for each in self.options if each.holds(value)), ANY).write(value)

    def schema(self, definitions: Definitions) -> Json:
        return {"anyOf": [each.schema(definitions) for each in self.options]}

    def narrowed(self, document: Json) -> Shape:
        """The option that knows most of the document's members."""
        shapes = [each.narrowed(document) for each in self.options]
        if not isinstance(document, dict):
            return next((each for each in shapes if isinstance(each, Many | Row)), ANY)
        return max(shapes, key=lambda each: len(each.members(document).keys() & document.keys()))


@dataclass(eq=False)
class Nullable(Shape):
    inner: Shape

    def validator(self) -> CoreSchema:
        return core_schema.nullable_schema(self.inner.validator())

    def write(self, value: Any) -> Json:
        return None if value is None else self.inner.write(value)

    def schema(self, definitions: Definitions) -> Json:
        return {"anyOf": [self.inner.schema(definitions), {"type": "null"}]}

    def narrowed(self, document: Json) -> Shape:
        return self.inner.narrowed(document)


@dataclass(eq=False)
class Lenient(Shape):
    """`T | Malformed`. The schema describes `T`, the form that a caller should send."""

    inner: Shape

    def validator(self) -> CoreSchema:
        return core_schema.no_info_wrap_validator_function(_or_malformed, self.inner.validator())

    def write(self, value: Any) -> Json:
        if isinstance(value, Malformed):
            return value.data and value.data.value
        return self.inner.write(value)

    def schema(self, definitions: Definitions) -> Json:
        return self.inner.schema(definitions)

    def narrowed(self, document: Json) -> Shape:
        return self.inner.narrowed(document)


def _or_malformed(document: Json, read: Callable[[Json], object]) -> object:
    try:
        return read(document)
    except ValidationError:
        return Malformed(Data.of(document))
