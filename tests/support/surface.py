"""The public surface as text. `python -m tests.support.surface` writes the pinned copy again."""

import dataclasses
import enum
import importlib
import inspect

import typer.main

from duraspec.cli._application import build
from tests.support import ROOT

PINNED = ROOT / "tests" / "project" / "public_surface.txt"
LAYERS = ("spec", "models", "impl", "reports", "cli")


def public_modules():
    for layer in LAYERS:
        for path in sorted((ROOT / layer / "duraspec").rglob("*.py")):
            parts = path.relative_to(ROOT / layer).with_suffix("").parts
            parts = parts[:-1] if parts[-1] == "__init__" else parts
            if not any(part.startswith("_") for part in parts):
                yield ".".join(parts)


def _signature(function):
    """Names, kinds and which are optional: what a caller's code depends on."""
    parameters = [
        each.replace(
            annotation=each.empty, default=each.empty if each.default is each.empty else ...
        )
        for each in inspect.signature(function).parameters.values()
        if each.name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters)).replace("Ellipsis", "")


def _is_ours(value):
    return getattr(value, "__module__", "").startswith("duraspec.")


def _described(name, value):
    if isinstance(value, enum.EnumType):
        yield f"{name}: {', '.join(f'{each.name}={each.value}' for each in value)}"
    elif inspect.isclass(value) and _is_ours(value):
        yield name + (_signature(value.__init__) if _is_ours(value.__init__) else "")
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        members = {key for base in value.__mro__ if _is_ours(base) for key in vars(base)}
        for key in sorted(members - {field.name for field in fields}):
            if not key.startswith("_"):
                member = getattr(value, key)
                yield f"{name}.{key}{_signature(member) if inspect.isroutine(member) else ''}"
    else:
        yield name + (_signature(value) if inspect.isfunction(inspect.unwrap(value)) else "")


def _commands(name, command):
    flags = [flag for each in command.params for flag in (*each.opts, *each.secondary_opts)]
    yield " ".join([name, *flags])
    for word, inner in sorted(getattr(command, "commands", {}).items()):
        yield from _commands(f"{name} {word}", inner)


def surface():
    lines = list(_commands("$ duraspec", typer.main.get_command(build())))
    for module in map(importlib.import_module, public_modules()):
        lines += ["", f"[{module.__name__}]"]
        for name in sorted(module.__all__):
            lines += _described(name, getattr(module, name))
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PINNED.write_text(surface(), "utf-8")
