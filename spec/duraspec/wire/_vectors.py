"""Vector files: JSON Lines, one trace or call a line. Fixtures and saved failures use them too."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from duraspec._internal.decoding import WireError, describe
from duraspec.core import Json
from duraspec.wire._reading import parse_json, read_lines


def _has_verdict(expect: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(expect.get("ok"), bool):
        raise ValueError("ok should be true or false")
    return expect


_Expect = Annotated[dict[str, Any], AfterValidator(_has_verdict)]


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, defer_build=True)


class TraceStep(_Strict):
    """One command of a trace, with the answer that is expected."""

    command: dict[str, Any]
    expect: _Expect
    key: str = "a"
    """Which of several independent states the command is for."""
    restart: bool = False
    """A store is killed and started again between its answer and the reading of its state."""
    interrupt: bool = False
    """A store is killed during this last command, which may happen wholly or not at all."""
    process: int | None = None
    """Last steps that have one run at once, each process its own. `expect` shows one order."""


class _Case(_Strict):
    machine: str
    name: str
    requires: list[str] = []
    """Optional features without which an implementation is not asked this case."""


class Violation(_Strict):
    """What a trace is a counterexample to, and in which of its machine's explorations."""

    property: str
    exploration: int = Field(default=0, ge=0)
    deep: bool = False
    definition: str | None = None
    """The file of the saga that was explored, if it was a user's."""
    loop_from: int | None = Field(default=None, ge=0)
    """For liveness: so many steps lead into the loop, and the others go round it once."""


class Trace(_Case):
    """Commands applied one after another, from the state `given` or from nothing."""

    given: Any = None
    steps: list[TraceStep] = Field(min_length=1)
    violates: Violation | None = None


class Call(_Case):
    """One call of a named pure function."""

    function: str
    input: dict[str, Any]
    expect: _Expect


Case = Trace | Call
"""One line of a vector file: a trace or a call."""


def read_cases(path: Path) -> Iterator[tuple[int, Case]]:
    """The cases of a file, each with its line number."""
    for number, line in read_lines(path):
        if not line.strip():
            continue
        try:
            case = _case(line)
        except WireError as error:
            raise WireError(f"{path}:{number}: {error}") from None
        yield number, case


def _case(line: str) -> Case:
    # A lone bracket opens a JSON array, or a case that was spread over many lines.
    document = None if line.strip() in ("[", "{") else parse_json(line)
    if not isinstance(document, dict):
        raise WireError("a case should be a JSON object, whole on one line")
    try:
        return Call(**document) if "function" in document else Trace(**document)
    except ValidationError as error:
        raise WireError(describe(error)) from None


def case_line(case: Case) -> str:
    """A case as one line of a vector file, without its line feed."""
    return json.dumps(case, separators=(",", ":"), default=_without_defaults)


def _without_defaults(model: BaseModel) -> Json:
    fields = type(model).model_fields
    return {name: value for name, value in model if value != fields[name].default}
