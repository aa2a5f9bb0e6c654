"""Schema version 1: one module for each store, each with `define(schema)`.

Released databases were made from these files, so they are frozen, and they import nothing from
the machines. A change to a table is a new version in `_versions.py`.
"""

import importlib
import pkgutil

from duraspec.sql._schema._builder import Schema


def define(schema: Schema) -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}").define(schema)
