"""Known failures: they still run, and one that no longer fails has to be struck off."""

import re
from collections.abc import Iterable
from fnmatch import translate
from pathlib import Path
from typing import Self

from duraspec.core import DuraspecError
from duraspec.wire import read_lines

_COMMENT = re.compile(r"(?:^|\s)#")
_UNFIT = re.compile(r"[\s#*\x00-\x1f\x7f-\x9f\ud800-\udfff]")
_LONGEST_PATTERN = 1_000


def failure_name(*parts: str) -> str:
    """A name that can stand on a line of the file as it is."""
    return _UNFIT.sub("_", "/".join(parts))[:_LONGEST_PATTERN]


class KnownFailures:
    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self._patterns = dict.fromkeys(patterns)
        self._wild = {each: _compiled(each) for each in self._patterns if "*" in each}
        self.used: set[str] = set()
        """The patterns that have matched a failure."""

    @classmethod
    def read(cls, path: Path | str | None) -> Self:
        patterns = []
        for number, line in read_lines(Path(path)) if path else ():
            pattern = _COMMENT.split(line, maxsplit=1)[0].strip()
            if len(pattern) > _LONGEST_PATTERN or _UNFIT.search(pattern.replace("*", "")):
                raise DuraspecError(
                    f"{path}:{number}: write one name a line, of at most {_LONGEST_PATTERN:,} "
                    "characters and without spaces; a comment begins with #"
                )
            if pattern:
                patterns.append(pattern)
        return cls(patterns)

    def covers(self, name: str) -> bool:
        matching = {pattern for pattern, wild in self._wild.items() if wild.match(name)}
        matching |= {name} if name in self._patterns else set()
        self.used |= matching
        return bool(matching)

    def stale(self, left_out: Iterable[str]) -> list[str]:
        """The patterns that matched nothing, but for those about the checks that were left out."""
        unused = [each for each in self._patterns if each not in self.used]
        prefixes = list(left_out)
        return [each for each in unused if not any(_may_be_under(each, it) for it in prefixes)]


def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(translate(re.sub(r"[\[?]", r"[\g<0>]", pattern)))


def _may_be_under(pattern: str, prefix: str) -> bool:
    fixed, wild, _ = pattern.partition("*")
    return fixed.startswith(prefix) or (bool(wild) and prefix.startswith(fixed))
