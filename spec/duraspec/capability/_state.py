"""What a registry of capabilities holds."""

from typing import Self

from duraspec.capability._addresses import Address
from duraspec.core import frozen
from duraspec.participant import Descriptor, describe
from duraspec.saga import Definition, StepDefinition
from duraspec.saga.store.rules import digest_of


@frozen
class Version:
    """One version of one tenant's workflow."""

    tenant_id: str
    workflow: str
    definition_version: int

    @property
    def key(self) -> tuple[str, str, int]:
        return self.tenant_id, self.workflow, self.definition_version


@frozen
class Contract:
    """One step as a definition wants it served, or as a replica serves it."""

    tenant_id: str
    owner: str
    descriptor: Descriptor
    definition_digest: str | None
    """`None` for a replica that trusts every definition of this name and version."""

    @classmethod
    def of(cls, tenant_id: str, definition: Definition, step: StepDefinition) -> Self:
        """The contract that this step of this definition needs."""
        return cls(tenant_id, step.owner, describe(definition, step), digest_of(definition))

    @property
    def version(self) -> Version:
        return Version(self.tenant_id, self.descriptor.workflow, self.descriptor.definition_version)

    @property
    def key(self) -> tuple[str, str, int, str, str]:
        return self.tenant_id, *self.descriptor.route, self.owner


@frozen
class Capability:
    """A replica's word that it serves one step, and where."""

    contract: Contract
    replica: str
    address: Address
    result_digest: str | None = None
    """The digest of the key with which it signs its results, if it signs them."""

    @property
    def key(self) -> tuple[str, str, int, str, str, str]:
        return *self.contract.key, self.replica


@frozen
class Registration:
    """A capability under a lease."""

    capability: Capability
    accepted_until: int
    """The first instant at which it is no longer live."""
    route_generation: int
    """From 1, and one more for each change of the capability."""
    catalog_generation: int
    """The registry's generation at the latest such change."""


@frozen
class Registry:
    """The capabilities of every replica, for one store of sagas."""

    generation: int
    """Counts the changes other than renewals."""
    registrations: tuple[Registration, ...]
    """By key."""
    retired: tuple[Version, ...]
    """By key."""
