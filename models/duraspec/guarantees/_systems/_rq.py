"""RQ, with `Retry` on every job."""

import inspect
import os
from importlib import metadata
from typing import Any

import redis
import rq
from rq.exceptions import NoSuchJobError
from rq.job import Job

from duraspec.guarantees._handler import handle
from duraspec.guarantees._systems import _shipped
from duraspec.guarantees._systems._shipped import ATTEMPTS, LEASE_SECONDS, Shipped

_STATES = {"started": "held", "finished": "done", "failed": "dead"}
_FIXED_MARGIN_SECONDS = 60
"""RQ adds this to every time-out. A job that was being fetched may wait out two in turn."""
_FETCH_MARGIN_SECONDS = 15
"""A fetch waits for this much less than the worker's TTL."""


class Adapter(Shipped):
    name, version = "rq", metadata.version("rq")
    note = "two retries; time-outs are shortened"
    patience = 2 * _FIXED_MARGIN_SECONDS + 3.0 * LEASE_SECONDS

    def __init__(self, broker: str = _shipped.REDIS, **settings: Any) -> None:
        super().__init__(broker, ["redis"], _shipped.with_defaults(settings, queues=1))
        self._clients: dict[str, Any] = {}

    def enqueue(self, payload: str, broker: str, namespace: str) -> Any:
        queue = rq.Queue(namespace, connection=self._client(broker))
        options = {"job_id": payload, "retry": rq.Retry(ATTEMPTS - 1), "job_timeout": 600}
        return queue.enqueue(handle, payload, **options).id

    def observe(self, job: Any, broker: str, namespace: str) -> str:
        try:
            return _STATES.get(Job.fetch(job, self._client(broker)).get_status(), "waiting")
        except NoSuchJobError:
            return "gone"

    def clean(self, broker: str, namespace: str) -> None:
        client = self._client(broker)
        for registry in ("rq:queues", "rq:workers"):
            for member in list(client.sscan_iter(registry, f"*{namespace}*")):
                client.srem(registry, member)
        _shipped.delete_redis_keys(broker, namespace)

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _client(self, broker: str) -> Any:
        if broker not in self._clients:
            self._clients[broker] = redis.Redis.from_url(broker)
        return self._clients[broker]


class _Queue(rq.Queue):  # type: ignore[misc]
    def acquire_maintenance_lock(self) -> bool:
        """RQ's own lasts 15 minutes if it is not released, and no setting shortens that."""
        return bool(self.connection.set(self.registry_cleaning_key, 1, nx=True, ex=LEASE_SECONDS))

    acquire_cleaning_lock = acquire_maintenance_lock  # Its name in older releases.


def _work(broker: str, namespace: str, settings: dict[str, Any]) -> None:
    queues = [namespace, *(f"{namespace}-{each}" for each in range(1, settings["queues"]))]
    is_recent = "worker_ttl" in inspect.signature(rq.Worker).parameters
    rq.Worker(
        queues,
        f"{namespace}-{os.getpid()}",
        connection=redis.Redis.from_url(broker),
        queue_class=_Queue,
        maintenance_interval=1,
        job_monitoring_interval=2,
        **{"worker_ttl" if is_recent else "default_worker_ttl": _FETCH_MARGIN_SECONDS + 2},
    ).work(logging_level="WARNING")


if __name__ == "__main__":
    _work(*_shipped.worker_arguments())
