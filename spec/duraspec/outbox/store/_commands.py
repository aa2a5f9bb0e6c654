"""The store's commands, and the reasons for refusing them."""

from enum import StrEnum
from typing import ClassVar, TypeAlias

from duraspec.core import Data, Malformed, frozen
from duraspec.outbox._commands import Message
from duraspec.outbox._outcome import Outcome
from duraspec.outbox._record import State
from duraspec.outbox.store._state import Policy

DEFAULT_POLICY = Policy()


class Reason(StrEnum):
    """Why a store of deliveries refuses a command."""

    INVALID_INPUT = "invalid_input"
    NOT_OPEN = "not_open"
    UNKNOWN_DELIVERY = "unknown_delivery"
    ALREADY_EXISTS = "already_exists"
    IDEMPOTENCY_IDENTITY_MISMATCH = "idempotency_identity_mismatch"
    BACKLOG_FULL = "backlog_full"
    TIME_OVERFLOW = "time_overflow"
    STALE = "stale"
    DEADLINE_EXCEEDED = "deadline_exceeded"
    ALREADY_TERMINAL = "already_terminal"
    NOT_APPLICABLE = "not_applicable"


@frozen
class Open:
    """Create the store, or replace its whole policy."""

    type: ClassVar[str] = "store_open"
    namespace: str
    owner_id: str
    policy: Policy = DEFAULT_POLICY


@frozen
class Enqueue(Message):
    """Admit a message, or answer a repeat with the delivery that it made."""

    type: ClassVar[str] = "store_enqueue"
    now: int


@frozen
class Claim:
    """Lease the first due delivery, under a fresh token."""

    type: ClassVar[str] = "store_claim"
    now: int
    attempt_token: str


@frozen
class Begin:
    """Record that a claimed delivery is about to be sent."""

    type: ClassVar[str] = "store_begin"
    now: int
    delivery_id: str
    attempt_token: str


@frozen
class Heartbeat:
    """Extend a lease's visibility."""

    type: ClassVar[str] = "store_heartbeat"
    now: int
    delivery_id: str
    attempt_token: str
    transport_activity: Data | None = None


@frozen
class Settle:
    """Report the outcome of an attempt's send."""

    type: ClassVar[str] = "store_settle"
    now: int
    delivery_id: str
    attempt_token: str
    outcome: Outcome | Malformed


@frozen
class Defer:
    """Give the attempt back, and have the delivery come due again after `delay_ms`."""

    type: ClassVar[str] = "store_defer"
    now: int
    delivery_id: str
    attempt_token: str
    delay_ms: int
    message: str | None = None


@frozen
class Cancel:
    """Stop a delivery, or ask its sender to stop if the send has begun."""

    type: ClassVar[str] = "store_cancel"
    now: int
    delivery_id: str
    reason: str | None = None


@frozen
class OperatorRetry:
    """Queue a delivery again that was rejected, parked or dead-lettered."""

    type: ClassVar[str] = "store_operator_retry"
    now: int
    delivery_id: str


@frozen
class OperatorDeadLetter:
    """Give up on a delivery whose outcome is unknown."""

    type: ClassVar[str] = "store_operator_dead_letter"
    now: int
    delivery_id: str
    reason: str | None = None


@frozen
class OperatorSkip:
    """Let the later deliveries of an ordering key pass one that has failed."""

    type: ClassVar[str] = "store_operator_skip"
    now: int
    delivery_id: str


@frozen
class OperatorResend:
    """Send an acknowledged delivery again, under its id, with the policy's attempts anew."""

    type: ClassVar[str] = "store_operator_resend"
    now: int
    delivery_id: str


@frozen
class OperatorRetryNow:
    """Cut a backoff short."""

    type: ClassVar[str] = "store_operator_retry_now"
    now: int
    delivery_id: str


@frozen
class Pause:
    """Claim nothing for a destination until it is resumed."""

    type: ClassVar[str] = "store_pause"
    now: int
    destination: str


@frozen
class Resume:
    """End a destination's pause and its hold. Its rate limit stays."""

    type: ClassVar[str] = "store_resume"
    now: int
    destination: str


@frozen
class Hold:
    """Claim nothing for a destination for so long, or for longer if it is held already."""

    type: ClassVar[str] = "store_hold"
    now: int
    destination: str
    duration_ms: int


