"""Commands with exactly one field out of range."""

from dataclasses import fields, is_dataclass, replace


def spoiled(value, spared=()):
    """The value with one of its texts empty or one of its numbers negative, in each way."""
    if type(value) in (str, int):
        yield "" if isinstance(value, str) else -1
    elif isinstance(value, tuple):
        for index, each in enumerate(value):
            yield from ((*value[:index], bad, *value[index + 1 :]) for bad in spoiled(each, spared))
    elif is_dataclass(value):
        for name in (field.name for field in fields(value) if field.name not in spared):
            for bad in spoiled(getattr(value, name), spared):
                yield replace(value, **{name: bad})
