"""A saga's logs as JSON text.

A transition reads what the last one wrote, and changes an entry or two. So recent texts are
remembered, or a saga would cost the square of its length.
"""

import json
from typing import Any

from duraspec.core import canonical_json
from duraspec.wire import codec

_MOST_REMEMBERED_CHARACTERS = 500_000


class LogColumn:
    """Reads and writes tuples of one type. They are immutable, so threads may share them."""

    def __init__(self, entry_type: Any) -> None:
        self._entry_type = entry_type
        self._logs: dict[str, tuple[Any, ...]] = {}
        self._texts: dict[object, str] = {}
        self._characters = 0

    def read(self, text: str) -> Any:
        if text == "[]":
            return ()
        log = self._logs.get(text)
        if log is None:
            log = codec(tuple[self._entry_type, ...]).decode(json.loads(text))  # type: ignore[name-defined]
            self._remember(text, log)
        return log

    def write(self, log: tuple[Any, ...] | None) -> str:
        if not log:
            return "[]"
        text = f"[{','.join(map(self._entry_text, log))}]"
        self._remember(text, log)
        return text

    def _entry_text(self, entry: object) -> str:
        text = self._texts.get(entry)
        if text is None:
            text = self._texts[entry] = canonical_json(codec(self._entry_type).encode(entry))
        return text

    def _remember(self, text: str, log: tuple[Any, ...]) -> None:
        self._characters += len(text)
        if self._characters > _MOST_REMEMBERED_CHARACTERS:
            self._logs, self._texts, self._characters = {}, {}, 0
        else:
            self._logs[text] = log
