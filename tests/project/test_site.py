"""The site builds, is complete and needs no other host; and a broken page stops the build."""

import importlib
import re
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, environment
from tests.support.surface import public_modules


def build(root, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    env = environment(NO_MKDOCS_2_WARNING="1")
    return subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)


def names_in(folder):
    pages = (page.read_text() for page in folder.rglob("*.html"))
    return {name for page in pages for name in re.findall(r'<h2 id="(duraspec\.[\w.]+)"', page)}


def test_the_site(tmp_path):
    """One test, since the build is what costs."""
    finished = build(ROOT, tmp_path)
    assert finished.returncode == 0, finished.stderr

    modules = map(importlib.import_module, public_modules())
    public = {f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    assert names_in(tmp_path / "reference") == public
    everyday = names_in(tmp_path / "reference" / "everyday")
    assert {"duraspec.sql.Outbox", "duraspec.outbox.Retryable"} <= everyday
    assert "duraspec.outbox.Claim" not in everyday

    assert "duraspec.sql.Outbox.enqueue" in (tmp_path / "search" / "search_index.json").read_text()
    foreign = re.compile(r'<(?:script|link|img|iframe)\b[^>]*(?:src|href)="(?:https?:)?//[^"]*')
    assert [
        url for page in tmp_path.rglob("*.html") for url in foreign.findall(page.read_text())
    ] == []


@pytest.fixture
def small_manual(tmp_path):
    """The real configuration and hooks, without the reference."""
    hooks = shutil.copytree(ROOT / "docs" / "_hooks", tmp_path / "docs" / "_hooks")
    (hooks / "reference.py").write_text("def on_config(config): config.extra['pages_below'] = {}")
    shutil.copy(ROOT / "mkdocs.yml", tmp_path)
    return tmp_path / "docs"


def test_broken_links_and_forgotten_pages_stop_the_build(small_manual, tmp_path):
    (tmp_path / "NOTES.md").write_text("# Notes")
    (small_manual / "forgotten.md").write_text("# Forgotten")
    (small_manual / "index.md").write_text(
        "[a](gone.md) [b](forgotten.md#no-heading) [c](../gone.py) [d](../NOTES.md#nor-this)"
    )
    finished = build(tmp_path, tmp_path / "site")
    assert finished.returncode == 1
    for complaint in ("gone.md", "#no-heading", "../gone.py", "#nor-this", "- forgotten.md"):
        assert complaint in finished.stderr
    assert "5 warnings" in finished.stderr + finished.stdout
