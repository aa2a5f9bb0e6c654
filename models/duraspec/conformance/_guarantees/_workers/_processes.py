"""The processes that a run starts. No other is ever signalled."""

import asyncio
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

import psutil

from duraspec.conformance._guarantees._workers import _supervisor

_LOG_BYTES = 2_000


class ProcessTree:
    """A command and all its descendants, under a supervisor."""

    def __init__(
        self, command: Sequence[str], variables: Mapping[str, str], on_exit: Callable[[], object]
    ) -> None:
        self._on_exit = on_exit
        self._main: psutil.Process | None = None
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (it lives until the tree has ended)
        self._ended = asyncio.Event()
        self.last_output = ""
        (self._output, output), (input_, self._input) = os.pipe(), os.pipe()
        try:
            self._supervisor = subprocess.Popen(
                [sys.executable, "-P", _supervisor.__file__, *command],
                env={**os.environ, **variables},
                stdin=input_,
                stdout=output,
                stderr=self._log,
                # Ctrl-C is for us alone. A session of its own would also escape `nice`.
                process_group=0,
            )
        finally:
            os.close(output)
            os.close(input_)
        asyncio.get_running_loop().add_reader(self._output, self._read)

    @property
    def status(self) -> int | None:
        return self._supervisor.returncode

    @property
    def last_line(self) -> str:
        return self.last_output.rpartition("\n")[2][-200:]

    async def kill(self) -> None:
        if self.status is None:
            with suppress(BrokenPipeError):
                os.write(self._input, b"\n")
        await self._ended.wait()

    def pause(self) -> None:
        if self.status is None:
            _supervisor.stop_descendants(self._supervisor.pid)

    def signal_all(self, number: int) -> None:
        _supervisor.send(self._processes(), number)

    def signal_main(self, number: int) -> None:
        _supervisor.send(filter(None, [self._main]), number)

    def kill_owner_of(self, port: int) -> bool:
        """Kill the one process that has a connection from this local port."""
        for process in self._processes():
            with suppress(psutil.Error):
                if any(each.laddr.port == port for each in process.net_connections("tcp4")):
                    process.send_signal(signal.SIGKILL)
                    return True
        return False

    def _processes(self) -> list[psutil.Process]:
        return _supervisor.descendants(self._supervisor.pid) if self.status is None else []

    def _read(self) -> None:
        if pid := os.read(self._output, 32):
            with suppress(psutil.NoSuchProcess):
                self._main = psutil.Process(int(pid))
            return
        asyncio.get_running_loop().remove_reader(self._output)
        self._supervisor.wait()
        with self._log as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
            self.last_output = log.read().decode(errors="replace").strip()
        os.close(self._output)
        os.close(self._input)
        self._ended.set()
        self._on_exit()
