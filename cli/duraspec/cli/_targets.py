"""The options and output that `conform` and `replay` share."""

import json
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from duraspec.cli._loading import load
from duraspec.cli._output import write_file, write_result
from duraspec.core import DuraspecError, Machine, printable

if TYPE_CHECKING:
    from duraspec.conformance import Report, Target

_KNOWN_HEADING = "# Known failures: one name a line, in which * stands for anything."

DatabaseUrl = Annotated[
    str | None,
    typer.Option("--db", metavar="URL", help="The SQL reference, on scratch tables there."),
]
Command = Annotated[
    str | None, typer.Option("--exec", metavar="COMMAND", help="An adapter on stdin and stdout.")
]
Url = Annotated[str | None, typer.Option("--url", metavar="URL", help="An adapter over HTTP.")]
Factory = Annotated[
    str | None, typer.Option("--python", metavar="MODULE:FACTORY", help="An adapter in Python.")
]
System = Annotated[
    str | None,
    typer.Option("--workers", metavar="SYSTEM", help="The real workers of celery, rq and others."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="A setting for --workers."),
]
Timeout = Annotated[
    float, typer.Option(min=0.001, max=86_400, metavar="SECONDS", help="For each reply.")
]
Levels = Annotated[
    list[str] | None,
    typer.Option("--level", metavar="LEVEL", help="Only this level. Default: all declared."),
]
JunitFile = Annotated[
    Path | None, typer.Option("--junit", metavar="FILE", help="Write the result as JUnit XML.")
]
KnownFile = Annotated[
    Path | None,
    typer.Option("--known-failures", metavar="FILE", help="These must fail, and no others."),
]
NewKnownFile = Annotated[
    Path | None,
    typer.Option("--write-known-failures", metavar="FILE", help="List what failed in this run."),
]


@contextmanager
def chosen_target(
    db: str | None,
    command: str | None,
    url: str | None,
    factory: str | None,
    system: str | None,
    settings: Sequence[str] | None,
    timeout: float,
    machines: Sequence[Machine[Any, Any]] = (),
) -> Iterator["Target"]:
    """Without any option, the reference on a temporary SQLite file."""
    from duraspec import conformance

    if sum(each is not None for each in (db, command, url, factory, system)) > 1:
        raise DuraspecError("give only one of --db, --exec, --url, --python and --workers")
    if settings and system is None:
        raise DuraspecError("--set goes with --workers")
    leave_cleanly_on_signals()
    if command is not None:
        yield conformance.ProcessTarget(command, timeout=timeout)
    elif url is not None:
        yield conformance.UrlTarget(url, timeout=timeout)
    elif factory is not None:
        yield conformance.PythonTarget(
            load_factory(factory), timeout=timeout, arguments=("--python", factory)
        )
    elif system is not None:
        yield _shipped_target(system, settings or (), timeout)
    else:
        with conformance.reference_target(db, machines, timeout=timeout) as target:
            yield target


def _shipped_target(system: str, settings: Sequence[str], timeout: float) -> "Target":
    from duraspec._internal.adapter_session import without_password
    from duraspec.conformance import PythonTarget
    from duraspec.guarantees import adapter_for

    factory = partial(adapter_for, system, **dict(map(_setting, settings)))
    shown = (word for each in settings for word in ("--set", without_password(each)))
    return PythonTarget(factory, timeout=timeout, arguments=("--workers", system, *shown))


def _setting(text: str) -> tuple[str, Any]:
    """A value is JSON if it can be, and Python's spelling of a Boolean is no string."""
    name, equals, value = text.partition("=")
    if not equals:
        raise DuraspecError(f"--set takes NAME=VALUE, not {text!r}")
    with suppress(ValueError):
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    return name, value


def load_factory(name: str, what: str = "a class or function that makes the adapter") -> Any:
    factory = load(name)
    if not callable(factory):
        raise DuraspecError(f"{name} should be {what}")
    return factory


def leave_cleanly_on_signals() -> None:
    """So that adapters are ended and scratch tables dropped."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


def show_progress(line: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{printable(line)}", end="", file=sys.stderr, flush=True)


def hand_over(
    report: "Report",
    json_file: Path | None,
    junit_file: Path | None,
    html_folder: Path | None,
    known_file: Path | None,
) -> NoReturn:
    show_progress("")
    if report.failures or any(each.sequences for each in report.guarantees) or not report.broken:
        print(report.to_text(), flush=True)
    if junit_file:
        write_file(junit_file, report.to_junit())
    write_result(report.to_json(), json_file, html_folder)
    if report.broken:
        raise DuraspecError(report.broken)
    if known_file:
        names = [each.name for check in report.checks for each in check.failures]
        names += (name for each in report.guarantees for name in each.broken_claims)
        write_file(known_file, "\n".join([_KNOWN_HEADING, *sorted(set(names)), ""]))
    raise typer.Exit(report.summary.exit_status)
