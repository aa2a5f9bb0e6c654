"""An adapter that runs as a child process."""

import os
import secrets
import subprocess

from duraspec.conformance._targets._pipes import PipeConnection
from duraspec.conformance._targets._target import (
    DEFAULT_TIMEOUT_SECONDS,
    AdapterError,
    Connection,
    Target,
)

RUN_VARIABLE = "DURASPEC_RUN"
"""The same in every adapter process of one run, so that they can name a store of their own."""


class ProcessTarget(Target):
    """A shell command that speaks the protocol on stdin and stdout."""

    def __init__(self, command: str, *, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> None:
        self._command = command
        self._timeout = timeout
        self._run = secrets.token_hex(6)
        self.arguments = ("--exec", command)

    def connect(self) -> Connection:
        pipe = subprocess.PIPE
        try:
            child = subprocess.Popen(
                self._command,
                shell=True,
                env={**os.environ, RUN_VARIABLE: self._run},
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                bufsize=0,
                start_new_session=True,  # so that its own children can be ended with it
            )
        except (OSError, ValueError) as error:
            raise AdapterError(f"the adapter did not start: {error}") from None
        if child.stdin is None or child.stdout is None or child.stderr is None:
            raise AssertionError("all three streams are pipes")
        return PipeConnection(child, (child.stdin, child.stdout, child.stderr), self._timeout)
