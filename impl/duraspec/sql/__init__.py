"""The reference implementation: every machine, stored in SQLite, PostgreSQL, MariaDB or MySQL."""

from duraspec.sql._capability import Capabilities
from duraspec.sql._completion import CompletionLease, Completions
from duraspec.sql._database import AuditEntry, Database
from duraspec.sql._errors import (
    CommitUnknownError,
    CorruptRowError,
    RejectedError,
    RetryableError,
    SchemaError,
    StoreError,
    UnavailableError,
)
from duraspec.sql._exact import KeyedRecord, RecoveryRecords
from duraspec.sql._fault import (
    AttemptEndedError,
    BatchAttempt,
    BatchStep,
    FaultBudgets,
    SkippedItem,
)
from duraspec.sql._inbox import Inbox, InboxTransaction
from duraspec.sql._notifications import Listener
from duraspec.sql._outbox import (
    Attempt,
    Changed,
    Due,
    Enqueued,
    MessageOptions,
    Outbox,
    PastAttempt,
    ReceiptPage,
    Swept,
)
from duraspec.sql._participant import (
    GateRecord,
    HandlerCall,
    Handling,
    InboxEntry,
    Participant,
    ReplayGuard,
)
from duraspec.sql._saga import Sagas, SagaTimes
from duraspec.sql._scratch import ScratchDatabase

__all__ = [
    "Attempt",
    "AttemptEndedError",
    "AuditEntry",
    "BatchAttempt",
    "BatchStep",
    "Capabilities",
    "Changed",
    "CommitUnknownError",
    "CompletionLease",
    "Completions",
    "CorruptRowError",
    "Database",
    "Due",
    "Enqueued",
    "FaultBudgets",
    "GateRecord",
    "HandlerCall",
    "Handling",
    "Inbox",
    "InboxEntry",
    "InboxTransaction",
    "KeyedRecord",
    "Listener",
    "MessageOptions",
    "Outbox",
    "Participant",
    "PastAttempt",
    "ReceiptPage",
    "RecoveryRecords",
    "RejectedError",
    "ReplayGuard",
    "RetryableError",
    "SagaTimes",
    "Sagas",
    "SchemaError",
    "ScratchDatabase",
    "SkippedItem",
    "StoreError",
    "Swept",
    "UnavailableError",
]
