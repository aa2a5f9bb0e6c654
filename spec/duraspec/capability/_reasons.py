"""Why a registry of capabilities refuses a command."""

from enum import StrEnum, auto


class Reason(StrEnum):
    """Why a registry of capabilities refused a command."""

    INVALID_INPUT = auto()
    """A time, a name, a version, a digest or a payload contract is out of range."""
    INVALID_POLICY = auto()
    """An entry of the allow-list, the hash tag or an accepted digest is misspelled."""
    NOT_OWNER = auto()
    """A service may register only its own capabilities."""
    ENDPOINT_INVALID = auto()
    """The endpoint or the base path is not one that its transport can have."""
    ENDPOINT_NOT_ALLOWED = auto()
    """The endpoint is outside the allow-list, or belongs to another transport."""
    DEFINITION_RETIRED = auto()
    """The version of the workflow has been retired, for good."""
    NOT_REGISTERED = auto()
    """The replica has no capability to withdraw."""
    NO_LIVE_REPLICA = auto()
    """No replica of the owner holds a lease for the step."""
    CONTRACT_MISMATCH = auto()
    """Every live replica has another contract for the step, or another definition."""
    RESULT_DIGEST_REFUSED = auto()
    """Every matching replica signs its results with a key that the orchestrator does not accept."""
    ROUTE_CONFLICT = auto()
    """The replicas name different queues, or share each address with another contract."""
    LEASE_LIVE = auto()
    """A replica still holds a lease for this version of the workflow."""
