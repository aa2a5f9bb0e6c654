"""`duraspec conform`."""

from pathlib import Path
from typing import Annotated

import typer

from duraspec.cli import _targets as options
from duraspec.cli._output import HtmlFolder, JsonFile
from duraspec.core import printable


def register(application: typer.Typer) -> None:
    application.command()(conform)


def conform(
    machines: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[MACHINE]...",
            help="One of our names, module:attribute, or a TOML file. Default: all declared.",
        ),
    ] = None,
    db: options.DatabaseUrl = None,
    command: options.Command = None,
    url: options.Url = None,
    factory: options.Factory = None,
    system: options.System = None,
    system_settings: options.Settings = None,
    levels: options.Levels = None,
    phases: Annotated[
        list[str] | None,
        typer.Option(
            "--phase", metavar="PHASE", help="Only fixtures, tour, random, restart or concurrent."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Of the random histories.")] = 0,
    effort: Annotated[
        float,
        typer.Option(min=0, max=10_000, metavar="X", help="Scales random histories, kills, races."),
    ] = 1,
    fail_fast: Annotated[bool, typer.Option("--fail-fast", help="Stop at a failure.")] = False,
    processes: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="Machines checked side by side. Default: 1, but without a target, by the cores.",
        ),
    ] = None,
    timeout: options.Timeout = 30,
    known_failures: options.KnownFile = None,
    write_known_failures: options.NewKnownFile = None,
    save: Annotated[
        Path, typer.Option(metavar="DIR", help="Where failures are written as vectors.")
    ] = Path("duraspec-failures"),
    json_file: JsonFile = None,
    junit_file: options.JunitFile = None,
    html: HtmlFolder = None,
) -> None:
    """Check an implementation against the specification. Default: the SQL reference on SQLite."""
    from duraspec import conformance
    from duraspec._internal.imported import import_notes
    from duraspec._internal.levels import LEVELS, PHASES, SUBJECTS
    from duraspec.worlds import load_machine

    choices = db, command, url, factory, system, system_settings
    # A user's adapter may not run twice at once, and their server may be short of connections.
    is_ours = all(each is None for each in choices)
    named = [load_machine(each) for each in machines or () if each not in SUBJECTS]
    for note in (note for machine in named for note in import_notes(machine)):
        print(printable(f"note: {note}"))
    with options.chosen_target(*choices, timeout, named) as target:
        report = conformance.conform(
            target,
            *machines or (),
            levels=levels or LEVELS,
            phases=phases or PHASES,
            seed=seed,
            effort=effort,
            known_failures=known_failures,
            fail_fast=fail_fast,
            save=save,
            on_progress=options.show_progress,
            processes=processes or (None if is_ours else 1),
        )
    options.hand_over(report, json_file, junit_file, html, write_known_failures)
