"""The SQL reference as a target.

Each other module here is named after a machine, and has a class `Binding(database)` that maps the
machine's commands onto the public API of its store.
"""

import fcntl
import importlib
import os
import pkgutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import IO, Any

from duraspec._internal.adapter_session import DEFAULT_TIMEOUT_SECONDS, Target, without_password
from duraspec._internal.connections import running_loop
from duraspec._internal.features import EXACT_NUMBERS
from duraspec._internal.levels import CONCURRENT, RESTART
from duraspec.conformance._process_target import RUN_VARIABLE
from duraspec.conformance._python_target import PythonTarget, ScratchTarget
from duraspec.conformance._server import Specification, serve
from duraspec.core import Json, Machine, Rejected, sha256
from duraspec.sql import Database, ScratchDatabase
from duraspec.wire import MACHINE_NAMES, MachineCodec, machine_codec, machine_named

_MODULES = {module.name for module in pkgutil.iter_modules(__path__)}
STORED = tuple(name for name in MACHINE_NAMES if name in _MODULES)
_NO_STORE = "it has no SQL store of its own, so the specification is checked against its properties"


class Reference(Specification):
    """The stores at level `store`. A given machine that has none is answered at `transition`."""

    name = "duraspec reference"

    def __init__(
        self, database: ScratchDatabase, machines: Sequence[Machine[Any, Any]] = (), *, shared: bool
    ) -> None:
        """`shared` says that other processes can reach the same tables."""
        ours = [each.name for each in machines if each.name in STORED and _is_ours(each)]
        super().__init__(*(each for each in machines if each.name not in ours))
        self.machines = {name: {**self.machines[name], "note": _NO_STORE} for name in self._given}
        self.version = f"{version('duraspec')} on {database.engine.dialect.name}"
        self._database, self._shared = database, shared
        self._unchanged = _ReadSinceCommit(database)
        self._bindings: dict[str, Any] = {}
        features = {EXACT_NUMBERS, *((RESTART, CONCURRENT) if shared else ())}
        for name in ours if machines else STORED:
            declared = sorted(features.union(self._binding(name).features))
            self.machines[name] = {"levels": ["store"], "features": declared}

    def reset(self) -> None:
        self._database.empty()
        self._bindings.clear()

    def apply(self, machine: str, key: str, command: Json) -> Json:
        binding, wire = self._binding(machine), _wire(machine)
        result = binding.apply(key, wire.decode_command(command))
        if isinstance(result, Rejected):
            return wire.encode_result(result)
        return {"ok": True, "effects": wire.effects.encode(result)}

    def read(self, machine: str, key: str) -> Json:
        states = self._unchanged.states()
        if (machine, key) not in states:
            states[machine, key] = _wire(machine).state.encode(self._binding(machine).read(key))
        return states[machine, key]

    def close(self) -> None:
        self._unchanged.close()
        if self._shared:  # Only the connections: the next adapter uses the same object and tables.
            Database.close(self._database)

    def _binding(self, machine: str) -> Any:
        if machine not in STORED:
            raise NotImplementedError
        if machine not in self._bindings:
            module = importlib.import_module(f"{__name__}.{machine}")
            self._bindings[machine] = module.Binding(self._database)
        return self._bindings[machine]


class _ReadSinceCommit:
    """The states that were read from an SQLite file since anybody last changed it.

    Many commands are refused, and reading a state costs as much as a command. The file itself says
    whether it has changed, so a refusal that writes is still caught.
    """

    def __init__(self, database: ScratchDatabase) -> None:
        is_file = database.engine.dialect.name == "sqlite" and not _is_in_memory(database)
        # SQLite counts only the commits of other connections, so this one is kept for asking.
        self._watcher = database.engine.raw_connection() if is_file else None
        self._version: object = None
        self._states: dict[tuple[str, str], Json] = {}

    def states(self) -> dict[tuple[str, str], Json]:
        if self._watcher is None:
            return {}
        cursor = self._watcher.cursor()
        cursor.execute("PRAGMA data_version")
        if (version := cursor.fetchall()) != self._version:
            self._version, self._states = version, {}
        return self._states

    def close(self) -> None:
        if self._watcher is not None:
            self._watcher.close()


def _is_ours(machine: Machine[Any, Any]) -> bool:
    return machine is machine_named(machine.name)


def _wire(machine: str) -> MachineCodec[Any, Any]:
    return machine_codec(machine_named(machine))


def _is_in_memory(database: ScratchDatabase) -> bool:
    url = database.engine.url
    return url.get_backend_name() == "sqlite" and url.database in (None, "", ":memory:")


@contextmanager
def reference_target(
    url: str | None = None,
    machines: Sequence[Machine[Any, Any]] = (),
    *,
    timeout: float = DEFAULT_TIMEOUT_SECONDS,
) -> Iterator[Target]:
    """The SQL reference as a target, on scratch tables that are dropped afterwards.

    Without a URL they are in a temporary SQLite file. Without `machines` it declares every store.
    """
    with ScratchDatabase(url) as scratch:
        adapter = partial(Reference, scratch, machines, shared=not _is_in_memory(scratch))
        arguments = ("--db", without_password(url or "sqlite:///duraspec-scratch.db"))
        if running_loop():  # The adapter runs a loop of its own, which it can only do in a fork.
            yield PythonTarget(adapter, timeout=timeout, arguments=arguments)
            return
        target = ScratchTarget(adapter, timeout=timeout, arguments=arguments)
        # Tables in one SQLite file would all wait for its one write lock.
        if url is None or scratch.engine.dialect.name != "sqlite":
            target.another = partial(reference_target, url, machines, timeout=timeout)
        yield target


def serve_reference(url: str, machines: Sequence[Machine[Any, Any]] = ()) -> None:
    """Be the SQL reference as an adapter on stdin and stdout, on scratch tables at this URL.

    An adapter that is killed must find its tables again, and several at once must see the same.
    So their prefix follows from the URL and the run, and the last adapter to leave drops them.
    A file lock tells who is last, because the system releases it however its holder ends.
    """
    run = os.environ.get(RUN_VARIABLE, "")
    name = sha256(os.fsencode(f"{os.getuid()} {run} {url}"))[:12]
    path = Path(tempfile.gettempdir(), f"duraspec-{name}.lock")
    prefix = f"{ScratchDatabase.PREFIX_START}{name}_"
    with ScratchDatabase(url, join=prefix) as database, _held(path) as lock:
        database.upgrade()
        try:
            serve(lambda: Reference(database, machines, shared=not _is_in_memory(database)))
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
