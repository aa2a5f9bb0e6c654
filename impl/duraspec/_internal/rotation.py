"""Credentials that change while a process runs: a keyring of the specification, with a clock.

The keyring knows each credential by a digest, and decides which are accepted. This module keeps
the credentials themselves beside it, and follows the files that they come from.
"""

import logging
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import ClassVar, Generic, Self, TypeAlias, TypeVar

from duraspec import credentials
from duraspec._internal.clock import current_clock
from duraspec.core import MAX_SAFE_INTEGER, Accepted, DuraspecError, is_integer
from duraspec.credentials import Confirm, Forget, Grant, Keyring, Publish, Reason, Verify
from duraspec.saga import Authority

Value = TypeVar("Value")
FilePath: TypeAlias = str | os.PathLike[str]

OVERLAP = timedelta(seconds=60)

_LIMITS = credentials.MACHINE.limits
_LOOK_EVERY_MS = 1_000
_MOST_FILE_BYTES = 1 << 20

log = logging.getLogger("duraspec.workers")

# One for all, so that a transport can be pickled, and a fork never inherits it from another thread.
_LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
    )


class Rotating(ABC, Generic[Value]):
    """Credentials of one kind. Any thread may use them."""

    _noun: ClassVar[str]
    _lock = _LOCK

    def __init__(self, overlap: timedelta | float) -> None:
        self._overlap_ms = overlap_ms(overlap)
        self._ring = Keyring(0, (), ())
        self._values: dict[str, Value] = {}
        self._files: Sequence[Path] = ()
        self._texts: Sequence[str] = ()
        self._looked_at = 0
        self._complaint = ""

    def __repr__(self) -> str:
        return f"<{type(self).__name__}, generation {self._ring.generation}>"

    def reload(self) -> None:
        """Read the files now, and not at the next use. If they will not do, raise and keep all."""
        with self._lock:
            since, self._looked_at = self._looked_at, now()
            texts = [read_text(each) for each in self._files]
            if texts != list(self._texts):
                # A process that was idle grants no longer an overlap than a busy one would have.
                changed_at = max(since, self._looked_at - min(map(_age_ms, self._files)))
                self._load(texts, changed_at)
                self._texts = texts
            self._complaint = ""

    @abstractmethod
    def _load(self, texts: Sequence[str], at: int) -> None:
        """Publish what the files hold, or raise `DuraspecError` and change nothing."""

    def _follow(self, files: Sequence[Path]) -> None:
        self._files = files
        self.reload()

    def _refresh(self) -> None:
        """Files that are broken or half written leave the credentials as they were."""
        with self._lock:
            if self._files and not 0 <= now() - self._looked_at < _LOOK_EVERY_MS:
                try:
                    self.reload()
                except DuraspecError as error:
                    if self._complaint != str(error):
                        log.warning("the %s stay as they were: %s", self._noun, error)
                    self._complaint = str(error)

    def _publish(self, values: Mapping[str, Value], at: int, overlap: int | None = None) -> None:
        with self._lock:
            command = Publish(at, tuple(values), overlap or self._overlap_ms)
            result = credentials.step(self._ring, command)
            if isinstance(result, Accepted):
                self._values.update(values)
                self._ring = result.state
                self._forget()
                if self._ring.generation > 1:
                    log.info(
                        "new %s are in use, as generation %d", self._noun, self._ring.generation
                    )
            elif result.reason is Reason.TOO_MANY_KEYS:
                raise DuraspecError(
                    f"over {_LIMITS['unexpired earlier keys']} earlier {self._noun} would be in "
                    "their overlap: wait until one has expired, or remove fewer at once"
                )
            elif result.reason is not Reason.UNCHANGED:
                raise DuraspecError(f"give 1 to {_LIMITS['listed keys']} {self._noun}")

    def _oldest_pending(self) -> int | None:
        """When the oldest entry was written that a stream may yet bring."""
        return None

    def _forget(self) -> None:
        with self._lock:
            oldest, at = self._oldest_pending(), now()
            result = credentials.step(self._ring, Forget(at, oldest and min(oldest, at)))
            if isinstance(result, Accepted):
                self._ring = ring = result.state
                held = (*ring.listed, *(each.key for each in ring.earlier))
                self._values = {name: self._values[name] for name in held}

    def _accepted(self) -> dict[str, Value]:
        """What a message that arrives now may use, by digest. The first is the current one."""
        with self._lock:
            self._refresh()
            return {name: self._values[name] for name in credentials.accepted(self._ring, now())}

    def _grant(self, name: str, age_ms: int | None = None) -> Callable[[], Authority] | None:
        """Freeze the grant for a message that this credential vouches for, if it is accepted."""
        with self._lock:
            self._refresh()
            at = now()
            written_at = None if age_ms is None else min(max(at - age_ms, 0), at)
            result = credentials.step(self._ring, Verify(at, name, written_at))
        return partial(self._confirm, *result.effects) if isinstance(result, Accepted) else None

    def _confirm(self, grant: Grant) -> Authority:
        """A store judges expiry by its own clock, so it is told only "never" or "long ago"."""
        with self._lock:
            self._refresh()
            holds = isinstance(credentials.step(self._ring, Confirm(now(), grant)), Accepted)
            return Authority(grant.generation, self._ring.generation, MAX_SAFE_INTEGER * holds)


