"""The byte encodings under every digest and derived id."""

import hashlib
from uuid import UUID


def utf8(text: str) -> bytes:
    """A lone surrogate is encoded too, so that unchecked text can be hashed."""
    return text.encode(errors="surrogatepass")


def framed(*parts: str | bytes) -> bytes:
    """Each part after its length in 8 bytes, so that no two lists of parts look alike."""
    encoded = (utf8(part) if isinstance(part, str) else part for part in parts)
    return b"".join(unsigned(len(part), 64) + part for part in encoded)


def unsigned(number: int, bits: int) -> bytes:
    return number.to_bytes(bits // 8, "big")


def dashed(value: str) -> str:
    return value.replace("_", "-")


def name_based_id(namespace: bytes, name: bytes) -> str:
    """A UUID of version 5, in the namespace that has these 16 bytes."""
    digest = hashlib.sha1(namespace + name, usedforsecurity=False).digest()
    return str(UUID(bytes=digest[:16], version=5))
