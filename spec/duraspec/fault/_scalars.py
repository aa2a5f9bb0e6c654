"""Numbers and texts with a JSON form of their own. What does not fit is refused by the codec."""

import re
from typing import Annotated, TypeAlias

from duraspec.core import MAX_SAFE_INTEGER, Json, Spelling, is_digest, is_integer, is_text

MAX_COUNT = 2**64 - 1
MAX_RETRIES = 65_535
MAX_RETRY_KEYS = 256
MAX_REVISION_BYTES = 128
MAX_DELAY_NS = 24 * 60 * 60 * 10**9

_DIGITS = "[0-9]{1,20}"


def _read_count(document: Json) -> int:
    spelled_out = isinstance(document, str) and re.fullmatch(_DIGITS, document)
    count = int(document) if spelled_out else document
    if not is_integer(count, most=MAX_COUNT):
        raise ValueError("Input should be a count from 0 to 2^64-1, as a number or in digits")
    return count


def _write_count(count: int) -> Json:
    return count if count <= MAX_SAFE_INTEGER else str(count)


def _whole_number(most: int) -> Spelling:
    def read(document: Json) -> int:
        if not is_integer(document, most=most):
            raise ValueError(f"Input should be an integer from 0 to {most}")
        return document

    return Spelling(read, int, {"type": "integer", "minimum": 0, "maximum": most})


def _read_digest(document: Json) -> str:
    if not is_digest(document):
        raise ValueError("Input should be 64 lower-case hexadecimal digits")
    return document


def _read_text(document: Json) -> str:
    if document != "" and not is_text(document, MAX_SAFE_INTEGER):
        raise ValueError("Input should be a string of well-formed Unicode")
    return str(document)


_COUNT_SCHEMA = {
    "oneOf": [
        {"type": "integer", "minimum": 0, "maximum": MAX_SAFE_INTEGER},
        {"type": "string", "pattern": f"^{_DIGITS}$"},
    ]
}
_DIGEST_SCHEMA = {"type": "string", "pattern": "^[0-9a-f]{64}$"}

Count: TypeAlias = Annotated[int, Spelling(_read_count, _write_count, _COUNT_SCHEMA)]
"""Unsigned, 64 bits. Above 2^53-1 it travels as a string, so that no JSON reader rounds it."""

Nanoseconds: TypeAlias = Annotated[int, _whole_number(MAX_COUNT)]
Unsigned: TypeAlias = Annotated[int, _whole_number(2**32 - 1)]
Ordinal: TypeAlias = Annotated[int, _whole_number(MAX_RETRIES)]
Digest: TypeAlias = Annotated[str, Spelling(_read_digest, str, _DIGEST_SCHEMA)]
Text: TypeAlias = Annotated[str, Spelling(_read_text, str, {"type": "string"})]
