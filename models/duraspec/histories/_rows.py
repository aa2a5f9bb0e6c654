"""The rows of a status history, with the machine's own state names and comparable times."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

from duraspec.core import DuraspecError
from duraspec.histories._cells import read_cells
from duraspec.histories._options import Options, plain
from duraspec.histories._times import Clock
from duraspec.wire import WireError

Moment: TypeAlias = tuple[int, int, str]
"""The time; then the tie-breaker, as a number or else as text."""

_NO_STATE = ("", "null", "none", "n")  # as `plain` spells them; "\N" is PostgreSQL's null
_PASSED_OVER = ""


class Row(NamedTuple):
    line: int
    key: str
    state: str
    moment: Moment | None
    names_source: bool
    source: str | None


class StateNames:
    """Finds the machine's state for a name in the file."""

    def __init__(self, states: Sequence[str], options: Options) -> None:
        self._states = states
        self._found: dict[str, str] = {}
        self._mapped: dict[str, str] = {}
        for theirs, ours in options.names.items():
            if ours and len(self._candidates(ours)) != 1:
                raise DuraspecError(f"--map: no state {ours!r}; the states are {', '.join(states)}")
            self._mapped[plain(theirs)] = self._candidates(ours)[0] if ours else _PASSED_OVER

    def state(self, name: str) -> str:
        if name not in self._found:
            self._found[name] = self._look_up(name)
        return self._found[name]

    def source(self, name: str) -> str | None:
        is_known = name in self._found or plain(name) in self._mapped or self._candidates(name)
        return None if not is_known and plain(name) in _NO_STATE else self.state(name)

    def _look_up(self, name: str) -> str:
        if plain(name) in self._mapped:
            return self._mapped[plain(name)]
        if len(candidates := self._candidates(name)) == 1:
            return candidates[0]
        raise ValueError(
            f"{name[:60]!r} is not one of the states {', '.join(candidates or self._states)}; "
            f"say which it is with --map '{name[:60]}=STATE'"
        )

    def _candidates(self, name: str) -> list[str]:
        if name in self._states:
            return [name]
        return [state for state in self._states if plain(state) == plain(name)]


def read_rows(path: Path, states: Sequence[str], options: Options) -> Iterator[Row]:
    names, clock = StateNames(states, options), Clock(options.time_format)
    is_ordered: bool | None = None
    for line, (key, state, source, time, tie) in read_cells(path, options):
        if not (key or state or source or time):
            continue
        try:
            if not key or not state:
                raise ValueError(f"the {'state' if key else 'key'} is empty")
            if (entered := names.state(state)) == _PASSED_OVER:
                continue
            moment = None if time is None and tie is None else _moment(clock, time, tie)
            if is_ordered is not None and is_ordered != (moment is not None):
                raise ValueError("some rows have a time and some have none")
            is_ordered = moment is not None
            left = None if source is None else names.source(source)
        except ValueError as error:
            raise WireError(f"{path}:{line}: {error}") from None
        yield Row(line, key, entered, moment, source is not None and left != _PASSED_OVER, left)


def _moment(clock: Clock, time: str | None, tie: str | None) -> Moment:
    if time == "":
        raise ValueError("the time is empty")
    at = 0 if time is None else clock.read(time)
    return (at, int(tie), "") if tie and tie.isdecimal() else (at, 0, tie or "")
