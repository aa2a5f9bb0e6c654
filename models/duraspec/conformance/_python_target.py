"""An adapter that is a Python object, in this process or in a fork of it."""

import gc
import json
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import IO, NoReturn

from duraspec._internal.adapter_session import (
    DEFAULT_TIMEOUT_SECONDS,
    AdapterError,
    Connection,
    ForkSafe,
    Target,
    message_line,
)
from duraspec.conformance._process_target import PipeConnection
from duraspec.conformance._server import Responder, serve
from duraspec.core import DuraspecError, Json


class PythonTarget(Target):
    """A target in Python: `factory()` returns an object with a method for each request.

    For the features `restart` and `concurrent` the factory is called again in forked processes.
    """

    implied_features = frozenset({"exact_numbers"})
    runs_in_process = True

    def __init__(
        self,
        factory: Callable[[], object],
        *,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
        arguments: Sequence[str] | None = None,
    ) -> None:
        self._factory = factory
        self._timeout = timeout
        self._inputs: list[IO[bytes]] = []
        self._has_run_here = False
        name = getattr(factory, "__qualname__", "factory")
        named = ("--python", f"{getattr(factory, '__module__', 'module')}:{name}")
        self.arguments = named if arguments is None else tuple(arguments)

    def connect(self) -> Connection:
        self._has_run_here = True
        try:
            with _alarm() as arm:
                arm(self._timeout)
                return _DirectConnection(Responder(self._factory), self._timeout)
        except _Overdue:
            raise AdapterError(f"the adapter did not start within {self._timeout:g} s") from None
        except DuraspecError:
            raise
        except (Exception, SystemExit) as error:
            raise AdapterError(f"the adapter did not start: {error!r}") from error

    def spawn(self) -> Connection:
        requests, replies, log = os.pipe(), os.pipe(), os.pipe()
        self._inputs = [each for each in self._inputs if not each.closed]
        if self._has_run_here and not isinstance(self, ForkSafe):
            gc.collect()  # SQLite forbids carrying a connection across a fork, even a lost one.
            self._has_run_here = False
        if (pid := os.fork()) == 0:
            # An adapter sees the end of its input only if no sibling holds that pipe open.
            for inherited in (requests[1], *(each.fileno() for each in self._inputs)):
                os.close(inherited)
            self._serve_in_child(requests[0], replies[1], log[1])
        for theirs in (requests[0], replies[1], log[1]):
            os.close(theirs)
        os.setpgid(pid, pid)
        pipes = (
            os.fdopen(requests[1], "wb", 0),
            os.fdopen(replies[0], "rb", 0),
            os.fdopen(log[0], "rb", 0),
        )
        self._inputs.append(pipes[0])
        return PipeConnection(_Fork(pid), pipes, self._timeout)

    def _serve_in_child(self, requests: int, replies: int, log: int) -> NoReturn:
        status = 1
        try:
            os.dup2(log, 1)
            os.dup2(log, 2)
            serve(self._factory, os.fdopen(requests, "rb"), os.fdopen(replies, "wb"))
            status = 0
        except Exception:
            os.write(log, traceback.format_exc().encode(errors="replace"))
        finally:
            os._exit(status)  # the parent's exit handlers are not the child's to run


class ScratchTarget(PythonTarget, ForkSafe):
    """A target whose adapter and store we made, so that we can make more."""

    another: Callable[[], AbstractContextManager[Target]] | None = None
    """One like it, on a store of its own."""


class _Fork:
    def __init__(self, pid: int) -> None:
        self.pid = pid
        self._status: int | None = None

    def poll(self) -> int | None:
        return self._reap(os.WNOHANG)

    def wait(self) -> int:
        return self._reap(0) or 0

    def _reap(self, options: int) -> int | None:
        if self._status is None:
            pid, status = os.waitpid(self.pid, options)
            self._status = os.waitstatus_to_exitcode(status) if pid else None
        return self._status


class _Overdue(BaseException):
    """Not an `Exception`, so that the adapter's own handlers let it through."""


class _DirectConnection(Connection):
    def __init__(self, responder: Responder, timeout: float) -> None:
        self._responder = responder
        self._timeout = timeout

    def exchange(self, requests: Sequence[Json]) -> list[Json]:
        # Both ways pass through text, so that neither side can alter the other's objects.
        replies = []
        try:
            with _alarm() as arm:
                for request in requests:
                    arm(self._timeout)
                    replies.append(self._responder.reply(json.loads(message_line(request))))
        except _Overdue:
            raise self.fault(f"did not answer {request['op']} within {self._timeout:g} s") from None
        except SystemExit as error:  # Its status must not pass for the run's.
            raise self.fault(f"exited before it answered {request['op']}") from error
        return [json.loads(reply) for reply in replies]

    def close(self) -> None:
        try:
            self._responder.close()
        except Exception as error:
            raise self.fault(f"did not close: {error!r}") from error


@contextmanager
def _alarm() -> Iterator[Callable[[float], object]]:
    """Gives a function that sets a deadline, unless the timer is not ours to use."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield lambda _seconds: None
        return
    previous = signal.signal(signal.SIGALRM, _interrupt)
    try:
        yield lambda seconds: signal.setitimer(signal.ITIMER_REAL, seconds)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def _interrupt(*_: object) -> NoReturn:
    raise _Overdue
