"""Is the protocol right? Exhaustive search, liveness under fairness, sampled laws and proofs."""

from duraspec.verify._replaying import violation_in
from duraspec.verify._results import Kind, Report, Result
from duraspec.verify._running import verify

__all__ = ["Kind", "Report", "Result", "verify", "violation_in"]
