"""Comparing one reply with what is expected, within what the target has declared."""

import copy
import json
from typing import Any, Self

from duraspec._internal.messages import Declaration
from duraspec.core import Json, Latitude, Machine
from duraspec.wire import Difference, Matcher, expectation, machine_codec

# `==` alone would take True for 1, and 1 for 1.0.
_spelled = json.JSONEncoder(sort_keys=True, check_circular=False).encode


def expectation_after(before: Json, shape: Any, answer: Json) -> Json:
    """An expectation leaves out an absent member of an optional feature, unless `before` had it."""
    has_state = "state" in answer
    return expectation(shape, _with_cleared(shape, answer, {"state": before} if has_state else {}))


def _with_cleared(shape: Any, document: Json, before: Json) -> Json:
    if not isinstance(document, dict | list) or type(document) is not type(before):
        return document
    if document == before:
        return document
    shape = shape.narrowed(document)
    if isinstance(document, list):
        if len(document) != len(before):  # Then the items do not pair up.
            return document
        return [_with_cleared(shape.item(at), it, before[at]) for at, it in enumerate(document)]
    assert isinstance(before, dict)
    return document | {
        name: _with_cleared(inner, document.get(name), before[name])
        for name, inner in shape.members(document).items()
        if before.get(name) is not None
    }


class Comparer:
    """Follows one history, because latitude lasts from its command on."""

    def __init__(
        self, machine: Machine[Any, Any], declaration: Declaration, *, exact_numbers: bool
    ) -> None:
        self._wire = machine_codec(machine)
        self._reasons = declaration.reasons
        self._exact_numbers = exact_numbers
        self._matcher = Matcher(exact_numbers=exact_numbers)
        self._remembers = False
        if declaration.omits:
            self.grant(Latitude(ignored=frozenset(declaration.omits)))

    def __copy__(self) -> Self:
        """For another continuation of the same history."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _matcher=copy.deepcopy(self._matcher))
        return twin

    def grant(self, latitude: Latitude) -> None:
        self._matcher.grant(latitude)
        self._remembers |= bool(latitude.by_order)

    def with_expectation(
        self, expect: Json, reply: Json, before: Json = None, function: str | None = None
    ) -> list[Difference]:
        """`before` is the target's own state, which a refusal must leave as it was."""
        if function is None and reply["ok"] and reply.get("effects") is None:
            reply = {**reply, "effects": []}
        if expect["ok"] or (reply["ok"] and (self._reasons or function is not None)):
            return self._matcher.differences(self._wire.reply_shape(function), expect, reply)
        if reply["ok"]:  # without reasons, a refusal may be a silent "nothing happened"
            silent = not self.changes(before, reply.get("state")) and not reply["effects"]
            return (
                [] if silent else self._matcher.differences(self._wire.reply_shape(), expect, reply)
            )
        if self._reasons and expect.get("reason", reply.get("reason")) != reply.get("reason"):
            return [Difference("reason", expect["reason"], reply.get("reason"))]
        return []

    def with_answer(
        self, answer: Json, reply: Json, before: Json = None, function: str | None = None
    ) -> list[Difference]:
        """As strict as can be: what the specification's own answer lacks must be absent."""
        if answer["ok"] and reply["ok"]:
            if not self._remembers and self._is_same(answer, reply):
                return []
            answer = expectation_after(before, self._wire.reply_shape(function), answer)
        return self.with_expectation(answer, reply, before, function)

    def changes(self, before: Json, after: Json) -> list[Difference]:
        """How two of the target's own states differ."""
        if before == after:
            return []
        shape, matcher = self._wire.reply_shape(), Matcher(exact_numbers=self._exact_numbers)
        was = expectation(shape, {"ok": True, "state": before})
        return matcher.differences(shape, was, {"ok": True, "state": after})

    def _is_same(self, answer: Json, reply: Json) -> bool:
        mine = {name: reply.get(name) for name in answer}
        return mine == answer and _spelled(mine) == _spelled(answer)
