"""What is public is so for good, and costs little to import."""

import subprocess
import sys

import pytest

from tests.support.surface import PINNED, surface

HEAVY = {"alembic", "httpx", "hypothesis", "networkx", "pydantic", "rich", "sqlalchemy"}
MACHINES = "outbox outbox.store completion completion.store exact fault saga saga.store participant"


def test_the_public_surface_is_the_pinned_one():
    """`make generated` pins it again. After a release, the difference may only add."""
    assert surface().splitlines() == PINNED.read_text("utf-8").splitlines()


def loaded_by(program):
    listing = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    command = [sys.executable, "-c", f"{listing}\n{program}"]
    finished = subprocess.run(command, capture_output=True, text=True, check=True)
    return {name.partition(".")[0] for name in finished.stderr.split()}


@pytest.mark.parametrize(
    "program",
    [
        "; ".join(f"import duraspec.{name}" for name in MACHINES.split()),
        "sys.argv[1:] = ['--help']; from duraspec.cli import main; main()",
    ],
    ids=["the machines", "duraspec --help"],
)
def test_no_heavy_library_is_loaded_by(program):
    assert loaded_by(program) & HEAVY == set()


def test_that_check_sees_a_heavy_library():
    assert "sqlalchemy" in loaded_by("import duraspec.sql")
