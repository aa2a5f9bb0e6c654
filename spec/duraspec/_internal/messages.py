"""The messages of the adapter protocol. Unknown members are ignored on both sides."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from duraspec._internal.decoding import WireError, describe
from duraspec.core import Json


class Message(BaseModel):
    model_config = ConfigDict(
        strict=True, frozen=True, use_attribute_docstrings=True, defer_build=True
    )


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


class EnqueueRequest(Numbered):
    """Add a job. This and the following requests belong to the level `guarantees`."""

    op: Literal["enqueue"]
    payload: str
    broker: str | None = None
    """For `workers` alone, as is the namespace: the URL to connect to."""
    namespace: str | None = None


class KeyedEnqueueRequest(Numbered):
    """Add a job under an idempotency key, or a message under an ordering key."""

    op: Literal["enqueue_once", "enqueue_in_order"]
    payload: str
    key: str


class TransactionRequest(Numbered):
    """Add a job within a transaction of the caller's, and commit or roll back."""

    op: Literal["enqueue_in_transaction"]
    payload: str
    commit: bool


class ClaimRequest(Numbered):
    """Ask for one job, as a new worker."""

    op: Literal["claim"]


class ClaimTogetherRequest(Numbered):
    """Have so many new workers each ask for one job, all at once."""

    op: Literal["claim_together"]
    workers: Annotated[int, Field(ge=1, le=64)]


class TogetherRequest(Numbered):
    """Carry out these requests, which have no ids, all at once."""

    op: Literal["together"]
    requests: Annotated[list[dict[str, Any]], Field(min_length=1, max_length=64)]
    delays: list[Annotated[float, Field(ge=0)]] = []
    """The seconds to wait before each. An adapter that ignores them finds fewer races."""


class TimeRequest(Numbered):
    """Let every lease and every wait before a retry run out; or two thirds of a lease pass."""

    op: Literal["lapse", "linger"]


class SettleRequest(Numbered):
    """Report as the worker of a claim would, whether or not it still holds the job."""

    op: Literal["settle"]
    claim: Any
    outcome: Literal["success", "retry", "fail"]
    error_text: str


class HeartbeatRequest(Numbered):
    """Renew the lease as the worker of a claim would."""

    op: Literal["heartbeat"]
    claim: Any


class JobRequest(Numbered):
    """Tell a job's state, cancel it, or remove it once it has finished."""

    op: Literal["observe", "cancel", "remove"]
    job: str | int
    broker: str | None = None
    """For `workers` alone, as is the namespace: the URL to connect to."""
    namespace: str | None = None


class NamespaceRequest(Numbered):
    """Set up one scenario's namespace, give the command of a worker in it, or delete it."""

    op: Literal["prepare", "worker", "clean"]
    broker: str
    namespace: str


class ServerRequest(Numbered):
    """Give the command of a scratch broker that listens on this port of 127.0.0.1."""

    op: Literal["server"]
    port: int
    folder: str
    """For its data. It is empty at first, and kept over a restart."""


class RestartRequest(Numbered):
    """Kill the dispatcher if it runs, and start one that sends to the URL."""

    op: Literal["restart"]
    url: str


class Declaration(Message):
    """What an implementation offers for one machine."""

    levels: list[str]
    features: list[str] = []
    reasons: bool = True
    """False for an implementation that does not say why it refuses."""
    omits: list[str] = []
    """Members that the implementation does not keep. They are not compared, at any depth."""
    validates: bool = True
    """False for an implementation that trusts its input. It is asked nothing ill-formed."""
    note: str = ""
    """Shown beside the verdict."""
    claims: list[str] = []
    """From here on, for the level `guarantees`: those that the system promises."""
    max_attempts: Annotated[int, Field(ge=1, le=100)] | None = None
    """How often a job is tried in all, the first time included."""
    patience: Annotated[float, Field(ge=0, le=3_600)] | None = None
    """The seconds for which the system may stay silent though it has work to hand out."""
    id_field: str = "webhook-id"
    """The header, or the member of a JSON body, that holds a pushed message's id."""
    max_crashes: Annotated[int, Field(ge=1, le=100)] | None = None
    """How many attempts may end in a crash or a lapse, if that has a limit of its own."""
    broker: str = ""
    """The URL of the broker or database of `workers`."""
    at_once: Annotated[int, Field(ge=1, le=1_000)] | None = None
    """How many scenarios of `workers` may run side by side."""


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


