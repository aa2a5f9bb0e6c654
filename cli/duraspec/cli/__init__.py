"""The `duraspec` command."""

from duraspec.cli._application import main

__all__ = ["main"]
