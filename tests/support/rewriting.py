"""Faults planted as a slip in one function's text, for as long as a test runs."""

import inspect
from contextlib import contextmanager
from types import CodeType


@contextmanager
def rewritten(function, old, new):
    """Whoever holds the function, under whatever name, runs it with `new` in place of `old`."""
    source, original = inspect.getsource(function), function.__code__
    assert source.count(old) == 1, f"{function.__name__} should hold {old!r} once"
    module = compile(source.replace(old, new), f"<{function.__name__}, rewritten>", "exec")
    function.__code__ = next(
        each
        for each in module.co_consts
        if isinstance(each, CodeType) and each.co_name == function.__name__
    )
    try:
        yield
    finally:
        function.__code__ = original
