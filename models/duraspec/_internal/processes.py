"""Work on several cores: the one way in which the checkers start processes of their own.

Worlds, scenarios and adapters hold functions that cannot be pickled, so each process is a fork and
inherits its work. Only requests and replies travel. No process outlives its parent.
"""

import fcntl
import multiprocessing
import os
import signal
import traceback
from collections.abc import Callable, Generator, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Generic, NoReturn, Self, TypeVar

from duraspec.core import DuraspecError

Request = TypeVar("Request")
Reply = TypeVar("Reply")

_SECONDS_TO_CLEAN_UP = 10
_MOST_AHEAD = 256
"""Replies that may wait for a slower one before them."""


class ProcessLostError(DuraspecError):
    """A process ended without its reply."""


def usable_cores() -> int:
    """How many processes can run at once. A daemonic process may start none."""
    if multiprocessing.current_process().daemon:
        return 1
    usable = getattr(os, "sched_getaffinity", None)
    return len(usable(0)) if usable else os.cpu_count() or 1


class Forks(Generic[Request, Reply]):
    """Copies of this process. Each answers its own requests with `function`, in turn."""

    def __init__(self, function: Callable[[Request], Reply], count: int) -> None:
        self._function = function
        self._processes: list[BaseProcess] = []
        self._pipes: list[Connection] = []
        self.unanswered = [0] * count
        """For each fork, how many of its replies are yet to be received."""

    def __enter__(self) -> Self:
        context = multiprocessing.get_context("fork")
        try:
            for _ in self.unanswered:
                ours, theirs = context.Pipe()
                self._pipes.append(ours)
                with theirs:
                    process = context.Process(target=self._serve, args=(theirs,))
                    process.start()
                self._processes.append(process)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        """Work in progress is interrupted, and has a while to remove what it made."""
        for process in self._processes:
            process.terminate()
        for process in self._processes:
            process.join(_SECONDS_TO_CLEAN_UP)
            process.kill()
            process.join()
        for pipe in self._pipes:
            pipe.close()

    def send(self, fork: int, request: Request) -> None:
        self.unanswered[fork] += 1
        with suppress(ConnectionError):  # `receive` will tell
            self._pipes[fork].send(request)

    def receive(self) -> tuple[int, Reply | Exception]:
        """The next fork to answer, and what `function` returned or raised there."""
        busy = [pipe for pipe, count in zip(self._pipes, self.unanswered, strict=True) if count]
        ready = wait(busy)
        fork = next(at for at, pipe in enumerate(self._pipes) if pipe in ready)
        self.unanswered[fork] -= 1
        try:
            return fork, self._pipes[fork].recv()
        except (EOFError, ConnectionError):
            raise ProcessLostError(
                "a process was killed, perhaps for memory; try --processes 1"
            ) from None

    def _serve(self, pipe: Connection) -> None:
        with suppress(KeyboardInterrupt, EOFError, ConnectionError):
            for inherited in self._pipes:
                inherited.close()
            _stop_with_parent()
            while True:
                request = pipe.recv()
                try:
                    pipe.send(self._function(request))
                except Exception as error:
                    error.add_note(traceback.format_exc())  # A traceback cannot be pickled.
                    pipe.send(error)


def _stop_with_parent() -> None:
    """Ctrl-C is the parent's to handle. If it is killed, the end of its pipe raises SIGIO here."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, _ignore)
    for number in (signal.SIGTERM, signal.SIGIO):
        signal.signal(number, _stop)
    parent = multiprocessing.parent_process()
    assert parent
    fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)


def _ignore(*_: object) -> None:
    """Unlike `SIG_IGN`, this does not pass to the programs that a fork starts."""


def _stop(*_: object) -> NoReturn:
    for number in (signal.SIGTERM, signal.SIGIO):
        signal.signal(number, _ignore)  # A second one must not cut the cleaning up short.
    raise KeyboardInterrupt


def side_by_side(
    function: Callable[[Request], Reply],
    requests: Iterable[Request],
    processes: int,
    on_reply: Callable[[], object] = lambda: None,
) -> Generator[Reply, None, None]:
    """As `map`: the same replies in the same order, up to the first exception in that order.

    `on_reply` is called as each arrives, in whatever order. Close the iterator to stop early.
    """
    if processes < 2:
        for reply in map(function, requests):
            on_reply()
            yield reply
        return
    waiting, given = enumerate(requests), 0
    working_on: dict[int, int] = {}
    early: dict[int, Reply | Exception] = {}
    with Forks(function, processes) as forks:
        while True:
            idle = [fork for fork in range(processes) if fork not in working_on]
            for fork, (position, request) in zip(
                idle if len(early) < _MOST_AHEAD else (), waiting, strict=False
            ):
                working_on[fork] = position
                forks.send(fork, request)
            if given in early:
                if isinstance(due := early.pop(given), Exception):
                    raise due
                given += 1
                yield due
            elif working_on:
                fork, arrived = forks.receive()
                early[working_on.pop(fork)] = arrived
                on_reply()
            else:
                return
