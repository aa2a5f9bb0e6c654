"""Vector files: JSON Lines, one trace or call a line. Fixtures and saved failures use them too."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError

from duraspec.core import Json
from duraspec.wire._codec import WireError, describe
from duraspec.wire._reading import parse_json, read_lines


def _has_verdict(expect: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(expect.get("ok"), bool):
        raise ValueError("ok should be true or false")
    return expect


_Expect = Annotated[dict[str, Any], AfterValidator(_has_verdict)]


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)


class TraceStep(_Strict):
    command: dict[str, Any]
    expect: _Expect


class _Case(_Strict):
    machine: str
    name: str
    requires: list[str] = []
    """Optional features without which an implementation is not asked this case."""


class Trace(_Case):
    """Commands applied one after another, from the state `given` or from nothing."""

    given: Any = None
    steps: list[TraceStep] = Field(min_length=1)


class Call(_Case):
    """One call of a named pure function."""

    function: str
    input: dict[str, Any]
    expect: _Expect


Case = Trace | Call


def read_cases(path: Path) -> Iterator[tuple[int, Case]]:
    """The cases of a file, each with its line number."""
    for number, line in read_lines(path):
        if not line.strip():
            continue
        try:
            case = _case(parse_json(line))
        except WireError as error:
            raise WireError(f"{path}:{number}: {error}") from None
        yield number, case


def _case(document: Json) -> Case:
    if not isinstance(document, dict):
        raise WireError("a case should be a JSON object, one on each line")
    try:
        return Call(**document) if "function" in document else Trace(**document)
    except ValidationError as error:
        raise WireError(describe(error)) from None


def case_line(case: Case) -> str:
    """A case as one line of a vector file, without its line feed."""
    fields = {name: value for name, value in case if value != type(case).model_fields[name].default}
    return json.dumps(fields, separators=(",", ":"), default=dict)
