"""The small slips that a mutant may have, found in a module's text."""

import ast
import copy
import dataclasses
import importlib
import sys
from collections import defaultdict
from collections.abc import Mapping, ValuesView
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from types import UnionType

from tests.support import ROOT

SPECIFICATION = ROOT / "spec"
PACKAGES = SPECIFICATION / "duraspec"
WITHOUT_RULES = "core/_building.py"  # it runs on import, before a mutant can be planted
SLIP, MIXED_UP, FORGOTTEN = "slip", "mixed-up field", "forgotten member"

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
CONTAINERS = (tuple, frozenset, set, Mapping, ValuesView)


@dataclass(frozen=True)
class Mutant:
    path: Path
    function: str
    span: tuple[int, int, int, int]
    """First line, its byte offset, last line, its byte offset."""
    old: str
    new: str
    kind: str = SLIP

    @property
    def module(self):
        return self.path.relative_to(PACKAGES).as_posix()

    def applied_to(self, source):
        """Every line keeps its number."""
        first, start, last, end = self.span
        lines = source.encode().splitlines(keepends=True)
        text = f"({self.new}{chr(10) * (last - first)})".encode()
        middle = lines[first - 1][:start] + text + lines[last - 1][end:]
        return b"".join([*lines[: first - 1], middle, *lines[last:]]).decode()


@cache
def sources():
    """The text of each module of `spec/`. All of them get imported."""
    paths = sorted(PACKAGES.rglob("*.py"))
    for path in paths:
        _imported(path)
    return {path: path.read_text() for path in paths}


def _imported(path):
    parts = path.relative_to(SPECIFICATION).with_suffix("").parts
    return importlib.import_module(".".join(parts).removesuffix(".__init__"))


def mutants_in(parts=()):
    """Those of the modules whose paths begin with one of `parts`; by default, of all."""
    for path, source in sources().items():
        module = path.relative_to(PACKAGES).as_posix()
        if module.startswith(tuple(parts or [""])) and module != WITHOUT_RULES:
            yield from mutants_of(path, source, vars(_imported(path)))


def mutants_of(path, source, namespace):
    found = list(_expressions(ast.parse(source), ()))
    reads = defaultdict(set)
    for function, node, _ in found:
        if isinstance(node, ast.Attribute):
            reads[function, ast.unparse(node.value)].add(node.attr)
    for function, node, is_guard in found:
        changes = [(SLIP, it) for it in (*_slips(node), *[ast.Constant(False)] * is_guard)]
        changes += ((FORGOTTEN, it) for it in _forgetting(node, namespace))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            others = reads[function, ast.unparse(node.value)]
            changes += ((MIXED_UP, it) for it in _mixing_up(node, others, namespace["__name__"]))
        for kind, new in changes:
            yield Mutant(path, function, span_of(node), ast.unparse(node), ast.unparse(new), kind)


def span_of(node):
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _expressions(node, names, inside=False):
    """Those in the bodies of functions, but not in annotations, messages or within a pattern."""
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
        if inside and isinstance(child, ast.expr | ast.MatchOr):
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


def _forgetting(node, namespace):
    """A test for one of several states, classes or names, with each of them left out in turn."""
    match node:
        case ast.MatchOr(patterns=patterns):
            yield from (_with(node, patterns=rest) for rest in _each_left_out(patterns))
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[ast.Tuple() | ast.Set() as it]):
            for rest in _each_left_out(it.elts):
                yield _with(node, comparators=[ast.List(rest, ast.Load())])
        case ast.Compare(ops=[ast.In() | ast.NotIn()], comparators=[named]):
            for member in _members(named, namespace):
                rest = f"[it for it in {ast.unparse(named)} if it != {member!r}]"
                yield _with(node, comparators=[_parsed(rest)])
        case ast.Call(func=ast.Name(id="isinstance"), args=[value, classes]):
            union = _evaluated(classes, namespace)
            for each in union.__args__ if isinstance(union, UnionType) else ():
                other = f"type({ast.unparse(value)}).__name__ != {each.__name__!r}"
                yield _parsed(f"{ast.unparse(node)} and {other}")


def _each_left_out(items):
    return [[each for each in items if each is not forgotten] for forgotten in items]


def _members(named, namespace):
    """Those of a constant set, or of all the sets in a constant table that is looked up."""
    match named:
        case ast.Subscript(value=table) | ast.Call(func=ast.Attribute(value=table, attr="get")):
            found = _evaluated(table, namespace)
            sets = found.values() if isinstance(found, Mapping) else ()
        case _:
            sets = [_evaluated(named, namespace)]
    sets = [each for each in sets if isinstance(each, CONTAINERS)]
    return sorted({str(it) for each in sets for it in each if isinstance(it, str)})


def _evaluated(node, namespace):
    try:
        return eval(ast.unparse(node), dict(namespace))
    except (NameError, AttributeError, TypeError):  # it depends on a local variable
        return None


def _mixing_up(node, reads, module):
    """The next field of the same type, in each record that has all that is read from this one."""
    having = [each for each in _records(module.split(".")[1]) if node.attr in _types(each)]
    likely = [each for each in having if all(hasattr(each, name) for name in reads)] or having
    alike = [_alike(each, node.attr) for each in likely]
    for name in alike[0] if alike else ():
        if all(name in each for each in alike):
            yield _with(node, attr=name)
            return


def _alike(record, name):
    types = _types(record)
    names = [each for each in types if types[each] == types[name]]
    at = names.index(name)
    return [*names[at + 1 :], *names[:at]]


@cache
def _types(record):
    return {field.name: field.type for field in dataclasses.fields(record)}


@cache
def _records(package):
    modules = sorted(name for name in sys.modules if name.split(".")[:2] == ["duraspec", package])
    found = (each for name in modules for each in vars(sys.modules[name]).values())
    return [each for each in found if isinstance(each, type) and dataclasses.is_dataclass(each)]


def _parsed(expression):
    return ast.parse(expression, mode="eval").body


def _with(node, **fields):
    twin = copy.copy(node)
    vars(twin).update(fields)
    return twin
