"""Canonical JSON, and the caller's own data held in that form."""

import json
import re
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

Json: TypeAlias = Any
"""A value as `json.loads` returns it."""

_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_ENCODER = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), ensure_ascii=False, allow_nan=False
)


def canonical_json(value: Json) -> str:
    """Spell a value with keys in code point order, no white space and the fewest escapes.

    A lone surrogate is escaped, so the result always encodes as UTF-8.
    Raises `ValueError` for anything that is not JSON.
    """
    try:
        text = _ENCODER.encode(value)
    except RecursionError:
        raise ValueError("the value is nested too deeply for JSON") from None
    except TypeError as error:
        raise ValueError(f"the value is not JSON: {error}") from None
    if text.isascii():
        return text
    return _LONE_SURROGATE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


@dataclass(frozen=True, slots=True)
class Data:
    """JSON that belongs to the caller. It is held as canonical text, so that states hash."""

    text: str

    @classmethod
    def of(cls, value: Json) -> Self:
        return cls(canonical_json(value))

    @property
    def value(self) -> Json:
        """A fresh copy of the value."""
        return json.loads(self.text)

    @property
    def size(self) -> int:
        """Bytes of compact UTF-8 JSON."""
        return len(self.text) if self.text.isascii() else len(self.text.encode())
