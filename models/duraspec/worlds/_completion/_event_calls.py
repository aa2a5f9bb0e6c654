"""Calls of the functions that build and judge events: one for each rule, and a case either side."""

import json
from collections.abc import Iterator

from duraspec import completion
from duraspec.completion import Kind
from duraspec.core import Data, Json, replace
from duraspec.worlds._completion import _data as data
from duraspec.worlds._data import Pick, longest_text
from duraspec.worlds._world import FunctionCall

TIMES = (
    "2024-02-29T12:00:00.000Z",
    "0000-02-29t00:00:00z",
    "2016-12-31T23:59:60Z",
    "2017-01-01T05:29:60.1234567890+05:30",
)
_BAD_TIMES = (
    "2023-02-29T12:00:00Z",
    "1900-02-29T12:00:00Z",
    "2016-12-30T23:59:60Z",
    "2024-01-01 00:00:00Z",
    "2024-01-01T00:00:00",
    "2024-01-01T00:00:00.Z",
    "2024-01-01T24:00:00Z",
    "2024-01-01T00:00:00+24:00",
    "\N{FULLWIDTH DIGIT TWO}024-01-01T00:00:00Z",
)
_PARENTS = (
    data.TRACEPARENT.upper(),
    data.TRACEPARENT.replace("00-", "01-"),
    data.TRACEPARENT.replace("0af7", "0000"),
    data.TRACEPARENT.replace("b7ad", "0000"),
)
_STATES = ("a=1,a=2", "A=1", "a=", "1a=b", "a=b=c", "," * 31, "," * 32, f"a={'x' * 257}")
_SPELLINGS = ("a%2Fb", "%2f", "%41", "a b", "%FF", "%00", "%", "", "%EF%B7%90", "x" * 513)


def event_calls(pick: Pick) -> Iterator[FunctionCall]:
    scope, target = data.scope(pick), data.target(pick)
    execution = data.execution(scope, target, pick)
    for each in (execution, *data.invalid_executions(execution, pick)):
        yield FunctionCall(completion.build_event, execution=each)
    yield FunctionCall(completion.event_id, target=target)
    yield FunctionCall(completion.result_ref, scope=scope, target=target)
    yield FunctionCall(completion.encode_correlation, value=pick(data.CORRELATION_KEYS))
    yield FunctionCall(completion.decode_correlation, value=pick(_SPELLINGS))

    event = data.event(scope, replace(target, kind=Kind.TASK), pick)
    variants = [data.altered(event, **changes) for changes in _changes(pick)]
    yield FunctionCall(completion.event_bytes, event=event)
    for variant in (event, *variants, pick((Data.of([]), Data.of(event.value | {"time": None})))):
        yield FunctionCall(completion.validate_event, event=variant)
    spaced = json.dumps(dict(reversed(event.value.items())), indent=1)
    for text in (spaced, pick((pick(variants).text, '{"id":"a",' + event.text[1:]))):
        yield FunctionCall(completion.decode_event, text=text)


def _changes(pick: Pick) -> Iterator[dict[str, Json]]:
    """In the order of the checks, to a task's event."""
    yield pick(({"specversion": "1"}, {"Up": "a"}, {"id": ""}, {"extra": 2**31}, {"id": "a\0"}))
    yield pick(({"extra": "x" * 16_384}, {"subject": ""}, {"extra": 0.5}, {"source": None}))
    yield {"time": pick(TIMES)}
    yield {"time": pick(_BAD_TIMES)}
    yield {"traceparent": pick((None, *_PARENTS)), "tracestate": "a=1"}
    yield {"traceparent": data.TRACEPARENT, "tracestate": pick(_STATES)}
    yield pick(({"data": {}}, {"extra": -(2**31)}, {"datacontenttype": "application/json"}))
    yield {pick(("time", "subject", "ldgstate", "ldgresultref", "ldgrunid", "ldgtaskid")): None}
    yield {"source": "urn:other"}
    yield {"ldgstate": "running"}
    yield {"type": "com.ledgence.task.completed.v2"}
    yield {"type": "com.ledgence.workflow.completed.v1"}
    yield {pick(("id", "subject", "ldgresultref", "ldgtenantid", "ldgtaskid")): "other"}
    yield {pick(("ldgattemptid", "ldgworkflowid")): pick(("", longest_text(129), 1))}
    yield pick(
        (
            {"ldgparentworkflowid": "a", "ldgrootworkflowid": None},
            {"ldgworkflowid": "a", "ldgparentworkflowid": "b", "ldgrootworkflowid": "a"},
            {"ldgworkflowid": "a", "ldgactivationid": "other"},
        )
    )
    yield {"ldgstate": "cancelled", "ldgattemptid": "a"}
    yield {"ldgcorrelationkey": pick((None, *_SPELLINGS)), "ldgcorrelationkeyencoding": "percent"}
    yield {"ldgcorrelationkey": pick(_SPELLINGS), "ldgcorrelationkeyencoding": pick((None, "hex"))}
