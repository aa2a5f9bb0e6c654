"""The root of the package's exceptions."""

import importlib
from types import ModuleType


class DuraspecError(Exception):
    """A problem that its message explains in full. Commands print it and exit with status 2."""


def import_extra(module: str, *, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise DuraspecError(
            f"{module} is not installed: install duraspec with its extra [{extra}]"
        ) from error
