"""`duraspec admin`."""

import json
from typing import Annotated, Any

import typer

from duraspec.cli._database import DEFAULT_PREFIX, DatabaseUrl, Prefix
from duraspec.core import DuraspecError, is_text

_NOT_OPTIONS = ("verb", "machine", "ids", "url", "prefix", "as_json")


def register(application: typer.Typer) -> None:
    application.command(no_args_is_help=True)(admin)


def _text(meaning: str) -> Any:
    return typer.Option(metavar="TEXT", help=meaning)


def admin(
    context: typer.Context,
    verb: Annotated[str, typer.Argument(metavar="VERB")],
    url: DatabaseUrl,
    machine: Annotated[str | None, typer.Argument(metavar="[MACHINE]")] = None,
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...")] = None,
    prefix: Prefix = DEFAULT_PREFIX,
    store: Annotated[str | None, _text("The store's name. Default: every store.")] = None,
    state: Annotated[list[str] | None, _text("Filter; repeat it, or use commas.")] = None,
    destination: Annotated[str | None, _text("Filter for outbox and completion.")] = None,
    kind: Annotated[str | None, _text("Filter for outbox.")] = None,
    ordering_key: Annotated[str | None, _text("Filter for outbox.")] = None,
    since: Annotated[str | None, _text("Filter for outbox: an age such as 2h, or a time.")] = None,
    until: Annotated[str | None, _text("Filter for outbox, as --since.")] = None,
    workflow: Annotated[str | None, _text("Filter for saga.")] = None,
    tenant: Annotated[str | None, _text("Filter for saga.")] = None,
    key: Annotated[str | None, _text("Filter for saga: its business key.")] = None,
    older_than: Annotated[str | None, _text("Filter for saga: its age, such as 2h.")] = None,
    paused: Annotated[bool, typer.Option("--paused", help="Filter for saga.")] = False,
    limit: Annotated[
        int | None,
        typer.Option(metavar="N", min=1, max=10**9, help="Default: list 100, and change all."),
    ] = None,
    reason: Annotated[str | None, _text("Why, for the audit trail.")] = None,
    step: Annotated[str | None, _text("With record or signal: the saga's step.")] = None,
    outcome: Annotated[
        str | None, _text("With record: succeeded, failed, undone or not-undone.")
    ] = None,
    output: Annotated[
        str | None, _text("With record or signal: the step's output, as JSON.")
    ] = None,
    rejected: Annotated[str | None, _text("With signal: the code of a refusal.")] = None,
    new_id: Annotated[bool, typer.Option("--new-id", help="With resend: send a copy.")] = False,
    per_second: Annotated[
        float | None, typer.Option(metavar="N", min=1e-4, help="With set-rate. Default: no limit.")
    ] = None,
    actor: Annotated[str | None, _text("Who, for the audit trail. Default: your login.")] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Try each change, and roll it back.")
    ] = False,
    data: Annotated[bool, typer.Option("--data", help="With show: include payloads.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")] = False,
) -> None:
    """Look into the stores, and put things right. Every change is audited.

    \b
    status                 what is unfinished, or needs an operator
    audit [MACHINE [ID]]   what operators did
    list MACHINE           of outbox, destination, completion, saga, participant or capability
    show MACHINE ID        a saga also goes by its business key
    retry|dead-letter|cancel|skip|resend|retry-now outbox
    pause|resume|set-rate destination
    rearm completion
    pause|resume|abort|continue|record|signal|close saga
    retry-compensation|retry-resolution saga

    A change takes ids, or else filters. It exits 1 if any record refuses.
    """
    from duraspec.cli._admin._request import Request
    from duraspec.sql import Database

    given = {
        name: value
        for name, value in context.params.items()
        if name not in _NOT_OPTIONS and value not in (None, False, (), [])
    }
    for value in (machine, *(ids or ()), *given.values()):
        if isinstance(value, str) and not is_text(value, 65_536 if value is output else 1_024):
            raise DuraspecError(f"{value[:40]!r} is empty, too long, or not valid text")
    with Database(url, prefix=prefix) as database:
        result = Request(verb, machine, ids or (), given).answer(database)
    print(json.dumps(result.document, indent=1) if as_json else "\n".join(result.lines))
    raise typer.Exit(result.exit_status)
