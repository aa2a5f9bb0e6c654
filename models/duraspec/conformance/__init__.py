"""Is this implementation right? The suite that checks one, in any language, against its machine.

Each name is imported when it is first used, so that an adapter starts without loading the suite.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from duraspec.conformance._replaying import replay
    from duraspec.conformance._report import Check, Failure, Report
    from duraspec.conformance._serving import serve
    from duraspec.conformance._specification import Specification
    from duraspec.conformance._suite import conform
    from duraspec.conformance._targets._process import ProcessTarget
    from duraspec.conformance._targets._python import PythonTarget
    from duraspec.conformance._targets._target import Target
    from duraspec.conformance._targets._url import UrlTarget

__all__ = [
    "Check",
    "Failure",
    "ProcessTarget",
    "PythonTarget",
    "Report",
    "Specification",
    "Target",
    "UrlTarget",
    "conform",
    "replay",
    "serve",
]

_HOMES = {
    "Check": "_report",
    "Failure": "_report",
    "ProcessTarget": "_targets._process",
    "PythonTarget": "_targets._python",
    "Report": "_report",
    "Specification": "_specification",
    "Target": "_targets._target",
    "UrlTarget": "_targets._url",
    "conform": "_suite",
    "replay": "_replaying",
    "serve": "_serving",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
