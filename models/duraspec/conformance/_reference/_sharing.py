"""Scratch tables for `duraspec serve --db`, shared by the adapter processes of one run.

An adapter that is killed must find its tables again, and several at once must see the same ones.
So the prefix follows from the URL and the run, and the last adapter to leave drops the tables.
A file lock tells who is last, because the system releases it however its holder ends.
"""

import fcntl
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from duraspec.conformance._reference import Reference, is_in_memory
from duraspec.conformance._targets._process import RUN_VARIABLE
from duraspec.core import Machine, sha256
from duraspec.sql import ScratchDatabase
from duraspec.sql._database import SCRATCH


@contextmanager
def shared_reference(url: str, machines: Sequence[Machine[Any, Any]]) -> Iterator[Reference]:
    run = os.environ.get(RUN_VARIABLE, "")
    name = sha256(os.fsencode(f"{os.getuid()} {run} {url}"))[:12]
    path = Path(tempfile.gettempdir(), f"duraspec-{name}.lock")
    with ScratchDatabase(url, join=f"{SCRATCH}{name}_") as database, _held(path) as lock:
        database.upgrade()
        try:
            yield Reference(database, machines, shared=not is_in_memory(database))
        finally:
            if _is_last(lock):
                database.drop()
                database.engine.dispose()
                path.unlink()


def _held(path: Path) -> IO[bytes]:
    while True:
        lock = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600), "rb")
        fcntl.flock(lock, fcntl.LOCK_SH)
        if os.fstat(lock.fileno()).st_nlink:  # Else its last holder has just removed it.
            return lock
        lock.close()


def _is_last(lock: IO[bytes]) -> bool:
    fcntl.flock(lock, fcntl.LOCK_UN)  # Two that leave together must not each see the other.
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return bool(os.fstat(lock.fileno()).st_nlink)
