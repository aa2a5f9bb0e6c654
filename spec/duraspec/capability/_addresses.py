"""Where a replica may say that it is, and where an orchestrator is willing to send.

Each address has one spelling, so that the text which is checked is the text which is dialled.
"""

import re
from enum import StrEnum
from functools import lru_cache
from ipaddress import IPv4Network, IPv6Network
from typing import Literal, NamedTuple

from duraspec.capability._reasons import Reason
from duraspec.core import Rejected, frozen, has_control, is_digest, is_text

ENDPOINT_BYTES = 255
STREAM_BYTES = 190
HASH_TAG_BYTES = 64

_HOST_NAME = r"[a-z0-9_-]+(?:\.[a-z0-9_-]+)*"
_HOST = rf"{_HOST_NAME}|\[[0-9a-f:.]+\]"
_ORIGIN = re.compile(rf"(https?)://(\*\.)?({_HOST})(/[0-9]{{1,3}})?(?::([1-9][0-9]{{0,4}}|\*))?")
_DEFAULT_PORTS = {"http": "80", "https": "443"}
_BASE_PATH = re.compile("(/[A-Za-z0-9_.~-]+)+")
_TOPIC = re.compile("[A-Za-z0-9._-]{1,249}")
_FIRST_TAG = re.compile(r"\{([^}]*)\}")


class TransportKind(StrEnum):
    """The way by which a replica takes its commands."""

    HTTP = "http"
    GRPC = "grpc"
    KAFKA = "kafka"
    REDIS_STREAM = "redis-stream"
    QUEUE = "queue"
    """Any other broker, such as RabbitMQ."""

    @property
    def is_direct(self) -> bool:
        """Whether the sender chooses the replica. Behind a broker, all share one endpoint."""
        return self in (TransportKind.HTTP, TransportKind.GRPC)


@frozen
class Address:
    """Where a replica takes its commands."""

    transport: TransportKind
    endpoint: str
    """An origin such as `https://host:8443`, or the name of a topic, a stream or a queue."""
    base_path: str | None = None
    """For HTTP, and for no other transport."""

    def __str__(self) -> str:
        return self.endpoint + (self.base_path or "")


@frozen
class Policy:
    """What an orchestrator accepts of a replica."""

    transport: TransportKind
    allow: tuple[str, ...]
    """Patterns of endpoints. An endpoint must fit one, so an empty list allows nothing."""
    result_digests: tuple[str, ...] | None = None
    """The digests of the keys with which the owner may sign results. `None` asks for no digest."""
    hash_tag: str | None = None
    """For Redis Cluster: what the first `{...}` of a stream's name must hold."""


def check_address(
    address: Address, policy: Policy | None = None
) -> Literal[True] | Rejected[Reason]:
    """Check that an address is well formed and, given a policy, that the policy allows it."""
    if policy and not is_valid_policy(policy):
        return Rejected(Reason.INVALID_POLICY)
    if not _is_well_formed(address):
        return Rejected(Reason.ENDPOINT_INVALID)
    if policy and not _is_allowed(address, policy):
        return Rejected(Reason.ENDPOINT_NOT_ALLOWED)
    return True


def is_valid_policy(policy: Policy) -> bool:
    """Whether a policy's patterns, digests and hash tag are well formed."""
    tag = policy.hash_tag
    if tag is not None and not (_is_plain(tag, HASH_TAG_BYTES) and not {"{", "}"} & set(tag)):
        return False
    if not all(map(is_digest, policy.result_digests or ())):
        return False
    if policy.transport.is_direct:
        return all(map(_origins, policy.allow))
    return all(_is_plain(pattern, ENDPOINT_BYTES) for pattern in policy.allow)


def _is_well_formed(address: Address) -> bool:
    endpoint, path = address.endpoint, address.base_path
    if (path is None) == (address.transport == TransportKind.HTTP):
        return False
    match address.transport:
        case TransportKind.HTTP:
            return _is_origin(endpoint) and _is_base_path(path or "")
        case TransportKind.GRPC:
            return _is_origin(endpoint) and endpoint.startswith("https:")
        case TransportKind.KAFKA:
            return bool(_TOPIC.fullmatch(endpoint)) and endpoint not in (".", "..")
        case TransportKind.REDIS_STREAM:
            return _is_plain(endpoint, STREAM_BYTES)
        case TransportKind.QUEUE:
            return _is_plain(endpoint, ENDPOINT_BYTES)


def _is_allowed(address: Address, policy: Policy) -> bool:
    if address.transport != policy.transport:
        return False
    if address.transport == TransportKind.REDIS_STREAM and policy.hash_tag is not None:
        tag = _FIRST_TAG.search(address.endpoint)
        if tag is None or tag[1] != policy.hash_tag:
            return False
    fits = _fits_origin if address.transport.is_direct else _fits_name
    return any(fits(address.endpoint, pattern) for pattern in policy.allow)


def _is_plain(text: str, most_bytes: int) -> bool:
    return is_text(text, most_bytes) and not has_control(text)


def _is_base_path(path: str) -> bool:
    if len(path) > ENDPOINT_BYTES or not _BASE_PATH.fullmatch(path):
        return False
    return not {".", ".."} & set(path.split("/"))


def _fits_name(name: str, pattern: str) -> bool:
    return name.startswith(pattern[:-1]) if pattern.endswith("*") else name == pattern


# Origins


class _Origins(NamedTuple):
    """One origin, or the many that a pattern stands for."""

    scheme: str
    subdomains: bool
    host: str | IPv4Network | IPv6Network
    port: str


@lru_cache(maxsize=1_024)
def _origins(text: str) -> _Origins | None:
    found = _ORIGIN.fullmatch(text) if len(text) <= ENDPOINT_BYTES else None
    if found is None:
        return None
    scheme, star, host, prefix, port = found.groups("")
    if port not in ("", "*") and int(port) > 65_535:
        return None
    port = port or _DEFAULT_PORTS[scheme]
    # A resolver reads `0x7f.1` and `010.0.0.1` as addresses, so no name may end in a number.
    last_label = host.rpartition(".")[2]
    if not (host.startswith("[") or last_label.isdigit() or last_label.startswith("0x")):
        return None if prefix else _Origins(scheme, bool(star), host, port)
    try:
        kind = IPv6Network if host.startswith("[") else IPv4Network
        network = kind(host.strip("[]") + prefix)
    except ValueError:
        return None
    return None if star else _Origins(scheme, False, network, port)


def _is_origin(text: str) -> bool:
    return "*" not in text and text.count("/") == 2 and _origins(text) is not None


def _fits_origin(origin: str, pattern: str) -> bool:
    one, many = _origins(origin), _origins(pattern)
    if not (one and many) or one.scheme != many.scheme or many.port not in (one.port, "*"):
        return False
    if isinstance(one.host, str) and isinstance(many.host, str):
        return one.host.endswith(f".{many.host}") if many.subdomains else one.host == many.host
    if isinstance(one.host, str) or isinstance(many.host, str):
        return False  # A name is never resolved: what it stands for can change.
    return one.host.network_address in many.host
