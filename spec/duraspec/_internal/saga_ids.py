"""The byte encodings under a saga's digests, and the ids that are derived with them.

Each `derive_…` takes arguments that are known to be valid, and remembers its recent answers.
"""

import hashlib
from functools import lru_cache
from uuid import UUID


def utf8(text: str) -> bytes:
    """A lone surrogate is encoded too, so that unchecked text can be hashed."""
    return text.encode(errors="surrogatepass")


def framed(*parts: str | bytes) -> bytes:
    """Each part after its length in 8 bytes, so that no two lists of parts look alike."""
    encoded = [utf8(part) if isinstance(part, str) else part for part in parts]
    return b"".join([len(part).to_bytes(8, "big") + part for part in encoded])


def unsigned(number: int, bits: int) -> bytes:
    return number.to_bytes(bits // 8, "big")


def dashed(value: str) -> str:
    return value.replace("_", "-")


def name_based_id(namespace: bytes, name: bytes) -> str:
    """A UUID of version 5, in the namespace that has these 16 bytes."""
    digest = hashlib.sha1(namespace + name, usedforsecurity=False).digest()
    return str(UUID(bytes=digest[:16], version=5))


_REMEMBERED = 4096


@lru_cache(_REMEMBERED)
def derive_effect_id(saga_id: str, definition_version: int, step: str, phase: str) -> str:
    name = framed(saga_id, unsigned(definition_version, 32), step, phase)
    return name_based_id(b"nasasaga-v1-idns", name)


@lru_cache(_REMEMBERED)
def derive_command_id(
    saga_id: str, definition_version: int, step: str, phase: str, attempt: int
) -> str:
    effect = UUID(derive_effect_id(saga_id, definition_version, step, phase))
    return name_based_id(b"nasasaga-v1-idns", framed(effect.bytes, unsigned(attempt, 32)))


@lru_cache(_REMEMBERED)
def derive_event_id(command_id: str) -> str:
    return name_based_id(b"nasasaga-v1-rsns", framed(command_id, "result"))


@lru_cache(_REMEMBERED)
def derive_timer_id(saga_id: str, step: str | None, kind: str, attempt: int) -> str:
    scope = ("INSTANCE", "instance") if step is None else ("STEP", step)
    name = framed(saga_id, *scope, dashed(kind), unsigned(attempt, 32))
    return name_based_id(b"nasasaga-v1-tmid", name)


@lru_cache(_REMEMBERED)
def derive_closing_trigger_id(trigger_id: str) -> str:
    """For the second transition of the one command that makes two."""
    return name_based_id(b"nasasaga-v1-cvns", framed(trigger_id, "converge"))
