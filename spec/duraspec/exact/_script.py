"""`run`: one invocation played against a script of replies, as the vectors do.

On the wire a reply repeats its call's `type`, and the script's `kind` says what a `value` is.
The classes here spell that out; to a driver each is just a `Reply`.
"""

from collections.abc import Iterable
from dataclasses import KW_ONLY, fields
from enum import StrEnum
from typing import Any, ClassVar, Literal, TypeAlias

from duraspec.core import Data, Flat, Malformed, Rejected, frozen
from duraspec.exact._append import AppendRequest
from duraspec.exact._calls import Call, Error, Reply
from duraspec.exact._data import Batch, Kind
from duraspec.exact._document import DocumentAnswer, DocumentRequest
from duraspec.exact._driver import advance, start
from duraspec.exact._generic import GenericAnswer, GenericRequest
from duraspec.exact._index import FoundIndex, IndexAnswer, IndexRequest
from duraspec.exact._invocation import Finished, Invocation, Request
from duraspec.exact._preparations import DocumentTicket, IndexTicket
from duraspec.exact._record import Record
from duraspec.exact._results import Observation
from duraspec.exact._session import Options


@frozen
class ClockReply(Reply):
    value: int | Malformed | None = None
    _: KW_ONLY
    type: Literal["clock"]


@frozen
class StoreReply(Reply):
    value: Record | Malformed | None = None
    _: KW_ONLY
    type: Literal["load", "cas"]


@frozen
class LookupReply(Reply):
    value: FoundIndex | Malformed | None = None
    _: KW_ONLY
    type: Literal["lookup"]


@frozen
class ObserveReply(Reply):
    value: Observation | Malformed | None = None
    _: KW_ONLY
    type: Literal["observe"]


@frozen
class BatchReply(Reply):
    value: Batch | Malformed | None = None
    _: KW_ONLY
    type: Literal["prepare", "submit", "resolve"]


@frozen
class DocumentTicketReply(Reply):
    value: DocumentTicket | Malformed | None = None
    _: KW_ONLY
    type: Literal["prepare"]


@frozen
class DocumentReply(Reply):
    value: DocumentAnswer | Malformed | None = None
    _: KW_ONLY
    type: Literal["submit", "resolve"]


@frozen
class IndexTicketReply(Reply):
    value: IndexTicket | Malformed | None = None
    _: KW_ONLY
    type: Literal["prepare"]


@frozen
class IndexReply(Reply):
    value: IndexAnswer | Malformed | None = None
    _: KW_ONLY
    type: Literal["submit", "resolve"]


@frozen
class GenericTicketReply(Reply):
    value: Data | None = None
    _: KW_ONLY
    type: Literal["prepare"]


@frozen
class GenericReply(Reply):
    value: GenericAnswer | Malformed | None = None
    _: KW_ONLY
    type: Literal["submit", "resolve"]


_AnyKind: TypeAlias = ClockReply | StoreReply | LookupReply | ObserveReply


@frozen
class AppendScript:
    kind: ClassVar[Kind] = Kind.APPEND
    request: AppendRequest | Malformed
    replies: tuple[_AnyKind | BatchReply, ...]


@frozen
class DocumentScript:
    kind: ClassVar[Kind] = Kind.DOCUMENT
    request: DocumentRequest | Malformed
    replies: tuple[_AnyKind | DocumentTicketReply | DocumentReply, ...]


@frozen
class IndexScript:
    kind: ClassVar[Kind] = Kind.INDEX
    request: IndexRequest | Malformed
    replies: tuple[_AnyKind | IndexTicketReply | IndexReply, ...]


@frozen
class GenericScript:
    kind: ClassVar[Kind] = Kind.GENERIC
    request: GenericRequest | Malformed
    replies: tuple[_AnyKind | GenericTicketReply | GenericReply, ...]


Script: TypeAlias = AppendScript | DocumentScript | IndexScript | GenericScript


class ScriptFault(StrEnum):
    SCRIPT_MISMATCH = "script_mismatch"


@frozen
class Transcript:
    calls: tuple[Call, ...]
    finished: Flat[Finished]


def run(
    script: Flat[Script], request_sha256: str, cluster_id: str, collection_id: str, options: Options
) -> Transcript | Rejected[ScriptFault]:
    """Play one invocation. Each call takes the script's next reply; spare ones are ignored."""
    if isinstance(script.request, Malformed):
        return Transcript((), Finished(None, Error.INVALID_INPUT, None))
    state = start(Invocation(script.request, request_sha256, cluster_id, collection_id, options))
    calls: list[Call] = []
    replies = iter(script.replies)
    while not isinstance(state, Finished):
        reply = next(replies, None)
        if reply is None or reply.type != state.call.type:
            return Rejected(ScriptFault.SCRIPT_MISMATCH)
        calls.append(state.call)
        state = advance(state, reply)
    return Transcript(tuple(calls), state)


_SHARED = {
    "clock": ClockReply,
    "load": StoreReply,
    "cas": StoreReply,
    "lookup": LookupReply,
    "observe": ObserveReply,
}
_BY_KIND: dict[Kind, tuple[Any, Any, Any]] = {
    Kind.APPEND: (AppendScript, BatchReply, BatchReply),
    Kind.DOCUMENT: (DocumentScript, DocumentTicketReply, DocumentReply),
    Kind.INDEX: (IndexScript, IndexTicketReply, IndexReply),
    Kind.GENERIC: (GenericScript, GenericTicketReply, GenericReply),
}


def script_of(request: Request, exchanges: Iterable[tuple[Call, Reply]]) -> Script:
    """The script that replays a conversation."""
    script_class, prepare_class, answer_class = _BY_KIND[request.kind]
    classes = _SHARED | {"prepare": prepare_class, "submit": answer_class, "resolve": answer_class}
    replies = tuple(
        classes[call.type](
            type=call.type, **{field.name: getattr(reply, field.name) for field in fields(Reply)}
        )
        for call, reply in exchanges
    )
    script: Script = script_class(request, replies)
    return script
