"""The small slips that a mutant may have, found in a module's text."""

import ast
import copy
from dataclasses import dataclass
from pathlib import Path

NEIGHBOURS = {
    ast.Lt: ast.LtE,
    ast.Gt: ast.GtE,
    ast.Eq: ast.NotEq,
    ast.Is: ast.IsNot,
    ast.In: ast.NotIn,
    ast.And: ast.Or,
    ast.Add: ast.Sub,
    ast.Mult: ast.FloorDiv,
}
NEIGHBOURS |= {second: first for first, second in NEIGHBOURS.items()}
RIVALS = {"min": "max", "max": "min", "any": "all", "all": "any"}


@dataclass(frozen=True)
class Mutant:
    path: Path
    function: str
    span: tuple[int, int, int, int]
    """First line, its byte offset, last line, its byte offset."""
    old: str
    new: str

    def applied_to(self, source):
        """Every line keeps its number."""
        first, start, last, end = self.span
        lines = source.encode().splitlines(keepends=True)
        text = f"({self.new}{chr(10) * (last - first)})".encode()
        middle = lines[first - 1][:start] + text + lines[last - 1][end:]
        return b"".join([*lines[: first - 1], middle, *lines[last:]]).decode()


def mutants_of(path, source):
    for function, node, is_guard in _expressions(ast.parse(source), ()):
        span = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
        for slip in [*_slips(node), *([ast.Constant(False)] if is_guard else [])]:
            yield Mutant(path, function, span, ast.unparse(node), ast.unparse(slip))


def _expressions(node, names, inside=False):
    """Those in the bodies of functions, but not in annotations, patterns or messages."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef | ast.Lambda):
        names = (*names, getattr(node, "name", "lambda"))
        inside = inside or not isinstance(node, ast.ClassDef)
        children = node.body if isinstance(node.body, list) else [node.body]
    elif isinstance(node, ast.JoinedStr | ast.Raise | ast.Assert | ast.pattern):
        children = []
    elif isinstance(node, ast.AnnAssign):
        children = [node.value] if node.value else []
    else:
        children = ast.iter_child_nodes(node)
    for child in children:
        if inside and isinstance(child, ast.expr):
            yield ".".join(names), child, isinstance(node, ast.If) and child is node.test
        yield from _expressions(child, names, inside)


def _slips(node):
    match node:
        case ast.Compare(ops=operators):
            for index, operator in enumerate(operators):
                changed = NEIGHBOURS[type(operator)]()
                yield _with(node, ops=[*operators[:index], changed, *operators[index + 1 :]])
        case ast.BoolOp(op=operator) | ast.BinOp(op=operator) if type(operator) in NEIGHBOURS:
            yield _with(node, op=NEIGHBOURS[type(operator)]())
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            yield operand
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(value)):
            yield ast.Constant(value + 1)
        case ast.Call(func=ast.Name(id=name)) if name in RIVALS:
            yield _with(node, func=ast.Name(RIVALS[name]))
        case ast.Call(func=ast.Name(id="replace"), keywords=keywords):
            for forgotten in keywords:
                yield _with(node, keywords=[each for each in keywords if each is not forgotten])


def _with(node, **fields):
    twin = copy.copy(node)
    vars(twin).update(fields)
    return twin
