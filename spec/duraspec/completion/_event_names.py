"""The strings that identify an execution in its event."""

from duraspec.completion._profile import LEDGENCE, Profile
from duraspec.completion._requests import Kind, Scope, Target
from duraspec.completion._text import percent_encoded

OUTCOMES = ("succeeded", "failed", "cancelled")


def event_id(target: Target) -> str:
    """It holds no scope: where scopes share ids, a receiver must tell them apart itself."""
    return f"evt_{target.kind}_completed_{target.id}"


def event_type(kind: Kind, profile: Profile) -> str:
    return f"{profile.type_prefix}.{kind}.completed.v1"


def subject(target: Target) -> str:
    return f"{target.kind}s/{target.id}"


def result_ref(scope: Scope, target: Target, profile: Profile = LEDGENCE) -> str:
    return profile.result_path.format(
        kind=target.kind,
        tenant_id=percent_encoded(scope.tenant_id),
        namespace=percent_encoded(scope.namespace),
        id=percent_encoded(target.id),
    )