class Listed(Rotating[Value]):
    """Credentials that are given as texts, or in a file with one on each line."""

    def __init__(self, *values: str, overlap: timedelta | float = OVERLAP) -> None:
        super().__init__(overlap)
        self._publish(self._given(values), now())

    @classmethod
    def from_file(cls, path: FilePath, *, overlap: timedelta | float = OVERLAP) -> Self:
        """Take them from a file, and follow it: a change is noticed within a second."""
        made = cls.__new__(cls)
        Rotating.__init__(made, overlap)
        made._follow([file_named(path, "path")])
        return made

    def rotate(self, *values: str, overlap: timedelta | float | None = None) -> None:
        """Replace the list. Whatever leaves it is still accepted for the overlap."""
        if self._files:
            raise DuraspecError(f"these {self._noun} follow {self._files[0]}: change that file")
        self._publish(self._given(values), now(), None if overlap is None else overlap_ms(overlap))

    @abstractmethod
    def _read(self, text: str, where: str) -> tuple[str, Value]:
        """One credential with its digest. An error says `where`, and never quotes the text."""

    def _given(self, values: Sequence[str]) -> dict[str, Value]:
        return dict(
            self._read(each.strip() if isinstance(each, str) else "", f"argument {number}")
            for number, each in enumerate(values, 1)
        )

    def _load(self, texts: Sequence[str], at: int) -> None:
        lines = enumerate((line.partition("#")[0].strip() for line in texts[0].splitlines()), 1)
        path = self._files[0]
        found = dict(self._read(text, f"{path}, line {number}") for number, text in lines if text)
        if not found:
            raise DuraspecError(f"{path} holds no {self._noun}")
        self._publish(found, at)


def now() -> int:
    """Milliseconds on a clock that never goes back, with room before its start for old entries."""
    return 2**45 + int(current_clock().monotonic() * 1000)


def overlap_ms(overlap: timedelta | float) -> int:
    seconds = overlap.total_seconds() if isinstance(overlap, timedelta) else overlap
    longest = _LIMITS["milliseconds of an overlap"]
    is_number = isinstance(seconds, float) or is_integer(seconds)
    if not (is_number and 1 <= seconds * 1000 <= longest):
        raise DuraspecError("overlap should be a timedelta or seconds, from 1 ms to an hour")
    return round(seconds * 1000)


def file_named(path: FilePath, option: str) -> Path:
    """An error does not quote what may be the secret itself, given in place of its file."""
    name = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(name, str) or not name.isprintable() or _looks_secret(name):
        raise DuraspecError(f"{option} should be the path of a file, and not its content")
    return Path(name).expanduser().absolute()


def _looks_secret(name: str) -> bool:
    is_long_word = len(name) >= 64 and name.replace("+", "").replace("=", "").isalnum()
    is_pem = "-----" in name or name.startswith("LS0tLS")  # The same dashes, in base64.
    return (is_long_word or is_pem) and not os.path.exists(name)  # noqa: PTH110 (it never raises)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(_MOST_FILE_BYTES + 1)
    except OSError as error:
        raise DuraspecError(f"{path}: {error.strerror}") from None
    if len(content) > _MOST_FILE_BYTES:
        raise DuraspecError(f"{path} is larger than 1 MiB")
    if b"\0" not in content:
        # Other bytes matter only in comments, and in the descriptions around a PEM block.
        return content.decode("utf-8-sig", errors="replace")
    raise DuraspecError(
        f"{path} is binary or UTF-16: save it as UTF-8 text, and convert DER or PKCS #12 to PEM"
    )


def _age_ms(path: Path) -> int:
    """How long ago the file or a link on the way to it changed. No copy carries that time over."""
    with suppress(OSError):
        links = [each.lstat() for each in (path, *path.parents) if each.is_symlink()]
        changed_ns = max(each.st_ctime_ns for each in (path.stat(), *links))
        return max(0, current_clock().now() - changed_ns // 1_000_000)
    return 0
