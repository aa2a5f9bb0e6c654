"""A Griffe extension that shows a class as its user sees it, and not as it is built."""

from typing import Any

import griffe


class AsUsed(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: Any) -> None:
        for name, member in list(cls.members.items()):
            if not isinstance(member, griffe.Attribute):
                continue
            if str(member.value).startswith("asynchronous("):
                # Its signature and meaning are those of the blocking method.
                blocking = cls[name.removesuffix("_async")]
                text = blocking.docstring.value if blocking.docstring else ""
                blocking.docstring = griffe.Docstring(f"{text}\n\nIts async form is `{name}`.")
                del cls[name]
            elif (
                isinstance(call := member.value, griffe.ExprCall)
                and str(call.function) == "staticmethod"
            ):
                (function,) = call.arguments
                assert isinstance(function, griffe.Expr)
                cls[name] = griffe.Alias(name, function.canonical_path, lineno=member.lineno)
            elif member.labels == {"instance-attribute"}:
                member.value = None  # How `__init__` computes it.
