"""The shapes of JSON objects: dataclasses, and tagged unions of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pydantic_core import CoreSchema, core_schema

from duraspec._internal.decoding import FLAT_PREFIX
from duraspec.core import Json, Malformed
from duraspec.wire._shapes import (
    ANY,
    CALLER_DATA,
    Choice,
    Definitions,
    Lenient,
    Nullable,
    Scalar,
    Shape,
)

REQUIRED = object()
"""In place of a default, for a member that has none."""


@dataclass(eq=False)
class Member:
    attribute: str
    shape: Shape
    default: object = REQUIRED
    flat: bool = False
    constant: bool = False
    added: bool = False

    @cached_property
    def name(self) -> str:
        return self.attribute.removesuffix("_")

    @cached_property
    def when_absent(self) -> object:
        """What a missing member reads as; `REQUIRED` if that is an error."""
        if self.default is not REQUIRED:
            return self.default
        inner = self.shape.inner if isinstance(self.shape, Lenient) else self.shape
        if isinstance(inner, Nullable) or inner is ANY:
            return None
        return Malformed() if isinstance(self.shape, Lenient) else REQUIRED

    @cached_property
    def flat_names(self) -> frozenset[str]:
        return frozenset(self.shape.narrowed({}).members({}))

    def field(self) -> core_schema.TypedDictField:
        check = self.shape.validator()
        if self.when_absent is not REQUIRED:
            check = core_schema.with_default_schema(check, default=self.when_absent)
        alias = FLAT_PREFIX + self.name if self.flat else self.name
        return core_schema.typed_dict_field(check, validation_alias=alias)


@dataclass(eq=False)
class Record(Shape):
    """A dataclass, or the arguments of a function."""

    title: str
    build: Callable[..., object]
    fields: Sequence[Member]
    closed: bool = False

    def validator(self) -> CoreSchema:
        members = core_schema.typed_dict_schema(
            {member.attribute: member.field() for member in self.fields}, extra_behavior="ignore"
        )
        return core_schema.no_info_before_validator_function(
            self._prepare, core_schema.no_info_after_validator_function(self._build, members)
        )

    def _prepare(self, document: Json) -> Json:
        if not isinstance(document, dict):
            raise ValueError("Input should be an object")
        if self.closed and (unknown := document.keys() - self.members(document).keys()):
            raise ValueError(f"Unknown member {min(unknown)!r}")
        if not self._flat and None not in document.values():
            return document
        kept = self._null_is_a_value
        present = {name: it for name, it in document.items() if it is not None or name in kept}
        for member in self._flat:
            absent = isinstance(member.shape, Nullable) and member.flat_names.isdisjoint(present)
            present[FLAT_PREFIX + member.name] = None if absent else document
        return present

    def _build(self, values: dict[str, object]) -> object:
        for attribute in self._constants:
            del values[attribute]
        return self.build(**values)

    @cached_property
    def _flat(self) -> list[Member]:
        return [member for member in self.fields if member.flat]

    @cached_property
    def _constants(self) -> list[str]:
        return [member.attribute for member in self.fields if member.constant]

    @cached_property
    def _null_is_a_value(self) -> set[str]:
        return {member.name for member in self.fields if member.shape is CALLER_DATA}

    @cached_property
    def _writers(self) -> list[tuple[str, str | None, bool, Callable[[Any], Json] | None]]:
        """A flat member has no name, and a scalar needs no writer."""
        return [
            (
                member.attribute,
                None if member.flat else member.name,
                member.flat or member.default is None,
                None if _is_scalar(member.shape) else member.shape.write,
            )
            for member in self.fields
        ]

    def write(self, value: Any) -> Json:
        document = {}
        for attribute, name, is_optional, write in self._writers:
            held = getattr(value, attribute)
            if held is None and is_optional:
                continue
            if name is None and write:
                document.update(write(held))
            else:
                document[name] = write(held) if write else held
        return document

    def schema(self, definitions: Definitions) -> Json:
        own = [member for member in self.fields if not member.flat]
        described: Json = {
            "type": "object",
            "properties": {member.name: _member_schema(member, definitions) for member in own},
            "required": [member.name for member in own if _is_required(member)],
        }
        if self._flat:
            described["allOf"] = [_flat_schema(member, definitions) for member in self._flat]
        if self.closed:
            described["unevaluatedProperties"] = False
        title = self.title
        while definitions.setdefault(title, described) != described:
            title += "_"  # two classes of one name
        return {"$ref": f"#/$defs/{title}"}

    def holds(self, value: object) -> bool:
        return type(value) is self.build

    def members(self, document: Json) -> Mapping[str, Shape]:
        return self._members_with(document) if self._flat else self._own_members

    @cached_property
    def _own_members(self) -> Mapping[str, Shape]:
        return self._members_with(None)

    def _members_with(self, document: Json) -> Mapping[str, Shape]:
        found: dict[str, Shape] = {}
        for member in self.fields:
            if member.flat:
                inner = member.shape.inner if isinstance(member.shape, Nullable) else member.shape
                found.update(inner.members(document))
            else:
                found[member.name] = member.shape
        return found

    def choices(self) -> dict[str, Choice]:
        """The members that could serve as a tag."""
        return {each.name: each.shape for each in self.fields if isinstance(each.shape, Choice)}


def _is_scalar(shape: Shape) -> bool:
    return isinstance(shape.inner if isinstance(shape, Nullable) else shape, Scalar)


def _is_required(member: Member) -> bool:
    return member.default is REQUIRED and member.when_absent is not None


def _member_schema(member: Member, definitions: Definitions) -> Json:
    nullable = isinstance(member.shape, Nullable) or _is_required(member)
    return (member.shape if nullable else Nullable(member.shape)).schema(definitions)


def _flat_schema(member: Member, definitions: Definitions) -> Json:
    if not isinstance(member.shape, Nullable):
        return member.shape.schema(definitions)
    absent = {"properties": {name: {"type": "null"} for name in sorted(member.flat_names)}}
    return {"anyOf": [member.shape.inner.schema(definitions), absent]}


class Tagged(Shape):
    """A union of records that one member tells apart."""

    def __init__(self, tag: str, records: Sequence[Record]) -> None:
        self.tag = tag
        self.variants = {
            value: record for record in records for value in record.choices()[tag].options
        }
        self._by_class = {record.build: record for record in records}
        self._members: dict[Shape, Mapping[str, Shape]] = {}
        """By variant, where they depend on nothing else in the document."""

    def validator(self) -> CoreSchema:
        return core_schema.tagged_union_schema(
            {value: record.validator() for value, record in self.variants.items()},
            discriminator=self.tag,
            from_attributes=False,
            custom_error_type="tag",
            custom_error_message=f"{self.tag} should be one of {', '.join(self.variants)}",
        )

    def write(self, value: Any) -> Json:
        return self._by_class[type(value)].write(value)

    def schema(self, definitions: Definitions) -> Json:
        return {"oneOf": [record.schema(definitions) for record in self._by_class.values()]}

    def holds(self, value: object) -> bool:
        return type(value) in self._by_class

    def narrowed(self, document: Json) -> Shape:
        value = document.get(self.tag) if isinstance(document, dict) else None
        return self.variants.get(value, self) if isinstance(value, str) else self

    def members(self, document: Json) -> Mapping[str, Shape]:
        """Those of every variant: a flat union must not keep another variant's members."""
        own = self.narrowed(document)
        if found := self._members.get(own):
            return found
        records = [each for each in (*self._by_class.values(), own) if isinstance(each, Record)]
        found = {name: shape for each in records for name, shape in each.members(document).items()}
        if not any(member.flat for each in records for member in each.fields):
            self._members[own] = found
        return found
