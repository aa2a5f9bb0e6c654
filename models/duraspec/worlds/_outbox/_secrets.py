"""Looks through receipts and events for what they must not show."""

from collections.abc import Callable, Iterable
from dataclasses import fields
from functools import cache
from operator import attrgetter
from typing import Any

from duraspec.worlds._outbox._data import CREDENTIAL, TOKEN_PREFIX

_SECRETS = frozenset({"credential_ref", "attempt_token", "abandoned_attempt_token", "payload"})
_NOT_IN_EVENTS = _SECRETS | {"destination_ref", "evidence", "failure", "last_failure"}


def keep_secrets(receipts: Iterable[object], events: Iterable[object]) -> bool:
    """No field has a secret's name, and no secret travels under another."""
    shown: list[tuple[Any, frozenset[str]]] = [(each, _SECRETS) for each in receipts]
    shown += [(each, _NOT_IN_EVENTS) for each in events]
    texts = []
    for record, forbidden in shown:
        names, values_of = _fields_of(record.__class__)
        if not forbidden.isdisjoint(names):
            return False
        for value in values_of(record):
            if isinstance(value, str):
                texts.append(value)
            elif not (value is None or isinstance(value, int)):
                shown.append((value, forbidden))
    text = " ".join(texts)
    return CREDENTIAL not in text and TOKEN_PREFIX not in text


@cache
def _fields_of(kind: Any) -> tuple[frozenset[str], Callable[[object], tuple[object, ...]]]:
    names = [field.name for field in fields(kind)]
    return frozenset(names), attrgetter(names[0], *names)  # only two or more give a tuple
