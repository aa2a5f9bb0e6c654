"""The values that every machine is made of, how a check ends, and the root of all exceptions."""

import importlib
from dataclasses import FrozenInstanceError, dataclass
from enum import Enum, StrEnum
from types import ModuleType
from typing import Generic, NoReturn, Self, TypeVar, dataclass_transform

from duraspec.core._building import quicken
from duraspec.core._json import Data

Class = TypeVar("Class")
State_co = TypeVar("State_co", covariant=True)
Effect_co = TypeVar("Effect_co", covariant=True)
Reason_co = TypeVar("Reason_co", bound=Enum, covariant=True)


def _refuse(_record: object, name: str, _value: object) -> None:
    raise FrozenInstanceError(f"cannot assign to field {name!r}")


@dataclass_transform(frozen_default=True)
def frozen(cls: type[Class]) -> type[Class]:
    """Make a frozen, slotted dataclass: it compares and hashes by value."""
    made = dataclass(frozen=True, slots=True)(cls)
    # Python 3.11's own refusal is a TypeError for an unknown name, which breaks `Class[T](...)`.
    made.__setattr__ = _refuse  # type: ignore[method-assign]
    quicken(made)
    return made


@frozen
class Accepted(Generic[State_co, Effect_co]):
    """The result of a command that was taken. Store `state` before performing any `effects`."""

    state: State_co
    effects: tuple[Effect_co, ...] = ()

    def unwrap(self) -> Self:
        """Give this result. Where a refusal would be a bug, write `step(...).unwrap().state`."""
        return self


@frozen
class Rejected(Generic[Reason_co]):
    """The result of a command that was refused, and so changed nothing."""

    reason: Reason_co

    def unwrap(self) -> NoReturn:
        """Raise `UnwrapError`, since a refusal has no state."""
        raise UnwrapError(self.reason)


@frozen
class Malformed:
    """JSON that does not fit its declared type, kept so that the right guard can refuse it.

    A field or command typed `T | Malformed` decodes to this instead of failing.
    `data` is `None` when the field was missing.
    """

    data: Data | None = None

    @property
    def type(self) -> str:
        """The tag of a malformed command."""
        document = self.data.value if self.data else None
        return str(document.get("type", "")) if isinstance(document, dict) else ""


class Verdict(StrEnum):
    """How a check of any kind ends."""

    HELD = "held"
    INCONCLUSIVE = "inconclusive"
    """A bound was hit, or nothing was checked. This is never a pass."""
    VIOLATED = "violated"

    @property
    def exit_status(self) -> int:
        return {Verdict.HELD: 0, Verdict.VIOLATED: 1, Verdict.INCONCLUSIVE: 3}[self]


class DuraspecError(Exception):
    """A problem that its message explains in full. Commands print it and exit with status 2."""


class UnwrapError(DuraspecError):
    """`unwrap` was called on the result of a command that was refused for `reason`."""

    def __init__(self, reason: Enum) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"the command was refused: {self.reason.value}"


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DuraspecError(
            f"{module} is not installed: install duraspec with its extra [{extra}]"
        ) from error
