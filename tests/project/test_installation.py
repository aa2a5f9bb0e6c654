"""The package works outside the checkout and without extras, from a wheel and from a git URL."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, require
from tests.support.surface import LAYERS


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


def succeed(*command, **options):
    finished = run(*command, **options)
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return finished.stdout


def files_in(folder):
    paths = (path for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.relative_to(folder): path.read_bytes() for path in paths if path.is_file()}


@pytest.fixture
def repository(tmp_path):
    """The sources as they stand, committed or not, in a repository of their own."""
    require(os.environ.get("DURASPEC_REQUIRE_ALL"), "a package index (set DURASPEC_REQUIRE_ALL)")
    folder = tmp_path / "repository"
    for layer in LAYERS:
        shutil.copytree(ROOT / layer, folder / layer)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    identity = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for arguments in (["init"], ["add", "."], [*identity, "commit", "--message", "All"]):
        succeed("git", *arguments, cwd=folder)
    return folder


def test_an_installation(repository, tmp_path):
    succeed(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    programs, pip = tmp_path / "venv" / "bin", (sys.executable, "-m", "pip")
    install = *pip, "--python", programs / "python", "install", "--no-compile"
    succeed(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path / "wheels", repository)
    succeed(*install, "--constraint", ROOT / "constraints.txt", *(tmp_path / "wheels").iterdir())

    duraspec = programs / "duraspec"
    conform = duraspec, "conform", "outbox_store", "--phase", "fixtures"
    assert succeed(*conform, cwd=tmp_path).splitlines()[-1].startswith("held")
    succeed(duraspec, "fixtures", "--out", "made", "outbox", cwd=tmp_path)
    made = (tmp_path / "made" / "outbox.jsonl").read_bytes()
    assert made == (ROOT / "fixtures" / "outbox.jsonl").read_bytes()
    refused = run(duraspec, "diagram", "outbox", "--format", "svg", cwd=tmp_path)
    assert refused.returncode == 2
    assert refused.stderr.count("\n") == 1
    assert "[report]" in refused.stderr

    [package] = tmp_path.glob("venv/lib/*/site-packages/duraspec")
    from_the_wheel = files_in(package)
    assert set(from_the_wheel) == {
        name for layer in LAYERS for name in files_in(repository / layer / "duraspec")
    }
    succeed(*install, "--no-deps", "--force-reinstall", f"git+{repository.as_uri()}")
    assert files_in(package) == from_the_wheel
