"""Loads what a command line names as `module:attribute`."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from duraspec.core import DuraspecError


def load(name: str) -> Any:
    with loading(name):
        return pkgutil.resolve_name(name)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Loading runs the user's code, which may raise anything."""
    try:
        yield
    except (Exception, SystemExit) as error:
        raise DuraspecError(f"cannot load {name}: {_cause(name, error)}") from error


def _cause(name: str, error: BaseException) -> str:
    path, _, attribute = name.partition(":")
    module = path.removeprefix("./").removesuffix(".py").replace("/", ".")
    if module != path and isinstance(error, ModuleNotFoundError | ValueError):
        return f"name the module, and not its file: {module}:{attribute or 'ATTRIBUTE'}"
    return f"{type(error).__name__}: {error}"
