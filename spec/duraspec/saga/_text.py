"""What may serve as a name, a key, a code, a counter or a time. Lengths count UTF-8 bytes."""

import re
from typing import Literal, TypeAlias

from duraspec.core import Rejected, has_control, is_text, is_trimmed, utf8_length
from duraspec.saga._reasons import Reason

MAX_NAME_BYTES = 128
MAX_KEY_BYTES = 256
MAX_TRIGGER_BYTES = 190
MAX_COUNTER = 2**32 - 1
MAX_TIME = 2**63 - 1

Verdict: TypeAlias = Literal[True] | Rejected[Reason]

_NAME = re.compile("[A-Za-z0-9_.-]+")


def check_name(text: str) -> Verdict:
    """A workflow, a step or a service."""
    return verdict(name_fault(text))


def check_key(text: str) -> Verdict:
    """A saga id, a tenant or a business key."""
    return verdict(key_fault(text))


def verdict(fault: Reason | None) -> Verdict:
    return True if fault is None else Rejected(fault)


def name_fault(text: str) -> Reason | None:
    if fault := _outline_fault(text, MAX_NAME_BYTES):
        return fault
    return None if _NAME.fullmatch(text) else Reason.IDENTIFIER_CHARSET


def key_fault(text: str, most_bytes: int = MAX_KEY_BYTES) -> Reason | None:
    if fault := _outline_fault(text, most_bytes):
        return fault
    well_formed = is_text(text, most_bytes)
    return None if well_formed and not has_control(text) else Reason.IDENTIFIER_CHARSET


def _outline_fault(text: str, most_bytes: int) -> Reason | None:
    if not is_trimmed(text):
        return Reason.IDENTIFIER_UNTRIMMED
    if not text:
        return Reason.IDENTIFIER_EMPTY
    if utf8_length(text) > most_bytes:
        return Reason.IDENTIFIER_TOO_LONG
    return None


def counter_fault(number: int) -> Reason | None:
    """A version or an attempt."""
    return None if 1 <= number <= MAX_COUNTER else Reason.COUNTER_MUST_START_AT_ONE


def is_name(text: str) -> bool:
    return name_fault(text) is None


def is_key(text: str, most_bytes: int = MAX_KEY_BYTES) -> bool:
    return key_fault(text, most_bytes) is None


def is_code(text: str) -> bool:
    return len(text) <= 64 and bool(_NAME.fullmatch(text))


def is_time(instant: int) -> bool:
    return 0 <= instant <= MAX_TIME
