"""The commands of a registry of capabilities, and its answers."""

from typing import ClassVar, TypeAlias

from duraspec.capability._addresses import Address, Policy
from duraspec.capability._state import Capability, Contract, Version
from duraspec.core import Flat, Malformed, frozen


@frozen
class Register:
    """Enter a capability, change it, or renew its lease."""

    type: ClassVar[str] = "register"
    now: int
    caller: str
    """The service that asks, as it was authenticated."""
    capability: Capability
    lease_ms: int
    policy: Policy | None = None
    """Given one, an address that it does not allow is refused at once."""


@frozen
class Withdraw:
    """Delete every capability of a replica."""

    type: ClassVar[str] = "withdraw"
    owner: str
    replica: str


@frozen
class Choose:
    """Ask where a step's commands may be sent now. It changes nothing."""

    type: ClassVar[str] = "choose"
    now: int
    contract: Contract
    policy: Policy


@frozen
class Retire:
    """Close a version of a workflow to registration, once no lease for it is live."""

    type: ClassVar[str] = "retire"
    now: int
    version: Flat[Version]


Command: TypeAlias = Register | Withdraw | Choose | Retire | Malformed
"""Any command of a registry of capabilities."""


@frozen
class Receipt:
    """The answer to `Register`."""

    type: ClassVar[str] = "receipt"
    accepted_until: int
    route_generation: int
    catalog_generation: int


@frozen
class Routes:
    """The answer to `Choose`."""

    type: ClassVar[str] = "routes"
    addresses: tuple[Address, ...]
    """By endpoint and then base path, without repeats. Never empty."""
    valid_for_ms: int
    """Until the first of their leases ends."""


Effect: TypeAlias = Receipt | Routes
"""Any answer of a registry of capabilities."""
