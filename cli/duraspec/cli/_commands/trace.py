"""`duraspec trace`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from duraspec.cli._output import HtmlFolder, JsonFile, write_result
from duraspec.core import DuraspecError, printable

if TYPE_CHECKING:
    from duraspec.histories import Report

_MOST_UNFINISHED_SHOWN = 20


def register(application: typer.Typer) -> None:
    application.command()(trace)


def _column(flag: str, meaning: str) -> Any:
    return typer.Option(flag, metavar="COLUMN", help=meaning)


def trace(
    machine: Annotated[
        str, typer.Argument(help="One of our names, module:attribute, or a TOML file.")
    ],
    file: Annotated[
        Path, typer.Argument(help="A status history (JSON Lines, JSON, CSV, TSV), or vectors.")
    ],
    key: Annotated[str, _column("--key", "Names the record.")] = "key",
    state: Annotated[str | None, _column("--state", "The state entered. Default: state.")] = None,
    source: Annotated[str | None, _column("--from", "The state left, with --to.")] = None,
    target: Annotated[str | None, _column("--to", "The state entered, with --from.")] = None,
    time: Annotated[str | None, _column("--time", "Default: time, if there is one.")] = None,
    tie: Annotated[str | None, _column("--tie", "Orders the rows of one time.")] = None,
    time_format: Annotated[
        str | None, typer.Option(metavar="FORMAT", help="For other times than ISO 8601 and epoch.")
    ] = None,
    order: Annotated[
        Literal["oldest-first", "newest-first"] | None,
        typer.Option(help="The order of rows that no column orders."),
    ] = None,
    names: Annotated[
        list[str] | None,
        typer.Option(
            "--map", metavar="YOURS=OURS", help="Translate a state; YOURS= passes its rows over."
        ),
    ] = None,
    mid_life: Annotated[
        bool, typer.Option("--mid-life", help="Let a key's first row be in any state.")
    ] = False,
    unlogged: Annotated[
        int, typer.Option(min=0, metavar="N", help="Allow N unlogged steps between two rows.")
    ] = 0,
    repeats: Annotated[
        bool, typer.Option("--repeats", help="Pass over rows that repeat their record's state.")
    ] = False,
    json_file: JsonFile = None,
    html: HtmlFolder = None,
) -> None:
    """Check a recorded history: every move that it shows must be one of the machine's."""
    from duraspec.histories import Options, Order, check_history

    if state and target:
        raise DuraspecError("--state and --to name the same column; give one of them")
    options = Options(
        key=key,
        state=state or target,
        source=source,
        time=time,
        tie=tie,
        time_format=time_format,
        order=Order(order) if order else None,
        names=_translations(names or []),
        mid_life=mid_life,
        unlogged=unlogged,
        repeats=repeats,
    )
    report = check_history(machine, file, options)
    _print_findings(report)
    write_result(report.to_json(), json_file, html)
    print(report.summary)
    raise typer.Exit(report.verdict.exit_status)


def _translations(given: list[str]) -> dict[str, str]:
    names = {}
    for each in given:
        for pair in each.split(",") if each.count("=") > 1 else [each]:
            yours, equals, ours = pair.rpartition("=")
            if not equals:
                raise DuraspecError(f"--map {pair!r} should read YOURS=OURS")
            names[yours.strip()] = ours.strip()
    return names


def _print_findings(report: "Report") -> None:
    for move in report.illegal:
        legal = ", ".join(move.alternatives) or "nothing"
        print(printable(f"{report.file}:{move.line}: key {move.key}: {move.problem}"))
        print(
            printable(f"  legal {f'after {move.source}' if move.source else 'at first'}: {legal}")
        )
    if more := report.illegal_count - len(report.illegal):
        print(f"and {more:,} more illegal moves")
    for each in report.unfinished[:_MOST_UNFINISHED_SHOWN]:
        print(printable(f"unfinished: key {each.key} is {each.state} (line {each.line})"))
    if (more := len(report.unfinished) - _MOST_UNFINISHED_SHOWN) > 0:
        print(f"and {more:,} more unfinished; --json lists them all")
    for warning in report.warnings:
        print(printable(f"warning: {warning}"))
