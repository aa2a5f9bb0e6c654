"""Puts a mutant's code in the place of the real one, in this process."""

import ast
import gc
from collections import defaultdict
from functools import cache
from pathlib import Path
from types import CodeType, FunctionType

from tests.mutants.operators import SPECIFICATION, sources

CACHED = type(cache(len))


class Planter:
    def __init__(self):
        self._functions, self.caches = defaultdict(list), defaultdict(list)
        for each in gc.get_objects():
            if type(each) is FunctionType and _is_ours(each):
                self._functions[each.__code__.co_filename, _place(each.__code__)].append(each)
            elif type(each) is CACHED and _is_ours(each.__wrapped__):
                self.caches[Path(each.__wrapped__.__code__.co_filename).parent].append(each)

    def plant(self, mutant):
        self.swap(mutated(mutant))
        for cached in self.caches[mutant.path.parent]:
            cached.cache_clear()

    def swap(self, codes):
        """Give each function its code among these, and return the codes that they had."""
        earlier = []
        for code in codes:
            for function in self._functions.get((code.co_filename, _place(code)), ()):
                earlier.append(function.__code__)
                function.__code__ = code
        return earlier[::-1]


def statement_of(mutant):
    """The first and last line of the function or class that it is in."""
    return next(each for each in _statements(mutant.path) if mutant.span[0] <= each[1])


@cache
def _statements(path):
    return [
        (min(it.lineno for it in (each, *getattr(each, "decorator_list", ()))), each.end_lineno)
        for each in ast.parse(sources()[path]).body
    ]


def only(lines, source):
    """One statement is much quicker to compile than its module. It keeps its line numbers."""
    first, last = lines
    return "\n" * (first - 1) + "\n".join(source.split("\n")[first - 1 : last])


def compiled(source, path):
    return list(_codes_in(compile(source, str(path), "exec", dont_inherit=True)))


@cache
def mutated(mutant):
    source = mutant.applied_to(sources()[mutant.path])
    return compiled(only(statement_of(mutant), source), mutant.path)


def _codes_in(code):
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield each
            yield from _codes_in(each)


def _is_ours(function):
    code = getattr(function, "__code__", None)
    return code is not None and code.co_filename.startswith(str(SPECIFICATION))


def _place(code):
    return code.co_qualname, code.co_firstlineno, code.co_freevars
