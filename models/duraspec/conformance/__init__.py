"""Is this implementation right? The suite that checks one, in any language, against its machine."""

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
