"""Following a page of the manual as its reader would.

The words before a block say what to do with it:

- "... as `name`:" saves it under that name, and "... in `name`:" applies it there as a diff;
- a link and a colon say that it is quoted from that file;
- a `console` block is run, and must print what it shows. `...` stands for anything.
"""

import re
import subprocess

BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def shows(shown, printed):
    """The width of a column depends on what `...` stands for, so spaces are not counted."""

    def squeezed(text):
        return "\n".join(" ".join(line.split()) for line in text.strip().splitlines())

    parts = (re.escape(part.strip()) for part in squeezed(shown).split("..."))
    return re.fullmatch(".*".join(parts), squeezed(printed), re.DOTALL) is not None


def commands(session):
    """Each command, the status that it states, and the output shown under it."""
    for entry in re.split(r"^\$ ", session.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
        command, _, shown = entry.partition("\n")
        stated = re.search(r"# exits (\d+)$", command)
        yield command, int(stated[1]) if stated else 0, shown


def _patch(path, diff):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(each[1:] for each in lines if each[0] != sign) for sign in "+-")
    assert path.read_text().count(old) == 1, f"{path.name} does not have:\n{old}"
    path.write_text(path.read_text().replace(old, new))


def _run(session, folder, environment):
    for command, status, shown in commands(session):
        finished = subprocess.run(
            command,
            shell=True,
            cwd=folder,
            env={**environment, "PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert finished.returncode == status, f"{command}\n{finished.stdout}"
        assert shows(shown, finished.stdout), f"{command} printed:\n{finished.stdout}"


def follow(page, folder, environment):
    text = page.read_text()
    for block in BLOCK.finditer(text):
        language, body = block.groups()
        before = " ".join(text[: block.start()].split())
        if language == "console":
            _run(body, folder, environment)
        elif saved := re.search(r" as `([\w.]+)`:$", before):
            (folder / saved[1]).write_text(body)
        elif language == "diff":
            _patch(folder / re.search(r" in `([\w.]+)`:$", before)[1], body)
        elif quoted := re.search(r"\]\(([^)]+)\):$", before):
            assert body in (page.parent / quoted[1]).read_text(), f"{quoted[1]} lacks:\n{body}"
        else:
            assert language == "sh", f"nothing checks this block:\n{body}"
