"""Faults planted from outside, so that the specification holds no switch for them."""

from dataclasses import replace
from functools import wraps


def patched(machine, *patches):
    """The machine as it would be with each `(module, name, replacement)` in place."""

    def under_patches(function):
        @wraps(function)
        def run(*arguments, **keywords):
            originals = [(module, name, getattr(module, name)) for module, name, _ in patches]
            for module, name, replacement in patches:
                setattr(module, name, replacement)
            try:
                return function(*arguments, **keywords)
            finally:
                for module, name, original in originals:
                    setattr(module, name, original)

        return run

    functions = tuple(map(under_patches, machine.functions))
    return replace(machine, step=under_patches(machine.step), functions=functions)
