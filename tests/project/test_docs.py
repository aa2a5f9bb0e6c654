"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, environment, require_program

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")])


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def run(command, folder, **options):
    return subprocess.run(
        command, cwd=folder, env=environment(), capture_output=True, text=True, **options
    )


@pages_with("python")
def test_python_examples_run_in_order(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    finished = run([sys.executable, "example.py"], tmp_path)
    assert finished.returncode == 0, finished.stderr


@pages_with("console")
def test_console_examples_exit_as_they_say(page, tmp_path):
    for folder in ("examples", "fixtures"):
        shutil.copytree(ROOT / folder, tmp_path / folder, ignore=lambda *_: ["node_modules"])
    session = "".join(blocks(page, "console")).replace("\\\n", "")
    for command in re.findall(r"^\$ (.*)$", session, re.MULTILINE):
        for program in {"node", "go"} & set(" ".join(shlex.split(command)).split()):
            require_program(program)
        stated = re.search(r"# exits (\d+)$", command)
        finished = run(command, tmp_path, shell=True)
        expected = int(stated[1]) if stated else 0
        assert finished.returncode == expected, f"{command}\n{finished.stdout}{finished.stderr}"


def test_links_within_the_project_lead_somewhere():
    broken = [
        f"{page.name}: {target}"
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", page.read_text())
        if not (page.parent / target).exists()
    ]
    assert broken == []
