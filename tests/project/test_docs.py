"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT, environment, require_module, require_program
from tests.support.manual import commands, follow, shows

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/*/README.md")])
TUTORIAL = ROOT / "docs" / "tutorial.md"
HOW_TO = sorted(ROOT.glob("docs/how-to/*.md"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def each_of(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


def pages_with(language):
    others = (page for page in PAGES if page not in (TUTORIAL, *HOW_TO))
    return each_of([page for page in others if blocks(page, language)])


def copy(name, folder):
    shutil.copytree(ROOT / name, folder / name, ignore=lambda *_: ["node_modules"])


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
    copy("examples", tmp_path)
    copy("fixtures", tmp_path)
    for command, expected, _ in commands("".join(blocks(page, "console"))):
        for program in {"node", "go"} & set(" ".join(shlex.split(command)).split()):
            require_program(program)
        finished = run(command, tmp_path, shell=True)
        assert finished.returncode == expected, f"{command}\n{finished.stdout}{finished.stderr}"


def test_the_tutorial_prints_what_it_shows_and_its_code_is_typed(tmp_path):
    follow(TUTORIAL, tmp_path, environment())
    require_module("mypy")
    # From the root, the project's strict settings apply, and the cache of `make lint` serves.
    command = [sys.executable, "-m", "mypy", *tmp_path.glob("*.py")]
    finished = subprocess.run(
        command, cwd=ROOT, env=environment(MYPYPATH=str(tmp_path)), capture_output=True, text=True
    )
    assert finished.returncode == 0, finished.stdout


@each_of(HOW_TO)
def test_a_how_to_page_prints_what_it_shows(page, tmp_path):
    copy("examples", tmp_path)
    follow(page, tmp_path, environment())


def test_the_bug_in_the_readme_is_the_one_that_the_tutorial_finds():
    (handler,), (story,) = blocks(ROOT / "README.md", "py"), blocks(ROOT / "README.md", "text")
    for excerpt in (handler, story):
        assert shows(f"...{excerpt}...", TUTORIAL.read_text())


@pytest.mark.parametrize(
    "text",
    [
        "```console\n$ echo 1\n2\n```",
        "```console\n$ echo 1\n```",
        "```console\n$ echo 1; echo 2\n2\n...\n```",
        "```console\n$ false\n```",
        "```python\nnever_saved = True\n```",
        "This is [a file](other.py):\n\n```py\nx = 2\n```",
        "Mend that in `other.py`:\n\n```diff\n-x = 2\n+x = 3\n```",
    ],
)
def test_a_page_that_is_wrong_is_noticed(text, tmp_path):
    (tmp_path / "other.py").write_text("x = 1\n")
    (tmp_path / "page.md").write_text(text)
    with pytest.raises(AssertionError):
        follow(tmp_path / "page.md", tmp_path, environment())


def test_a_log_record_does_not_split_a_printed_line(tmp_path):
    """A worker logs on one thread while a handler prints on another."""
    script = "import sys; print('mailed', end=' '); print('log', file=sys.stderr); print('ada')"
    (tmp_path / "page.md").write_text(f'```console\n$ python -c "{script}"\nlog\nmailed ada\n```')
    follow(tmp_path / "page.md", tmp_path, environment())


def test_links_within_the_project_lead_somewhere():
    broken = [
        f"{page.name}: {target}"
        for page in PAGES
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", page.read_text())
        if not (page.parent / target).exists()
    ]
    assert broken == []
