"""Checks of the options that users give."""

from datetime import timedelta

from duraspec.core import DuraspecError, is_integer


def seconds(duration: timedelta, name: str, *, may_be_zero: bool = False) -> float:
    least = timedelta(microseconds=0 if may_be_zero else 1)
    if not isinstance(duration, timedelta) or duration < least:
        raise DuraspecError(f"{name} should be a positive timedelta, not {duration!r}")
    return duration.total_seconds()


def count(value: int, name: str, most: int) -> int:
    if not is_integer(value, 1, most):
        raise DuraspecError(f"{name} should be a whole number from 1 to {most:,}, not {value!r}")
    return value


def require(value: object, kind: type, name: str) -> None:
    if not isinstance(value, kind):
        raise DuraspecError(f"{name} should be of type {kind.__name__}, not {type(value).__name__}")
