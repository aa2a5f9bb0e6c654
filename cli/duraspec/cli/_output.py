"""The options and files by which every check hands over its result."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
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
        from duraspec.report import write_page

        with without_font_warnings():
            write_page(document, html_folder)


def write_file(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise DuraspecError(f"{path}: {error.strerror or error}") from None


@contextmanager
def without_font_warnings() -> Iterator[None]:
    """Graphviz's bundled Fontconfig complains, harmlessly, about a newer host's settings."""
    sys.stderr.flush()
    kept, nowhere = os.dup(2), os.open(os.devnull, os.O_WRONLY)
    try:
        os.dup2(nowhere, 2)
        yield
    finally:
        os.dup2(kept, 2)
        os.close(kept)
        os.close(nowhere)
