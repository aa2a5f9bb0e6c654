"""What every way of reaching an implementation provides."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence

from duraspec.core import DuraspecError, Json

DEFAULT_TIMEOUT_SECONDS = 30.0

message_line = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
"""ASCII only, so that no line reader splits at U+2028 or guesses an encoding."""


class AdapterError(DuraspecError):
    """The adapter hung, died or broke the protocol. That says nothing of its implementation."""


def excerpt(text: str, most: int = 200) -> str:
    return text if len(text) <= most else f"{text[:most]}..."


def without_password(url: str) -> str:
    """Reports get published, so the commands in them hide what a URL may hold."""
    url = re.sub(r"(://[^/:@]*):.*@", r"\1:***@", url)
    return re.sub(r"(?i)([?&]\w*(?:password|passwd|secret|token|key)=)[^&]*", r"\1***", url)


class Connection(ABC):
    """One running adapter."""

    @abstractmethod
    def exchange(self, requests: Sequence[Json]) -> list[Json]:
        """The reply to each request, in order. Several may be in flight at once."""

    @abstractmethod
    def close(self) -> None: ...

    def fault(self, problem: str) -> AdapterError:
        """An error that also tells what is known of the adapter's last moments."""
        return AdapterError(f"the adapter {problem}")

    def kill(self, during: Json = None, after_seconds: float = 0) -> Json:
        """End the adapter with SIGKILL, if given a request then shortly after sending it.

        Returns the reply if one came in time, else `None`.
        """
        raise NotImplementedError


class Target(ABC):
    """An implementation to check."""

    arguments: tuple[str, ...] = ()
    """The command-line options that name it."""
    can_be_killed = True
    runs_in_process = False
    implied_features: frozenset[str] = frozenset()

    @abstractmethod
    def connect(self) -> Connection: ...

    def spawn(self) -> Connection:
        """One more adapter on the same store, running independently of the others."""
        return self.connect()
