"""A picture as Graphviz's DOT."""

from collections.abc import Iterator, Sequence

from duraspec.core import Actor
from duraspec.report._diagrams._picture import GONE, START, Arrow, Box, Line, Picture

LOOP = "\N{CLOCKWISE OPEN CIRCLE ARROW} "
_COLOURS = {Actor.PROGRAM: "#39465a", Actor.TIMER: "#9a5b00", Actor.OPERATOR: "#6d3fc0"}
_STROKES = {
    Actor.PROGRAM: "style=solid",
    Actor.TIMER: "style=dotted, penwidth=2",
    Actor.OPERATOR: "style=dashed, penwidth=1.2",
}
_FACES = {Actor.PROGRAM: "{}", Actor.TIMER: "<i>{}</i>", Actor.OPERATOR: "<b>{}</b>"}
_LEGEND = {Actor.TIMER: "timer: dotted, italic", Actor.OPERATOR: "operator: dashed, bold"}
_FONT = 'fontname="Helvetica"'
_SETTINGS = (
    f'graph [{_FONT}, fontsize=13, fontcolor="#5b677a", nodesep=0.2, ranksep=0.5, pad=0.2, '
    "mclimit=8]",
    f'node [{_FONT}, fontsize=15, shape=box, style="rounded,filled", margin="0.16,0.08", '
    'fillcolor="#ffffff", color="#39465a", fontcolor="#16202e"]',
    f"edge [{_FONT}, fontsize=13, arrowsize=0.7]",
)
_ENDS = {
    START: 'shape=circle, width=0.16, label="", fillcolor="#39465a"',
    GONE: 'shape=plaintext, style="", fontsize=13, label="(deleted)"',
}


def to_dot(picture: Picture) -> str:
    body = "".join(f"  {statement}\n" for statement in _statements(picture))
    return f"digraph machine {{\n{body}}}\n"


def _statements(picture: Picture) -> Iterator[str]:
    yield from _SETTINGS
    yield f"label=<{_legend(picture)}>"
    for node, look in _ENDS.items():
        if picture.touches(node):
            yield f"{node} [{look}]"
    for number, group in enumerate(picture.groups):
        if not group.name:
            yield from map(_box, group.boxes)
            continue
        yield f"subgraph cluster_{number} {{"
        yield f"  label=<{_text(group.name)}>; labeljust=l; labelloc=t; margin=14"
        yield '  style="rounded,filled"; color="#d5dbe5"; fillcolor="#f3f5f9"'
        yield from (f"  {_box(box)}" for box in group.boxes)
        yield "}"
    yield from map(_arrow, picture.arrows)


def _legend(picture: Picture) -> str:
    actors = {line.actor for line in picture.lines}
    parts = [_styled(_text(text), actor) for actor, text in _LEGEND.items() if actor in actors]
    if any(box.loops for box in picture.boxes):
        parts.append(f"{LOOP}stays in its state")
    if any(box.final for box in picture.boxes):
        parts.append("double border: final")
    cells = "".join(f"<td>{part}</td>" for part in (f"<b>{_text(picture.name)}</b>", *parts))
    return f'<table border="0" cellspacing="10"><tr>{cells}</tr></table>'


def _box(box: Box) -> str:
    rows = f"<tr><td><b>{_text(box.name)}</b></td></tr>" + _rows(box.loops, LOOP)
    border = ", peripheries=2" if box.final else ""
    return f"{box.node} [label={_table(rows)}{border}]"


def _arrow(arrow: Arrow) -> str:
    look = f'color="{_COLOURS[arrow.actor]}", {_STROKES[arrow.actor]}'
    look += f', label={_table(_rows(arrow.lines), 3)}, id="{arrow.source}-{arrow.target}"'
    if arrow.returns:  # written backwards, so that the groups stay one under another
        return f"{arrow.target} -> {arrow.source} [dir=back, {look}]"
    return f"{arrow.source} -> {arrow.target} [{look}]"


def _table(rows: str, margin: int = 0) -> str:
    return f'<<table border="0" cellspacing="{margin}" cellpadding="0">{rows}</table>>'


def _rows(lines: Sequence[Line], prefix: str = "") -> str:
    return "".join(
        f'<tr><td align="left">{_styled(prefix + _text(line.text), line.actor)}</td></tr>'
        for line in lines
    )


def _styled(markup: str, actor: Actor) -> str:
    return f'<font point-size="13" color="{_COLOURS[actor]}">{_FACES[actor].format(markup)}</font>'


def _text(text: str) -> str:
    """Graphviz reads a label as XML, and then expands backslash sequences in what it read."""
    return "".join(
        f"&#{ord(each)};" if each in "&<>\"'[]" else each for each in text.replace("\\", "\\\\")
    )
