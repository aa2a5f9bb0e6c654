"""Requests, answers and stored records with one thing wrong: one for each check of a driver."""

from collections.abc import Iterator

from duraspec import exact
from duraspec.core import Data, replace
from duraspec.exact import ItemState
from duraspec.worlds._data import Pick, longest_text
from duraspec.worlds._exact import _apis as apis
from duraspec.worlds._exact import _data as data


def invalid_requests(sound: exact.Request, pick: Pick) -> Iterator[exact.Request]:
    digest, index = pick(data.BAD_DIGESTS), pick(data.BAD_INDEXES)
    match sound:
        case exact.AppendRequest(items=(first, *_)):
            yield from (replace(sound, batch_id=digest), replace(sound, index=index))
            yield from (replace(sound, items=()), replace(sound, items=(first, first)))
            yield replace(sound, items=(replace(first, item_action_id=digest),))
            for document_id in ("", longest_text(513)):
                yield replace(sound, items=(replace(first, document_id=document_id),))
        case exact.DocumentRequest():
            yield from (replace(sound, index=index), replace(sound, document_id=""))
        case exact.IndexRequest():
            yield from (replace(sound, name=""), replace(sound, resource_spec=None))
        case _:
            yield exact.GenericRequest(digest)


def misshapen(truth: object) -> Iterator[object]:
    """Answers of the right type. Some pass at one call and fail at another."""
    match truth:
        case exact.Batch():
            yield from _misshapen_batches(truth)
        case exact.DocumentTicket() | exact.IndexTicket():
            yield from (replace(truth, locator=each) for each in data.BAD_LOCATORS)
            yield replace(truth, semantic_digest="x")
        case exact.DocumentAnswer() | exact.IndexAnswer():
            yield replace(truth, locator=apis.locator(3))
            yield replace(truth, state="unheard_of")
            if truth.mutation_outcome is not None:
                yield replace(truth, mutation_outcome=None)
        case exact.GenericAnswer():
            yield replace(truth, state="unheard_of")
        case Data():
            yield None
    match truth:
        case exact.IndexTicket():
            yield from (replace(truth, resource_spec=Data("{}")), replace(truth, expires_at=0))
        case exact.DocumentAnswer(mutation_outcome=None):
            yield replace(truth, source=Data.of({"a": 1}))
        case exact.IndexAnswer(resource=exact.Resource()):
            yield replace(truth, resource=None)


def _misshapen_batches(batch: exact.Batch) -> Iterator[exact.Batch]:
    first, last = batch.items
    flawed = (
        *(replace(last, locator=each) for each in (None, *data.BAD_LOCATORS)),
        *(replace(last, semantic_digest=each) for each in (None, "x")),
        replace(last, retry_safety="unsafe"),
        replace(last, sequence=1),
        replace(last, primary_term=1),
        replace(last, state=ItemState.REPLAYED),
        replace(last, error=Data.of({"message": apis.SECRET})),
    )
    yield from (replace(batch, items=(first, each)) for each in flawed)
    yield from (replace(batch, items=(first,)), replace(batch, items=(last, first)))
    yield replace(batch, batch_id="9" * 64)
    yield replace(batch, index=replace(apis.INDEX, incarnation="9" * 32))


def unsound_records(sound: exact.Record) -> tuple[exact.Record, ...]:
    """What a broken store might show in place of a record that is not terminal."""
    return (
        replace(sound, format_version=3),
        replace(sound, request_sha256="9" * 64),
        replace(sound, effect_deadline_unix_millis=apis.DEADLINE + 1),
        replace(sound, revision=1),
        replace(sound, phase=exact.Phase.TERMINAL),
    )
