"""The small values that records, requests and replies are made of."""

import re
from enum import StrEnum
from typing import Annotated, Self, TypeAlias

from duraspec.core import Data, Json, Spelling, frozen, is_hex, is_text

MAX_U64 = 2**64 - 1
MAX_BATCH_ITEMS = 1_000
MAX_INDEX_NAME_BYTES = 255

_DECIMAL = "0|[1-9][0-9]{0,19}"


class Misspelled(int):
    """A string that spells no u64. It counts as -1, so the guard on the range refuses it."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, -1)
        number.text = text
        return number

    def __str__(self) -> str:
        return self.text


def read_u64(document: Json) -> int:
    if not isinstance(document, str):
        raise ValueError("Input should be a string of digits")
    return int(document) if re.fullmatch(_DECIMAL, document) else Misspelled(document)


U64: TypeAlias = Annotated[
    int, Spelling(read_u64, str, {"type": "string", "pattern": f"^({_DECIMAL})$"})
]
"""An integer that travels as a string, because JSON readers round large numbers."""


class Kind(StrEnum):
    APPEND = "append"
    DOCUMENT = "document"
    INDEX = "index"
    GENERIC = "generic"


class Disposition(StrEnum):
    """What was last learnt about the submission."""

    NOT_SUBMITTED = "not_submitted"
    SUBMITTED = "submitted"
    INDETERMINATE = "indeterminate"
    RESOLVED = "resolved"
    KNOWN_RETIRED = "known_retired"

    @property
    def is_final(self) -> bool:
        return self in (Disposition.RESOLVED, Disposition.KNOWN_RETIRED)


class Outcome(StrEnum):
    ALREADY_SATISFIED = "already_satisfied"
    APPLIED = "applied"
    RESOLVED = "resolved"
    CONFLICT = "conflict"
    KNOWN_RETIRED = "known_retired"
    EFFECT_DEADLINE_EXPIRED = "effect_deadline_expired"
    NOT_SUBMITTED = "not_submitted"
    INDETERMINATE = "indeterminate"
    CLOCK_REGRESSION = "clock_regression"

    @property
    def is_terminal(self) -> bool:
        """Any other outcome is open: it is never stored, and the caller asks again."""
        return self not in (Outcome.NOT_SUBMITTED, Outcome.INDETERMINATE, Outcome.CLOCK_REGRESSION)


@frozen
class Locator:
    """The identity of one effect, on which the authority deduplicates."""

    authority: str
    value: str


@frozen
class Resource:
    kind: str
    name: str
    incarnation: str


class ItemState(StrEnum):
    PREPARED = "prepared"
    COMMITTED = "committed"
    REPLAYED = "replayed"
    CONFLICT = "conflict"
    RETIRED = "retired"
    NOT_SUBMITTED_RETRYABLE = "not_submitted_retryable"
    NOT_SUBMITTED_TERMINAL = "not_submitted_terminal"
    SUBMITTED_INDETERMINATE = "submitted_indeterminate"


@frozen
class Item:
    """What the authority says about one item of a batch."""

    item_action_id: str
    state: ItemState
    retry_safety: str
    locator: Locator | None = None
    semantic_digest: str | None = None
    sequence: U64 | None = None
    primary_term: U64 | None = None
    error: Data | None = None


@frozen
class Batch:
    batch_id: str
    index: Resource
    items: tuple[Item, ...]
    complete: bool
    achievement: Data | None = None


def is_identity(text: str) -> bool:
    return is_hex(text, 32)


def is_locator(locator: Locator | None) -> bool:
    return locator is not None and locator.authority != "" and locator.value != ""


def is_index(resource: Resource) -> bool:
    return (
        resource.kind == "index"
        and is_text(resource.name, MAX_INDEX_NAME_BYTES)
        and is_identity(resource.incarnation)
    )
