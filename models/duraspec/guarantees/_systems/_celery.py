"""Celery, with the settings of the user's app. None of its tasks, queues or results is touched."""

import os
import pkgutil
from functools import partialmethod
from typing import Any
from urllib.parse import urlsplit

import celery
from celery.app.defaults import DEFAULTS

from duraspec.core import DuraspecError
from duraspec.guarantees._handler import handle
from duraspec.guarantees._systems import _shipped
from duraspec.guarantees._systems._shipped import ATTEMPTS, LEASE_SECONDS, Shipped

_OF_A_TASK = ("acks_late", "acks_on_failure_or_timeout", "reject_on_worker_lost")
_COPIED = (
    *(f"task_{each}" for each in _OF_A_TASK),
    "task_default_queue_type",
    "task_default_delivery_mode",
    "task_publish_retry",
    "task_protocol",
    "broker_connection_",
    "broker_channel_error_retry",
    "broker_heartbeat",
    "broker_pool_limit",
    "broker_transport_options",
    "worker_cancel_long_running_tasks_on_connection_loss",
    "worker_concurrency",
    "worker_disable_prefetch",
    "worker_enable_",
    "worker_max_tasks_per_child",
    "worker_pool",
    "worker_prefetch_multiplier",
    "worker_soft_shutdown_timeout",
)
"""How the names begin of the settings that bear on delivery."""
_QUICK_RECOVERY = {
    "visibility_timeout": LEASE_SECONDS,
    "unacked_mutex_expire": LEASE_SECONDS,
    "unacked_restore_interval": 1,
    "unacked_restore_throttle": 1,
}
_OVERRIDING_VARIABLES = ("BROKER_URL", "BROKER_READ_URL", "BROKER_WRITE_URL", "RESULT_BACKEND")
_OLD_RESTORE_SECONDS = 10
"""The period of the timer at which older releases of kombu may look for lapsed messages."""


class Adapter(Shipped):
    name, version = "celery", celery.__version__
    note = "one task with two retries and no result backend; time-outs are shortened"

    def __init__(self, app: str = "", task: str = "", broker: str = "", **settings: Any) -> None:
        if unknown := settings.keys() - DEFAULTS.keys():
            raise DuraspecError(f"{min(unknown)} is no setting of Celery")
        if app:
            theirs = _loaded(app)
            settings = _settings_of(theirs, task) | settings
            broker = broker or _local_broker_of(theirs)
        super().__init__(broker or _shipped.REDIS, ("redis", "amqp", "pyamqp"), settings)
        # Celery prefers these to any setting, and would pass by the proxy.
        self._hidden = {
            name: os.environ.pop(name)
            for each in (*_OVERRIDING_VARIABLES, "CONFIG_MODULE")
            if (name := f"CELERY_{each}") in os.environ
        }
        self._apps: dict[str, Any] = {}
        if self.scheme == "redis" and _has_old_kombu():
            self.patience += _OLD_RESTORE_SECONDS

    def enqueue(self, payload: str, broker: str, namespace: str) -> Any:
        if namespace not in self._apps:
            self._apps[namespace] = _app(broker, namespace, self.settings)
        return self._apps[namespace].send_task("job", [payload]).id

    def clean(self, broker: str, namespace: str) -> None:
        if app := self._apps.pop(namespace, None):
            app.pool.force_close_all()
        if self.scheme == "redis":
            _shipped.delete_redis_keys(broker, namespace)
            return
        with _app(broker, namespace, self.settings).connection() as connection:
            connection.default_channel.queue_delete(namespace)
            for each in ("", ".pidbox", ".events"):
                connection.default_channel.exchange_delete(namespace + each)
            connection.default_channel.exchange_delete(f"reply.{namespace}.pidbox")

    def close(self) -> None:
        os.environ.update(self._hidden)


def _loaded(name: str) -> Any:
    try:
        found = pkgutil.resolve_name(name)
    except Exception as error:  # Importing runs the user's code.
        raise DuraspecError(f"cannot load {name}: {type(error).__name__}: {error}") from error
    for each in (found, getattr(found, "app", None), getattr(found, "celery", None)):
        if isinstance(each, celery.Celery):
            return each
    raise DuraspecError(f"{name} is no Celery app; write it as MODULE:ATTRIBUTE")


def _settings_of(app: Any, task: str) -> dict[str, Any]:
    settings = {name: app.conf[name] for name in DEFAULTS if name.startswith(_COPIED)}
    if task:
        app.loader.import_default_modules()
        if task not in app.tasks:
            raise DuraspecError(f"the app has no task named {task}")
        settings |= {f"task_{each}": getattr(app.tasks[task], each) for each in _OF_A_TASK}
    return {name: value for name, value in settings.items() if value != DEFAULTS[name]}


def _local_broker_of(app: Any) -> str:
    url = str(app.conf.broker_url or "amqp://guest:guest@localhost")
    if urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1"):
        raise DuraspecError(
            "the app's broker is not on this machine, and may be in use; "
            f"name one for the test, as in --set broker={_shipped.REDIS}"
        )
    return url


def _app(broker: str, namespace: str, settings: dict[str, Any]) -> Any:
    app = celery.Celery(broker=broker, set_as_current=False, fixups=[])
    app.conf.update({"worker_concurrency": 2, "broker_heartbeat": LEASE_SECONDS} | settings)
    app.conf.update(
        task_default_queue=namespace,
        control_exchange=namespace,
        event_exchange=f"{namespace}.events",
    )
    if broker.startswith("redis"):
        ours = {**_QUICK_RECOVERY, "global_keyprefix": namespace}
        app.conf.broker_transport_options = {**app.conf.broker_transport_options, **ours}
    return app


def _has_old_kombu() -> bool:
    from kombu.transport.redis import Channel

    return not hasattr(Channel, "unacked_restore_throttle")


def _work(broker: str, namespace: str, settings: dict[str, Any]) -> None:
    if broker.startswith("redis") and _has_old_kombu():
        from kombu.transport.redis import QoS

        # It looks only at every tenth turn of that timer, and has no setting for this.
        QoS.restore_visible = partialmethod(QoS.restore_visible, interval=1)
    worker = _app(broker, namespace, settings)
    retries = {"autoretry_for": [RuntimeError], "max_retries": ATTEMPTS - 1}
    worker.task(handle, name="job", default_retry_delay=0, lazy=False, **retries)
    worker.set_current()
    worker.worker_main(["--quiet", "worker", "--hostname", f"worker{os.getpid()}@%h"])


if __name__ == "__main__":
    _work(*_shipped.worker_arguments())
