"""The default run: each store on a temporary SQLite file of its own, on as many cores as help."""

import multiprocessing
import os
import time
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

from duraspec.conformance._reference import reference_target
from duraspec.conformance._report import Report
from duraspec.conformance._run import merged
from duraspec.conformance._suite import conform
from duraspec.wire import machine_named

_MOST_PROCESSES = 4


def conform_side_by_side(machines: Sequence[str], timeout: float, **options: Any) -> Report:
    """`options` are those of `conform`."""
    began = time.monotonic()
    # A store waits for its disk much of the time, so one more process than cores still helps.
    processes = min((os.cpu_count() or 1) + 1, _MOST_PROCESSES)
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        reports = list(pool.map(partial(_conform_one, timeout, options), machines))
    return merged(reports, time.monotonic() - began)


def _conform_one(timeout: float, options: dict[str, Any], machine: str) -> Report:
    with reference_target(None, [machine_named(machine)], timeout=timeout) as target:
        return conform(target, machine, **options)