class DoneReply(Numbered):
    """It was tried. What came of it is judged by observing."""


class EnqueueReply(Numbered):
    """The answer to each kind of `enqueue`."""

    job: str | int | None = None
    """Its id. A duplicate may have none, and a dispatcher need give none."""


class Claimed(Message):
    """What one worker got."""

    job: str | int | None = None
    """Null if there was nothing to claim."""
    payload: str | None = None
    claim: Any = None
    """Anything. It comes back with `settle` and `heartbeat`. By default the job's id."""


class ClaimReply(Claimed, Numbered):
    """The answer to `claim`."""


class ClaimTogetherReply(Numbered):
    """The answer to `claim_together`."""

    claims: list[Claimed]


class TogetherReply(Numbered):
    """The answer to `together`."""

    replies: list[dict[str, Any]] = []
    """One for each request, in order. One that failed has an `error`."""


class ObserveReply(Numbered):
    """The answer to `observe`."""

    state: Literal["waiting", "held", "done", "dead", "gone"]
    error_text: str | None = None
    """What the system has kept of the job's last error."""


class CommandReply(Numbered):
    """The answer to `worker` and `server`."""

    command: list[str] | str
    """A string is split into words as a shell would, and run without one."""


class UnsupportedReply(Numbered):
    """The implementation lacks what was asked. Counted, and never a pass."""

    unsupported: Literal[True]


class ErrorReply(Numbered):
    """The adapter broke. The command may or may not have happened."""

    error: Annotated[str, Field(min_length=1)]


OF_GUARANTEES: dict[str, tuple[type[Numbered], type[Numbered]]] = {
    "enqueue": (EnqueueRequest, EnqueueReply),
    "enqueue_once": (KeyedEnqueueRequest, EnqueueReply),
    "enqueue_in_order": (KeyedEnqueueRequest, EnqueueReply),
    "enqueue_in_transaction": (TransactionRequest, EnqueueReply),
    "claim": (ClaimRequest, ClaimReply),
    "claim_together": (ClaimTogetherRequest, ClaimTogetherReply),
    "lapse": (TimeRequest, DoneReply),
    "linger": (TimeRequest, DoneReply),
    "settle": (SettleRequest, DoneReply),
    "heartbeat": (HeartbeatRequest, DoneReply),
    "observe": (JobRequest, ObserveReply),
    "cancel": (JobRequest, DoneReply),
    "remove": (JobRequest, DoneReply),
    "together": (TogetherRequest, TogetherReply),
    "restart": (RestartRequest, DoneReply),
    "prepare": (NamespaceRequest, DoneReply),
    "worker": (NamespaceRequest, CommandReply),
    "clean": (NamespaceRequest, DoneReply),
    "server": (ServerRequest, CommandReply),
}
REQUESTS: dict[str, type[Numbered]] = {
    "hello": HelloRequest,
    "step": StepRequest,
    "call": CallRequest,
    "reset": ResetRequest,
    "apply": ApplyRequest,
    "read": ReadRequest,
    **{op: request for op, (request, _) in OF_GUARANTEES.items()},
}
REPLIES: dict[str, type[Numbered]] = {
    "hello": HelloReply,
    "step": VerdictReply,
    "call": VerdictReply,
    "reset": ResetReply,
    "apply": VerdictReply,
    "read": ReadReply,
    **{op: reply for op, (_, reply) in OF_GUARANTEES.items()},
}
"""By the request's `op`. Any request may also get an `UnsupportedReply` or an `ErrorReply`."""

Kind = TypeVar("Kind", bound=Message)


def read_message(kind: type[Kind], document: Json) -> Kind:
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        raise WireError(describe(error)) from None
