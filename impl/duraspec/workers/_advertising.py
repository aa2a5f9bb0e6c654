"""The job by which a replica keeps its capabilities registered for as long as its worker runs."""

import math
import os
import socket
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from functools import partial

from duraspec._internal.clock import current_clock
from duraspec._internal.keys import Keys
from duraspec._internal.stepping import Step
from duraspec.capability import Capability, Version
from duraspec.capability.rules import LONGEST_LEASE_MS, SHORTEST_LEASE_MS
from duraspec.core import DuraspecError, Rejected
from duraspec.sql import Capabilities, Participant
from duraspec.workers import _options
from duraspec.workers._readiness import ProbedJob
from duraspec.workers._runtime import TRANSIENT_ERRORS, Runtime, log

_RENEWALS_IN_A_LEASE = 3
_LEAVING = timedelta(seconds=3)


class Offer:
    """The arguments of `Worker.advertise`, checked."""

    def __init__(
        self,
        participant: Participant,
        capabilities: Capabilities,
        endpoint: str,
        tenants: Iterable[str],
        result_keys: Keys | None,
        lease: timedelta | float,
    ) -> None:
        self.participant = participant
        self.capabilities = capabilities
        self.lease = timedelta(seconds=_options.seconds(lease, "lease"))
        if not SHORTEST_LEASE_MS <= self.lease.total_seconds() * 1000 <= LONGEST_LEASE_MS:
            raise DuraspecError(f"lease should be from 5 s to 120 s, not {lease!r}")
        if result_keys is not None:
            _options.require(result_keys, Keys, "result_keys")
        self._endpoint = endpoint
        self._tenants = list(tenants) if isinstance(tenants, Iterator) else tenants
        self._keys = result_keys
        self.of("any")  # A mistake in the endpoint shows at once.

    def of(self, replica: str) -> list[Capability]:
        """With the key that signs now."""
        digest = self._keys.result_contract if self._keys else None
        return self.capabilities.describe(
            self.participant,
            self._endpoint,
            replica=replica,
            tenants=self._tenants,
            result_digest=digest,
        )


class Advertising(ProbedJob):
    def __init__(self, offer: Offer, runtime: Runtime) -> None:
        # A name for each process, so that one which stops takes no other's lease with it.
        host = socket.gethostname().encode("ascii", "ignore").decode()[:64]
        self._replica = f"{host}:{os.getpid()}:{current_clock().new_token()[:8]}"
        if not offer.of(self._replica):
            raise DuraspecError(f"{offer.participant.name} has no step or no tenant to advertise")
        self.needs = (offer.participant.database,)
        self._offer = offer
        self._capabilities = offer.capabilities
        self._participant = offer.participant
        self._lease = offer.lease
        self._runtime = runtime
        self._live_until = -math.inf
        self._retired: set[Version] = set()

    async def run(self) -> None:
        runtime, database = self._runtime, self._capabilities.database
        try:
            while not runtime.stopping:
                await runtime.retry_transient(database, "renewing capabilities", self._renew)
                await runtime.sleep(self._lease.total_seconds() / _RENEWALS_IN_A_LEASE)
        finally:
            names = self._participant.name, self._replica
            withdraw = partial(self._capabilities.withdraw, *names, deadline=_LEAVING)
            if self._live_until > runtime.loop.time():
                with suppress(*TRANSIENT_ERRORS):  # The leases then end by themselves.
                    await runtime.call(database, "renewing capabilities", withdraw)

    def obstacle(self) -> str | None:
        is_live = self._runtime.loop.time() < self._live_until
        return None if is_live else f"{self._participant.name!r} holds no lease on its capabilities"

    async def is_drained(self) -> bool:
        return True

    def steps(self) -> list[Step]:
        raise DuraspecError("a replica's lease cannot be simulated: orchestrate its participant")

    def _renew(self) -> None:
        self._participant.database.now()  # Without its database it serves nothing, and must lapse.
        asked_at, offered = self._runtime.loop.time(), self._offer.of(self._replica)
        answers = self._capabilities.register(offered, lease=self._lease, deadline=self._lease)
        self._live_until = asked_at + self._lease.total_seconds()
        pairs = zip(offered, answers, strict=True)
        retired = {it.contract.version for it, answer in pairs if isinstance(answer, Rejected)}
        for each in retired - self._retired:
            text = "version %d of %r is retired, so %r gets no commands for it"
            log.warning(text, each.definition_version, each.workflow, self._participant.name)
        self._retired = retired
