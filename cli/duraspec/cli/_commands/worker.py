"""`duraspec worker`."""

import inspect
import logging
from collections.abc import Iterable
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import typer

from duraspec.cli._loading import load, loading
from duraspec.core import DuraspecError, import_extra

if TYPE_CHECKING:
    from duraspec.workers import Worker

_YEAR_SECONDS = 31_536_000


def register(application: typer.Typer) -> None:
    application.command()(worker)


def worker(
    app: Annotated[
        str,
        typer.Argument(metavar="MODULE:APP", help="A Worker, or a function that returns one."),
    ],
    drain: Annotated[
        bool, typer.Option("--drain", help="Stop once nothing is left; exit 3 if something is.")
    ] = False,
    timeout: Annotated[
        float | None,
        typer.Option(metavar="SECONDS", min=0.001, max=_YEAR_SECONDS, help="Ends --drain."),
    ] = None,
    metrics_port: Annotated[
        int | None,
        typer.Option(metavar="PORT", min=1, max=65_535, help="Serve Prometheus and /ready here."),
    ] = None,
    metrics_host: Annotated[str, typer.Option(metavar="ADDRESS")] = "127.0.0.1",
    log_level: Annotated[Literal["debug", "info", "warning", "error"], typer.Option()] = "info",
) -> None:
    """Run a worker until SIGTERM or Ctrl-C, and then finish what is in flight."""
    if timeout is not None and not drain:
        raise DuraspecError("--timeout goes with --drain")
    loaded = _load(app)
    # Does nothing if the app has set logging up itself.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    log = logging.getLogger("duraspec")
    log.setLevel(log_level.upper())
    if metrics_port:
        _serve_metrics(loaded, metrics_host, metrics_port)
    log.info("starting %s", app)
    if not drain:
        loaded.run()
        log.info("stopped")
    elif loaded.drain(None if timeout is None else timedelta(seconds=timeout)):
        print("drained")
    else:
        print("not drained: there is work left")
        raise typer.Exit(3)


def _load(name: str) -> "Worker":
    from duraspec.workers import Worker

    if not all(name.partition(":")):
        raise DuraspecError(f"{name!r} should read module:attribute, as in shop:worker")
    found = load(name)
    if inspect.isfunction(found):
        with loading(name):
            found = found()
    if not isinstance(found, Worker):
        raise DuraspecError(f"{name} gives a {type(found).__name__}, not a duraspec.workers.Worker")
    return found


def _serve_metrics(loaded: "Worker", host: str, port: int) -> None:
    from duraspec.workers import Metrics

    loaded.metrics = loaded.metrics or Metrics()
    client = import_extra("prometheus_client", extra="metrics")
    try:
        server, _ = client.start_http_server(port, addr=host, registry=loaded.metrics.registry)
    except OSError as error:
        raise DuraspecError(f"cannot serve metrics on {host}:{port}: {error}") from None
    server.set_app(partial(_with_readiness, loaded, server.get_app()))


def _with_readiness(
    loaded: "Worker", metrics: WSGIApplication, request: WSGIEnvironment, respond: StartResponse
) -> Iterable[bytes]:
    if request["PATH_INFO"] != "/ready":
        return metrics(request, respond)
    try:
        loaded.check_ready()
        status, text = "200 OK", "ready"
    except DuraspecError as error:
        status, text = "503 Service Unavailable", str(error)
    respond(status, [("Content-Type", "text/plain; charset=utf-8")])
    return [f"{text}\n".encode(errors="replace")]
