"""Programs written for 0.1.0 keep working. `released/` holds its files, and is never edited."""

import ast
import json
import re
from hashlib import sha256
from pathlib import Path

import pytest

from tests.support import ROOT
from tests.support.surface import surface

RELEASED = Path(__file__).with_name("released")
ENTRY = re.compile(r"(\$ duraspec(?: db \w+| \w+)?|[\w.]+)(.*)")


def entries(text):
    """What follows each name, by its module and the name."""
    found, module = {}, ""
    for line in filter(None, text.splitlines()):
        if line.startswith("["):
            module = line
        else:
            name, rest = ENTRY.fullmatch(line).groups()
            found[module + name] = rest
    return found


def parameters(signature):
    """The positional ones in order, all that can be named, and the required ones."""
    source = re.sub(r"=(?=[,)])", "=...", signature)
    found = ast.parse(f"def f{source}: ...").body[0].args
    positional = [each.arg for each in (*found.posonlyargs, *found.args)]
    keywords = dict(zip((each.arg for each in found.kwonlyargs), found.kw_defaults, strict=True))
    required = positional[: len(positional) - len(found.defaults)]
    required += [name for name, default in keywords.items() if default is None]
    named = {each.arg for each in found.args} | set(keywords) | ({"**"} if found.kwarg else set())
    return positional + ["*"] * bool(found.vararg), named, set(required)


def still_serves(old, new):
    if not old.startswith("("):  # A command's flags, an enum's members, or nothing.
        return set(re.findall(r"[^\s,:]+", old)) <= set(re.findall(r"[^\s,:]+", new))
    if not new.startswith("("):
        return False
    (positional, named, required), now = parameters(old), parameters(new)
    return now[0][: len(positional)] == positional and named <= now[1] and now[2] <= required


def broken(released, current):
    now = entries(current)
    return [
        name
        for name, old in entries(released).items()
        if name not in now or not still_serves(old, now[name])
    ]


def test_every_released_name_argument_and_flag_is_still_taken():
    assert broken((RELEASED / "public_surface.txt").read_text("utf-8"), surface()) == []


@pytest.mark.parametrize(
    ("released", "current"),
    [
        ("[a]\nname", "[b]\nname"),
        ("$ duraspec db upgrade --db --sql", "$ duraspec db upgrade --db"),
        ("State: ON=on, OFF=off", "State: ON=on, OFF=stopped"),
        ("send(to, text)", "send(text, to)"),
        ("send(to, text=)", "send(to, text)"),
        ("send(to, text=)", "send(to, *, text=)"),
        ("send(to, *, text=)", "send(to, *, body=)"),
        ("send(to)", "send(to, *, text)"),
        ("send(to)", "send(to, /)"),
        ("send(*texts, **options)", "send(*texts)"),
        ("send(to)", "send"),
    ],
)
def test_a_break_is_noticed(released, current):
    assert broken(released, released) == []
    assert len(broken(released, current)) == 1


def test_the_released_fixtures_keep_their_bytes():
    digests = json.loads((RELEASED / "manifest.json").read_text())["sha256"]
    cases = {name: digest for name, digest in digests.items() if name.endswith(".jsonl")}
    files = {name: (ROOT / "fixtures" / name).read_bytes() for name in cases}
    assert {name: sha256(content).hexdigest() for name, content in files.items()} == cases
