"""HTTP destinations and their configuration. A URL may hold a secret, so no error quotes one."""

import ipaddress
import re
from urllib.parse import SplitResult, quote, urlsplit

from duraspec.completion._limits import BINDING_BYTES
from duraspec.completion._requests import Destination, Scope, read_scope
from duraspec.completion._strict_json import decode_json, has_exactly
from duraspec.completion._text import is_plain
from duraspec.core import DuraspecError, Json, Rejected, canonical_json, is_trimmed

CONFIGURATION_BYTES = 65_536
MAX_DESTINATIONS = 16
URL_BYTES = 2_048

_DEFAULT_PORTS = {"http": 80, "https": 443}
_HOST_NAME = re.compile(r"[a-z0-9_.-]+")
_KEPT_IN_BOTH = "!$%&()*+,/:;=?@[]^|"


def decode_destinations(text: str) -> tuple[Destination, ...]:
    """Read `{"destinations": [{"scope": ..., "destination": ..., "url": ...}]}`."""
    decoded = decode_json(text, max_bytes=CONFIGURATION_BYTES)
    if isinstance(decoded, Rejected):
        raise DuraspecError(
            f"destinations: should be strict JSON of at most {CONFIGURATION_BYTES:,} bytes "
            f"({decoded.reason})"
        )
    document = decoded.value
    entries = document["destinations"] if has_exactly(document, "destinations") else None
    if not isinstance(entries, list) or not 1 <= len(entries) <= MAX_DESTINATIONS:
        raise DuraspecError(
            f"destinations: should be the only member, and list 1 to {MAX_DESTINATIONS} entries"
        )
    found: dict[tuple[Scope, str], Destination] = {}
    for index, entry in enumerate(entries):
        try:
            each = _read_entry(entry)
        except DuraspecError as error:
            raise DuraspecError(f"destinations[{index}]: {error}") from None
        if found.setdefault((each.scope, each.destination), each) is not each:
            raise DuraspecError(f"destinations[{index}]: its scope already has this destination")
    return tuple(found.values())


def _read_entry(entry: Json) -> Destination:
    if not has_exactly(entry, "scope", "destination", "url"):
        raise DuraspecError("should have exactly the members scope, destination and url")
    scope = read_scope(entry["scope"])
    if scope is None:
        raise DuraspecError("scope should have exactly the strings tenant_id and namespace")
    return http_destination(scope, entry["destination"], entry["url"])


def http_destination(scope: Scope, destination: str, url: str) -> Destination:
    """Bind an alias to a URL. The usual spellings of one URL give one binding."""
    if not scope.is_valid() or not is_plain(destination):
        raise DuraspecError(
            "tenant_id, namespace and destination should each be 1 to 128 bytes without controls"
        )
    binding = canonical_json({"kind": "http", "url": _normalised(url)})
    if not is_plain(binding, BINDING_BYTES):
        raise DuraspecError(f"url is too long once encoded: a binding has {BINDING_BYTES:,} bytes")
    return Destination(scope, destination, binding)


def destination_url(destination: Destination) -> str:
    """The URL of a destination that `http_destination` made."""
    decoded = decode_json(destination.binding, max_bytes=BINDING_BYTES)
    binding = None if isinstance(decoded, Rejected) else decoded.value
    if binding is None or not has_exactly(binding, "kind", "url") or binding["kind"] != "http":
        raise DuraspecError(f"destination {destination.destination!r} is not bound to a URL")
    return _normalised(binding["url"], BINDING_BYTES)


def _normalised(url: str, most_bytes: int = URL_BYTES) -> str:
    if not is_plain(url, most_bytes) or not is_trimmed(url):
        raise DuraspecError(
            f"url should be 1 to {most_bytes:,} bytes, without controls or surrounding white space"
        )
    try:
        parts = urlsplit(url)
        host, port = _host(parts), parts.port
    except ValueError:
        raise DuraspecError(
            "url should be http:// or https:// with a valid host and port"
        ) from None
    if "@" in parts.netloc or "#" in url:
        raise DuraspecError("url should have no user information and no fragment")
    authority = host if port in (None, _DEFAULT_PORTS[parts.scheme]) else f"{host}:{port}"
    path = quote(_without_dot_segments(parts.path), safe=f"{_KEPT_IN_BOTH}'")
    query = f"?{quote(parts.query, safe=_KEPT_IN_BOTH + '`{}')}" if "?" in url else ""
    return f"{parts.scheme}://{authority}{path}{query}"


def _host(parts: SplitResult) -> str:
    if parts.scheme not in _DEFAULT_PORTS or not parts.hostname:
        raise ValueError
    if "[" in parts.netloc:
        return f"[{ipaddress.IPv6Address(parts.hostname).compressed}]"
    if not parts.hostname.isascii():
        # The standard library knows only IDNA 2003, which maps some names to another owner's.
        raise DuraspecError("url should spell an international host name in its xn-- form")
    if not _HOST_NAME.fullmatch(parts.hostname):
        raise ValueError
    return parts.hostname


def _without_dot_segments(path: str) -> str:
    segments = path.split("/")[1:]
    kept: list[str] = []
    for segment in segments:
        if segment == "..":
            del kept[-1:]
        elif segment != ".":
            kept.append(segment)
    if segments and segments[-1] in (".", ".."):
        kept.append("")
    return "/" + "/".join(kept)
