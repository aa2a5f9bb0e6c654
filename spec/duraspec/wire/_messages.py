"""The messages of the adapter protocol. Unknown members are ignored on both sides."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from pydantic.json_schema import models_json_schema

from duraspec.core import Json
from duraspec.wire._codec import SCHEMA_DIALECT, WireError, describe

PROTOCOL_VERSION = 1


class Message(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, use_attribute_docstrings=True)


class Numbered(Message):
    id: int
    """A reply repeats the number of its request."""


class HelloRequest(Numbered):
    """The first request to every adapter process."""

    op: Literal["hello"]
    protocol: int


class StepRequest(Numbered):
    """Apply a command to the state given, and keep nothing."""

    op: Literal["step"]
    machine: str
    state: Any = None
    command: dict[str, Any]


class CallRequest(Numbered):
    """Call one of the machine's named functions."""

    op: Literal["call"]
    machine: str
    function: str
    input: dict[str, Any]


class ResetRequest(Numbered):
    """Forget the state under every key."""

    op: Literal["reset"]


class ApplyRequest(Numbered):
    """Apply a command to the state kept under a key, and commit before replying."""

    op: Literal["apply"]
    machine: str
    key: str
    command: dict[str, Any]


class ReadRequest(Numbered):
    """Give the committed state under a key."""

    op: Literal["read"]
    machine: str
    key: str


class Declaration(Message):
    """What an implementation offers for one machine."""

    levels: list[str]
    features: list[str] = []
    reasons: bool = True
    """False for an implementation that does not say why it refuses."""
    omits: list[str] = []
    """Members that the implementation does not keep. They are not compared, at any depth."""
    note: str = ""
    """Shown beside the verdict."""


class HelloReply(Numbered):
    """Who the implementation is, and what it may be asked."""

    protocol: int
    name: str = ""
    version: str = ""
    machines: dict[str, Declaration]


class VerdictReply(Numbered):
    """The answer to `step`, `call` or `apply`."""

    ok: bool
    reason: str | None = None
    state: Any = None
    """After an accepted `step`: the whole new state."""
    effects: list[Any] | None = None
    value: Any = None
    """After an accepted `call`."""


class ResetReply(Numbered):
    """Nothing is kept any more."""


class ReadReply(Numbered):
    """The answer to `read`."""

    state: Any = None
    """Null if nothing exists under the key."""


class UnsupportedReply(Numbered):
    """The implementation lacks what was asked. Counted, and never a pass."""

    unsupported: Literal[True]


class ErrorReply(Numbered):
    """The adapter broke. The command may or may not have happened."""

    error: Annotated[str, Field(min_length=1)]


REQUESTS: dict[str, type[Numbered]] = {
    "hello": HelloRequest,
    "step": StepRequest,
    "call": CallRequest,
    "reset": ResetRequest,
    "apply": ApplyRequest,
    "read": ReadRequest,
}
REPLIES: dict[str, type[Numbered]] = {
    "hello": HelloReply,
    "step": VerdictReply,
    "call": VerdictReply,
    "reset": ResetReply,
    "apply": VerdictReply,
    "read": ReadReply,
}
"""By the request's `op`. Any request may also get an `UnsupportedReply` or an `ErrorReply`."""

Kind = TypeVar("Kind", bound=Message)


def read_message(kind: type[Kind], document: Json) -> Kind:
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        raise WireError(describe(error)) from None


def protocol_schema() -> Json:
    """JSON Schema of every message, under `$defs`."""
    messages = dict.fromkeys([*REQUESTS.values(), *REPLIES.values(), UnsupportedReply, ErrorReply])
    _, schema = models_json_schema([(message, "validation") for message in messages])
    return {"$schema": SCHEMA_DIALECT, "title": f"adapter protocol {PROTOCOL_VERSION}", **schema}
