"""Codecs: typed values to JSON and back."""

from functools import cache, cached_property
from typing import Any

from pydantic_core import SchemaValidator, ValidationError

from duraspec._internal.decoding import WireError, describe
from duraspec.core import Json
from duraspec.wire._derive import shape_of
from duraspec.wire._shapes import Definitions, Shape

SCHEMA_DIALECT = "https://json-schema.org/draft/2020-12/schema"


class Codec:
    """Reads, writes and describes the JSON of one type."""

    def __init__(self, shape: Shape, name: str = "") -> None:
        self._shape = shape
        self._name = name

    @cached_property
    def _validator(self) -> SchemaValidator:
        return SchemaValidator(self._shape.validator())

    def decode(self, document: Json) -> Any:
        try:
            return self._validator.validate_python(document)
        except ValidationError as error:
            raise WireError(describe(error, self._name)) from None

    def encode(self, value: Any) -> Json:
        return self._shape.write(value)

    def schema(self) -> Json:
        definitions: Definitions = {}
        root = self._shape.schema(definitions)
        return {"$schema": SCHEMA_DIALECT, **root, "$defs": dict(sorted(definitions.items()))}


@cache
def codec(annotation: Any) -> Codec:
    """The codec of any type that a machine may use."""
    return Codec(shape_of(annotation))
