"""A workflow with a step in each cancel mode, and commands for it."""

from duraspec import participant, saga
from duraspec.saga import Phase, Step

SHOP = saga.workflow(
    "shop",
    Step("reserve", owner="stock"),
    Step("book", owner="stock", cancel_mode="externally_cancellable"),
    Step("charge", owner="stock", cancel_mode="resolve_only"),
)
PRODUCER = "orchestrator"


def command(phase="execute", step="reserve", saga_id="1", attempt=1, tenant="acme", **fields):
    effect = saga_id, SHOP.version, step, Phase(phase)
    return participant.CommandEnvelope(
        *(saga_id, tenant, SHOP.name, SHOP.version, saga.definition_digest(SHOP), step),
        *(phase, attempt, saga.effect_id(*effect), saga.command_id(*effect, attempt)),
        **fields,
    )


def serving(service, handler):
    """Register every step of `SHOP`, with one handler for every phase."""
    work = {"execute": handler, "compensate": handler}
    service.register(SHOP, "reserve", **work)
    service.register(SHOP, "book", **work, cancel=handler, resolve=handler)
    return service.register(SHOP, "charge", **work, resolve=handler)