@frozen
class SetRate:
    """Limit a destination to one claim in `interval_us` microseconds, or lift its limit."""

    type: ClassVar[str] = "store_set_rate"
    now: int
    destination: str
    interval_us: int | None = None


@frozen
class Maintain:
    """The sweep: expire the leases that ran out, then delete what is past retention."""

    type: ClassVar[str] = "store_maintain"
    now: int


@frozen
class EnqueueBatch:
    """Admit all of the messages, or none."""

    type: ClassVar[str] = "store_enqueue_batch"
    now: int
    messages: tuple[Message, ...]


@frozen
class ClaimBatch:
    """Claim up to one due delivery for each token."""

    type: ClassVar[str] = "store_claim_batch"
    now: int
    attempt_tokens: tuple[str, ...]
    except_destinations: tuple[str, ...] = ()
    """Deliveries for these stay unclaimed, and spend no attempt."""


@frozen
class ClaimAndBegin(ClaimBatch):
    """Claim a batch, and begin each of its attempts in the same commit."""

    type: ClassVar[str] = "store_claim_and_begin"


@frozen
class Attempt:
    """A delivery's id, with the token of the attempt that holds it."""

    delivery_id: str
    attempt_token: str


@frozen
class Settlement(Attempt):
    """An attempt, with the outcome of its send."""

    outcome: Outcome | Malformed


@frozen
class BeginBatch:
    """Begin several attempts, each accepted or refused by itself."""

    type: ClassVar[str] = "store_begin_batch"
    now: int
    attempts: tuple[Attempt, ...]


@frozen
class SettleBatch:
    """Settle several attempts, each accepted or refused by itself."""

    type: ClassVar[str] = "store_settle_batch"
    now: int
    settlements: tuple[Settlement, ...]


@frozen
class Replies:
    """A scripted send that answers with an outcome."""

    result: ClassVar[str] = "reply"
    outcome: Outcome | Malformed
    elapsed_ms: int = 0


@frozen
class Throws:
    """A scripted send that raises an error."""

    result: ClassVar[str] = "throw"
    elapsed_ms: int = 0


@frozen
class Hangs:
    """A scripted send that never answers."""

    result: ClassVar[str] = "hang"


Script: TypeAlias = Replies | Throws | Hangs
"""What a scripted transport does with one send."""


@frozen
class DeliverNext:
    """Claim, begin, send and settle one delivery, over a scripted transport."""

    type: ClassVar[str] = "store_deliver_next"
    now: int
    attempt_token: str
    send: Script


@frozen
class Drain:
    """Deliver until nothing is open or the time is up, over a scripted transport."""

    type: ClassVar[str] = "store_drain"
    now: int
    attempt_token: str
    sends: tuple[Replies | Throws, ...]
    timeout_ms: int = 0
    poll_interval_ms: int = 50


@frozen
class List:
    """Ask for the receipts of deliveries, by sequence."""

    type: ClassVar[str] = "store_list"
    states: tuple[State, ...] | None = None
    limit: int = 100


@frozen
class Capacity:
    """Ask how much room the backlog has."""

    type: ClassVar[str] = "store_capacity"


@frozen
class ShowReceipt:
    """Ask for one delivery's receipt."""

    type: ClassVar[str] = "store_receipt"
    delivery_id: str


@frozen
class CleanupState:
    """Ask whether a delivery may still have a send under way."""

    type: ClassVar[str] = "store_cleanup_state"
    delivery_id: str


Change: TypeAlias = (
    Begin
    | Heartbeat
    | Settle
    | Cancel
    | OperatorRetry
    | OperatorDeadLetter
    | OperatorSkip
    | Defer
    | OperatorResend
    | OperatorRetryNow
)
"""The commands that change the one delivery that they name."""
Control: TypeAlias = Pause | Resume | Hold | SetRate
"""The commands that change the control of the one destination that they name."""
Batch: TypeAlias = EnqueueBatch | ClaimBatch | ClaimAndBegin | BeginBatch | SettleBatch
Query: TypeAlias = List | Capacity | ShowReceipt | CleanupState
Operation: TypeAlias = (
    Enqueue | Claim | Change | Maintain | Batch | DeliverNext | Drain | Query | Control
)
Command: TypeAlias = Open | Operation | Malformed
"""Any command of a store of deliveries, or JSON that is none."""
