"""`duraspec fixtures`."""

from pathlib import Path
from typing import Annotated

import typer

from duraspec.core import Verdict, printable


def register(application: typer.Typer) -> None:
    application.command()(fixtures)


def fixtures(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder of the fixtures.")],
    machines: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MACHINE]...",
            help="One of our names, module:attribute, or a TOML file. Default: all of ours.",
        ),
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Only compare; write nothing.")] = False,
) -> None:
    """Write the cases and schemas that a port in any language can test itself with."""
    from duraspec.conformance._fixture_files import fixture_files, stale_fixtures, write_fixtures

    files = fixture_files(machines or ())
    if not check:
        write_fixtures(out, files)
        print(printable(f"wrote {len(files)} files to {out}"))
        return
    stale = stale_fixtures(out, files)
    for line in stale:
        print(printable(line))
    if stale:
        print(f"violated: {len(stale)} of {len(files)} files are stale; run again without --check")
        raise typer.Exit(Verdict.VIOLATED.exit_status)
    print(f"held: all {len(files)} files are current")
