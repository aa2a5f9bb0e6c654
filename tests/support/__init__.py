"""What tests of every layer share."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DURASPEC = (sys.executable, "-m", "duraspec.cli")


def require(present, what):
    """Skip visibly without something that only CI must have."""
    if present:
        return
    if os.environ.get("DURASPEC_REQUIRE_ALL"):
        pytest.fail(f"{what} is required here, and missing")
    pytest.skip(f"needs {what}")


def require_program(name):
    require(shutil.which(name), f"the program {name}")
    return shutil.which(name)


def require_module(name):
    from importlib.util import find_spec

    require(find_spec(name), f"the package {name}")


def shared_vectors(name):
    path = ROOT.parent / "shared" / "vectors" / name
    require(path.exists(), f"the recorded vectors ../shared/vectors/{name}")
    return path


def environment(**extra):
    """This process's, with this interpreter's programs first on the path."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {**os.environ, "PATH": path, **extra}
    return variables | {"PYTHONPATH": python_path(variables)}


def python_path(variables):
    """The `PYTHONPATH` of these variables, with the folder of our `sitecustomize`."""
    folders = [variables.get("PYTHONPATH"), str(Path(__file__).with_name("children"))]
    return os.pathsep.join(filter(None, folders))


def duraspec(*arguments, cwd=ROOT, env=None, **options):
    """Run the command as a user does."""
    command = [*DURASPEC, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment(**env or {}), capture_output=True, text=True, **options
    )
