"""Quicker ways to build and copy frozen dataclasses. They change no behaviour: a port skips this.

A frozen dataclass fills each field through `object.__setattr__`, which is most of what a step
costs. Here an instance is filled by plain assignment while it belongs to an unfrozen subclass,
and gets its own class before anybody sees it.
"""

import dataclasses
from collections.abc import Callable
from functools import update_wrapper
from typing import TYPE_CHECKING, Any

_COPIERS: dict[type, Callable[..., Any]] = {}
_SOURCE = """
def __init__(_self, {parameters}):
    if _type(_self) is not _frozen:
        return _ordinary(_self, {arguments})
    _set_class(_self, _unfrozen)
    {fill}
    _self.__class__ = _frozen

def replace(_old, /, *, {changes}):
    _self = _new(_unfrozen)
    {copy}
    _self.__class__ = _frozen
    return _self
"""


def quicken(cls: Any) -> None:
    fields = dataclasses.fields(cls)
    if not fields or hasattr(cls, "__post_init__") or not all(map(_is_plain, fields)):
        return
    names = [field.name for field in fields]
    by_position = [field.name for field in fields if not field.kw_only]
    by_keyword = [field.name for field in fields if field.kw_only]
    source = _SOURCE.format(
        parameters=", ".join([*by_position, *(["*", *by_keyword] if by_keyword else [])]),
        arguments=", ".join(f"{name}={name}" for name in names),
        fill="; ".join(f"_self.{name} = {name}" for name in names),
        changes=", ".join(f"{name}=_KEEP" for name in names),
        copy="; ".join(f"_self.{n} = _old.{n} if {n} is _KEEP else {n}" for n in names),
    )
    thawed = {"__slots__": (), "__setattr__": object.__setattr__, "__delattr__": object.__delattr__}
    ordinary = cls.__init__
    scope: dict[str, Any] = {
        "_frozen": cls,
        "_unfrozen": type(cls)(cls.__name__, (cls,), thawed),
        "_ordinary": ordinary,
        "_type": type,
        "_new": object.__new__,
        "_set_class": vars(object)["__class__"].__set__,
        "_KEEP": object(),
    }
    exec(source, scope)
    quick = scope["__init__"]
    quick.__defaults__, quick.__kwdefaults__ = ordinary.__defaults__, ordinary.__kwdefaults__
    cls.__init__ = update_wrapper(quick, ordinary)
    _COPIERS[cls] = scope["replace"]


def _is_plain(field: dataclasses.Field[Any]) -> bool:
    return field.init and field.default_factory is dataclasses.MISSING and field.name[0] != "_"


if TYPE_CHECKING:
    from dataclasses import replace
else:

    def replace(record, /, **changes):
        """As `dataclasses.replace`, whose checks of the changes mypy lends to this."""
        return _COPIERS.get(type(record), dataclasses.replace)(record, **changes)


__all__ = ["quicken", "replace"]
