"""What does this queue guarantee? For systems that were not written to our specification.

Subclass `Queue` or `Dispatcher`, and give the class to `duraspec conform --python`.
"""

from duraspec.guarantees._adapters import Dispatcher, Queue
from duraspec.guarantees._report import Assessment, Counterexample, Result, Standing

__all__ = ["Assessment", "Counterexample", "Dispatcher", "Queue", "Result", "Standing"]
