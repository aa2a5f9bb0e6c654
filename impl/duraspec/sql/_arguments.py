"""Refusing an argument of the wrong type, by name, before anything is read or written.

A method's annotations are the rule. Values are the specification's to judge.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from functools import cache, wraps
from operator import call
from types import NoneType, UnionType
from typing import Any, NamedTuple, TypeVar, Union, get_args, get_origin

from duraspec.core import is_text
from duraspec.sql._asynchronous import asynchronous
from duraspec.sql._errors import StoreError

Choice = TypeVar("Choice", bound=StrEnum)

_WORDS = {str: "text", int: "an integer", bool: "True or False", Callable: "a function"}
_MOST_KEY_BYTES = 256


class Checked:
    """In our subclasses, the constructor and the public methods check their arguments."""

    def __init_subclass__(cls) -> None:
        if not cls.__module__.startswith("duraspec.sql."):
            return  # A user's annotations promise nothing to us.
        for name, member in list(vars(cls).items()):
            if name.startswith("_") and name != "__init__":
                continue
            if inspect.iscoroutinefunction(member):
                setattr(cls, name, asynchronous(_checked(inspect.unwrap(member))))
            elif inspect.isfunction(member):
                setattr(cls, name, _checked(member))
            elif isinstance(member, staticmethod):
                setattr(cls, name, staticmethod(_checked(member.__func__)))


def require_key(text: str, what: str) -> str:
    if not is_text(text, _MOST_KEY_BYTES):
        raise StoreError(f"{what} is text of 1 to {_MOST_KEY_BYTES} bytes, not {text!r:.300}")
    return text


def choice(options: type[Choice], value: str, name: str) -> Choice:
    if value not in tuple(options):
        raise StoreError(f"{name} should be one of {', '.join(options)}, not {value!r}")
    return options(value)


class _Rule(NamedTuple):
    fits: Callable[[Any], bool]
    wording: str
    kind: type | None = None
    """If being of this class is all that it asks."""


def _checked(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def checking(*arguments: object, **keywords: object) -> object:
        positions, rules = _signature(method)
        for name, value in (*zip(positions, arguments, strict=False), *keywords.items()):
            if name in rules and not rules[name].fits(value):
                raise StoreError(f"{name} should be {rules[name].wording}, not {_shown(value)}")
        return method(*arguments, **keywords)

    return checking


def _shown(value: object) -> str:
    """By type, since it may be a payload or a secret in the wrong place."""
    if isinstance(value, list | tuple):
        kinds = dict.fromkeys(type(each).__name__ for each in value)
        return f"{type(value).__name__} of {', '.join(kinds) or 'nothing'}"
    return "None" if value is None else type(value).__name__


@cache
def _signature(method: Callable[..., Any]) -> tuple[tuple[str, ...], dict[str, _Rule]]:
    parameters = inspect.signature(method).parameters
    annotations: dict[str, Any] = {}
    for name, parameter in parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            (options,) = get_args(parameter.annotation)
            annotations |= options.__annotations__
        elif parameter.annotation is not parameter.empty:
            annotations[name] = parameter.annotation
    rules = {name: rule for name, each in annotations.items() if (rule := _rule(each))}
    return tuple(parameters), rules


def _rule(annotation: Any) -> _Rule | None:
    """`None` if anything will do, or if the type is only named and so cannot be looked at."""
    kind, members = get_origin(annotation) or annotation, get_args(annotation)
    if kind in (Union, UnionType):
        return _either(members)
    if kind in (Iterable, Sequence):
        return _several(_rule(members[0]))
    if kind is tuple and ... not in members:
        return _pair(members)
    if kind is Any or not isinstance(kind, type):
        return None
    kind = str if issubclass(kind, StrEnum) else kind
    article = "an" if kind.__name__[0] in "AEIOU" else "a"
    wording = _WORDS.get(kind, f"{article} {kind.__name__}")
    return _Rule(_instance_of(kind), "None" if kind is NoneType else wording, kind)


def _instance_of(*kinds: type) -> Callable[[object], bool]:
    if int in kinds and bool not in kinds:  # To Python, True is an integer.
        return lambda value: isinstance(value, kinds) and not isinstance(value, bool)
    return lambda value: isinstance(value, kinds)


def _either(members: Sequence[Any]) -> _Rule | None:
    rules = [rule for rule in map(_rule, members) if rule]
    if len(rules) < len(members):
        return None
    *others, last = dict.fromkeys(rule.wording for rule in rules)
    wording = f"{', '.join(others)} or {last}" if others else last
    if len(kinds := [rule.kind for rule in rules if rule.kind]) == len(rules):
        return _Rule(_instance_of(*kinds), wording)
    return _Rule(lambda value: any(rule.fits(value) for rule in rules), wording)


def _several(item: _Rule | None) -> _Rule:
    def fits(value: object) -> bool:
        if item and isinstance(value, list | tuple | set):  # A generator could be read only once.
            return all(map(item.fits, value))
        return isinstance(value, Iterable) and not isinstance(value, str | bytes | dict)

    return _Rule(fits, f"a list in which each is {item.wording}" if item else "a list")


def _pair(members: Sequence[Any]) -> _Rule:
    rules = list(map(_rule, members))
    checks = [rule.fits if rule else _instance_of(object) for rule in rules]

    def fits(value: object) -> bool:
        if not isinstance(value, tuple | list) or len(value) != len(rules):
            return False
        return all(map(call, checks, value))

    return _Rule(fits, f"({', '.join(rule.wording if rule else 'any value' for rule in rules)})")
