"""How one case went."""

from dataclasses import dataclass, field

from duraspec.conformance._report import Race
from duraspec.conformance._session import is_answer
from duraspec.core import Json
from duraspec.wire import Case, Difference


@dataclass
class Outcome:
    """A case ends at its first wrong reply, which is then the last of `replies`."""

    case: Case
    replies: list[Json] = field(default_factory=list)
    """At level `store`, each has the `state` that was read after it."""
    differences: list[Difference] = field(default_factory=list)
    disturbed_key: str | None = None
    """A key whose state changed although no command was for it."""
    race: Race | None = None
    """The commands that ran at once after `replies`, if no order explains them."""
    unknown_outcomes: int = 0
    obstacle: Json = None
    """A reply that was no answer, to a request other than the case's own."""

    @property
    def _last(self) -> Json:
        return self.obstacle or (self.replies[-1] if self.replies else {})

    @property
    def unsupported(self) -> bool:
        return self._last.get("unsupported") is True

    @property
    def error(self) -> str | None:
        error = self._last.get("error")
        return None if error is None else str(error)

    @property
    def passed(self) -> bool:
        return not self.differences and self.race is None and is_answer(self._last)
