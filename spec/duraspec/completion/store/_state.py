"""What a store holds."""

from duraspec.completion import Destination, Scope, Subscription, Target
from duraspec.core import Data, frozen


@frozen
class Tracked:
    """A target that the store knows. One that is retired keeps only its name."""

    scope: Scope
    target: Target
    terminal_at: int | None = None
    event: Data | None = None
    retired: bool = False


@frozen
class Store:
    """Each list is sorted by its key below."""

    destinations: tuple[Destination, ...] = ()
    targets: tuple[Tracked, ...] = ()
    subscriptions: tuple[Subscription, ...] = ()


def destination_key(row: Destination) -> tuple[str, ...]:
    return row.scope.tenant_id, row.scope.namespace, row.destination


def target_key(row: Tracked) -> tuple[str, ...]:
    return row.scope.tenant_id, row.scope.namespace, row.target.kind, row.target.id


def subscription_key(row: Subscription) -> tuple[str, ...]:
    return (row.subscription_id,)
