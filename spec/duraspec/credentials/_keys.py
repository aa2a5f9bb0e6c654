"""The names by which a secret key is known to others."""

from duraspec.core import Rejected, is_digest, sha256
from duraspec.credentials._state import Keyring, Reason

KEY_ID_DIGITS = 16

_DOMAIN = b"napp-saga-http-result\0"


def result_contract(secret: str) -> str | Rejected[Reason]:
    """The digest that stands for a signing key of 64 hexadecimal digits, without revealing it."""
    if not is_digest(secret):
        return Rejected(Reason.INVALID_INPUT)
    return sha256(_DOMAIN + bytes.fromhex(secret))


def key_id(secret: str) -> str | Rejected[Reason]:
    """The short name by which an entry of a stream says which key signed it."""
    contract = result_contract(secret)
    return contract if isinstance(contract, Rejected) else contract[:KEY_ID_DIGITS]


def accepted(ring: Keyring, now: int) -> tuple[str, ...]:
    """The keys that a message arriving now may use: the listed ones, and then the unexpired."""
    return (*ring.listed, *(each.key for each in ring.earlier if now < each.expires_at))
