"""The port in Go passes the fixtures and the conformance suite, and both catch a fault in it."""

import shlex
import shutil
import subprocess

import pytest

from tests.support import ROOT, duraspec, require_program, shared_vectors

PORT = ROOT / "examples" / "go"


def go(folder, *arguments):
    command = [require_program("go"), *map(str, arguments)]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def conform(folder, tmp_path, *options):
    adapter = tmp_path / "adapter-program"
    built = go(folder, "build", "-buildvcs=false", "-o", adapter, "./adapter")
    assert built.returncode == 0, built.stderr
    command = shlex.quote(str(adapter))
    return duraspec("conform", "fault", "--exec", command, *options, cwd=tmp_path)


@pytest.fixture
def faulty_port(tmp_path):
    """A copy in which a restart hands back the retries that were spent."""
    copy = shutil.copytree(PORT, tmp_path / "examples" / "go")
    (tmp_path / "fixtures").symlink_to(ROOT / "fixtures")
    source = copy / "fault" / "step.go"
    sound = "change.Attempt++"
    assert source.read_text().count(sound) == 1
    source.write_text(
        source.read_text().replace(sound, f"{sound}; change.Reservations = []Reservation{{}}")
    )
    return copy


def test_it_is_formatted():
    assert subprocess.check_output([require_program("gofmt"), "-l", PORT], text=True) == ""


def test_its_own_test_passes_the_fixtures():
    result = go(PORT, "test", "-count=1", "./...")
    assert result.returncode == 0, result.stdout + result.stderr


def test_it_passes_the_recorded_cases():
    result = go(PORT, "test", "-count=1", "./adapter", "-fixtures", shared_vectors("fault.jsonl"))
    assert result.returncode == 0, result.stdout + result.stderr


def test_it_conforms(tmp_path):
    result = conform(PORT, tmp_path, "--effort", 0.2)
    assert result.returncode == 0, result.stdout + result.stderr


def test_its_own_test_catches_a_planted_fault(faulty_port):
    result = go(faulty_port, "test", "./...")
    assert result.returncode == 1
    assert "reply.state.reservations: expected" in result.stdout


def test_conformance_catches_a_planted_fault(faulty_port, tmp_path):
    result = conform(faulty_port, tmp_path, "--fail-fast")
    assert result.returncode == 1
    assert "restart" in result.stdout
    assert "reservations" in result.stdout
