import gc
import os
from fnmatch import fnmatchcase
from pathlib import Path

import pytest

from tests.support import python_path
from tests.support.databases import database, orders, scratch_databases

__all__ = ["database", "orders", "scratch_databases"]

# Tours and searches leave millions of objects alive, which every full collection would walk.
gc.set_threshold(50_000, 20, 100)
os.environ["PYTHONPATH"] = python_path(os.environ)


def pytest_collection_modifyitems(items):
    """`make test` skips the tests in slow.txt, and `make slow` runs all."""
    if os.environ.get("DURASPEC_DEEP"):
        return
    lines = Path(__file__).with_name("slow.txt").read_text().splitlines()
    patterns = [line.replace("[", "[[]") for line in lines if line and not line.startswith("#")]
    for item in items:
        if any(fnmatchcase(item.nodeid, each) for each in patterns):
            item.add_marker(pytest.mark.skip(reason="slow: `make slow` runs it"))
