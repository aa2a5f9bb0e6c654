"""The options and files by which every check hands over its result."""

import json
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from duraspec.core import DuraspecError, Json

JsonFile = Annotated[
    Path | None, typer.Option("--json", metavar="FILE", help="Write the result as JSON.")
]
HtmlFolder = Annotated[
    Path | None, typer.Option("--html", metavar="DIR", help="Write the result as a page.")
]


def write_result(document: Json, json_file: Path | None, html_folder: Path | None) -> None:
    if json_file:
        write_file(json_file, json.dumps(document, indent=1) + "\n")
    if html_folder:
        import_module("duraspec.report").write_page(document, html_folder)


def write_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise DuraspecError(f"{path}: {error.strerror or error}") from None
