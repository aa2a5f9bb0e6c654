"""Contracts and addresses to try. Each address is filed under the verdict that it should get."""

from duraspec.capability import Address, Contract, Policy, TransportKind
from duraspec.core import replace, sha256
from duraspec.participant import Descriptor
from duraspec.saga import CancelMode, Compensability, ResolutionMode
from duraspec.worlds._data import longest_text, texts

HTTP, GRPC, KAFKA, STREAM, QUEUE = TransportKind
DAY_MS = 86_400_000

_STEP = Descriptor(
    "order",
    1,
    "reserve",
    Compensability.COMPENSABLE,
    CancelMode.LOCAL_FENCEABLE,
    allow_unknown=False,
    resolution_mode=None,
    content_type="application/json",
    schema_id="",
)
CONTRACT = Contract("acme", "stock", _STEP, sha256("definition"))


def _with_step(**changes: object) -> Contract:
    return replace(CONTRACT, descriptor=replace(_STEP, **changes))  # type: ignore[arg-type]


DRIFTED = (
    _with_step(schema_id="v2"),
    replace(CONTRACT, definition_digest=sha256("another definition")),
    _with_step(compensation=Compensability.NON_COMPENSABLE),
    _with_step(cancel_mode=CancelMode.RESOLVE_ONLY),
    _with_step(allow_unknown=True),
    _with_step(resolution_mode=ResolutionMode.POLL),
    _with_step(content_type="text/plain", schema_id="v2"),
)
"""The same step, each with one difference."""
TRUSTING = replace(CONTRACT, definition_digest=None)
NEIGHBOURS = (
    _with_step(definition_version=2),
    _with_step(definition_version=2**32 - 1),
    _with_step(workflow="Order"),
    _with_step(step="Reserve"),
    replace(CONTRACT, owner="Stock"),
    *(replace(CONTRACT, tenant_id=each) for each in texts("acme", 256, controls=False)[1:]),
)
"""Other steps, which a careless store takes for the first."""
MISSPELLED = (
    _with_step(definition_version=0),
    _with_step(workflow="an order"),
    _with_step(step=""),
    _with_step(content_type="text/plain"),
    replace(CONTRACT, owner="s" * 129),
    replace(CONTRACT, tenant_id=" acme"),
    replace(CONTRACT, definition_digest=sha256("").upper()),
)
REPLICAS = texts("a", 128, controls=False)
KEY, NEXT_KEY, STRANGE_KEY = map(sha256, ("key", "next key", "strange key"))

POLICIES = {
    HTTP: Policy(HTTP, ("http://10.1.0.0/16:*", "https://*.stock.test", "http://[fd00::]/8:81")),
    GRPC: Policy(GRPC, ("https://stock.test:8443",)),
    KAFKA: Policy(KAFKA, ("saga.commands.*", "stock")),
    STREAM: Policy(STREAM, ("saga:*",), hash_tag="eu"),
    QUEUE: Policy(QUEUE, ("*",)),
}
BAD_POLICIES = (
    *(
        Policy(HTTP, (each,))
        for each in ("*", "stock.test", "http://*", "http://10.1.0.1/16", "http://a.test/8")
    ),
    Policy(HTTP, ("http://*.10.1.0.1",)),
    Policy(KAFKA, ("",)),
    Policy(STREAM, ("saga:*",), hash_tag="{eu}"),
    Policy(STREAM, ("saga:*",), hash_tag="e" * 65),
    Policy(QUEUE, ("*",), result_digests=("key",)),
)


def _http(*endpoints: str) -> tuple[Address, ...]:
    return tuple(Address(HTTP, each, "/commands") for each in endpoints)


def _at(transport: TransportKind, *endpoints: str) -> tuple[Address, ...]:
    return tuple(Address(transport, each) for each in endpoints)


ALLOWED = {
    HTTP: (
        *_http("http://10.1.0.9:8080", "http://10.1.0.10", "http://10.1.255.255:65535"),
        *_http("https://a.stock.test", "https://b.eu.stock.test:443", "http://[fdff::1]:81"),
        Address(HTTP, "http://10.1.0.9:8080", "/A/..b/~_-"),
    ),
    GRPC: _at(GRPC, "https://stock.test:8443"),
    KAFKA: _at(KAFKA, "saga.commands.stock", "stock", "saga.commands." + "x" * 235),
    STREAM: _at(STREAM, "saga:{eu}:stock", "saga:{eu}{us}", "saga:{eu}" + longest_text(181)),
    QUEUE: _at(QUEUE, *texts("stock", 255, controls=False)),
}
OUTSIDE = {
    HTTP: (
        *_http("http://10.2.0.0:8080", "https://10.1.0.9", "http://10.1.0.9.other.test"),
        *_http("https://stock.test", "https://notstock.test", "https://a.stock.test.other.test"),
        *_http("https://a.stock.test:8443", "http://a.stock.test:443", "http://[fe00::]:81"),
        *_http("http://[::ffff:10.1.0.9]"),
    ),
    GRPC: _at(GRPC, "https://stock.test", "https://a.stock.test:8443"),
    KAFKA: _at(KAFKA, "saga.results.stock", "stock2", "Stock", "saga-commands.stock"),
    STREAM: _at(STREAM, "other:{eu}", "saga:eu", "saga:{us}{eu}", "saga:{}{eu}"),
    QUEUE: _at(KAFKA, "payments"),
}
INVALID = (
    *_http("ftp://a.stock.test", "https://u@a.stock.test", "https://a.stock.test/", ""),
    *_http("https://a.stock.test?", "https://A.stock.test", "https://*.stock.test", "http://[:]"),
    *_http("http://10.1.0.9:0", "http://10.1.0.9:65536", "http://10.1.0.0/16", "http://10.1.9"),
    *_http("http://010.1.0.9", "http://10.1.0.0x9", "http://10.1.0.9\n", "http://10.1.0.9:*"),
    *_http(f"https://{'a' * 237}.stock.test"),
    *(
        Address(HTTP, "http://10.1.0.9", path)
        for path in (None, "", "/", "a", "/a/", "/a//b", "/a/../b", "/.", "/a%2f", "/" + "a" * 255)
    ),
    Address(GRPC, "https://stock.test:8443", "/commands"),
    *_at(GRPC, "http://stock.test:8443"),
    *_at(KAFKA, ".", "..", "a b", "x" * 250),
    *_at(STREAM, "", "saga:{eu}\t", "saga:{eu}" + longest_text(182)),
    *_at(QUEUE, "a\0", longest_text(256)),
)
