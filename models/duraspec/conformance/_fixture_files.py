"""The folder of fixtures: cases, schemas and a manifest, for ports that run without duraspec."""

import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from duraspec.conformance._generation._fixtures import fixtures_of
from duraspec.core import DuraspecError, Json, sha256
from duraspec.wire import MACHINE_NAMES, PROTOCOL_VERSION, case_line, machine_codec, protocol_schema
from duraspec.worlds import load_world

MANIFEST = "manifest.json"
FORMAT = 1


def fixture_files(machines: Sequence[str] = ()) -> dict[str, str]:
    """The text of each file, by its path in the folder."""
    files = {"schemas/protocol.json": _pretty(protocol_schema())}
    for world in map(load_world, machines or MACHINE_NAMES):
        name = world.machine.name
        if not name.replace("-", "_").isidentifier():
            raise DuraspecError(f"the machine's name {name!r} will not do as the name of a file")
        files[f"{name}.jsonl"] = "".join(f"{case_line(it.case)}\n" for it in fixtures_of(world))
        files[f"schemas/{name}.json"] = _pretty(machine_codec(world.machine).schema())
    manifest = {
        "kind": "fixtures",
        "format": FORMAT,
        "protocol": PROTOCOL_VERSION,
        "generator": f"duraspec {version('duraspec')}",
        "sha256": {path: sha256(files[path]) for path in sorted(files)},
    }
    return {**files, MANIFEST: _pretty(manifest)}


def write_fixtures(folder: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        path = folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode())
        except OSError as error:
            raise DuraspecError(f"{path}: {error.strerror or error}") from None


def stale_fixtures(folder: Path, files: Mapping[str, str]) -> list[str]:
    """A line for each file that is missing or different. Git may have changed its line ends."""
    stale = []
    for name, text in files.items():
        path = folder / name
        try:
            if path.read_bytes().replace(b"\r\n", b"\n") != text.encode():
                stale.append(f"{path}: differs")
        except FileNotFoundError:
            stale.append(f"{path}: missing")
        except OSError as error:
            raise DuraspecError(f"{path}: {error.strerror or error}") from None
    return stale


def _pretty(document: Json) -> str:
    return json.dumps(document, indent=1) + "\n"
