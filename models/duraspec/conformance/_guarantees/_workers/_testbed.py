"""One scenario's namespace: its broker, workers and jobs, and the timeline of what they did."""

import asyncio
import secrets
import signal
import socket
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from duraspec._internal import guarantee_names as names
from duraspec.conformance._findings import Finding
from duraspec.conformance._guarantees._harness import (
    AdapterFaultError,
    RefusedError,
    Trial,
    quoted,
    worker_name,
)
from duraspec.conformance._guarantees._workers._faults import Fault, Point, blame_for
from duraspec.conformance._guarantees._workers._handler import Call, serve_handler
from duraspec.conformance._guarantees._workers._processes import ProcessTree
from duraspec.conformance._guarantees._workers._proxy import LOOPBACK, Link, Proxy
from duraspec.conformance._guarantees._workers._system import System
from duraspec.conformance._guarantees._workers._traps import Trap, spellings, words_in
from duraspec.core import Json
from duraspec.guarantees import Counterexample, Step

Value = TypeVar("Value")

PLAIN_ERROR = "a plain error"
START_SECONDS = 120.0
"""For a process to start on a busy machine. Running out of it is never a finding."""
_SLOW_IMPORT_SECONDS = 20.0
_STOP_SECONDS = 3.0
LONG_WAIT_SECONDS = 15.0


class InconclusiveError(Exception):
    """The scenario could not be played as planned, so it says nothing."""


@dataclass(eq=False)
class Worker:
    name: str
    proxy: Proxy = field(init=False)
    tree: ProcessTree = field(init=False)
    is_leaving: bool = False
    """It was killed or told to stop, so its exit is no surprise."""
    is_paused: bool = False
    has_served: bool = False
    idle_words: set[bytes] = field(default_factory=set)
    """Those of its requests until its first handler ended."""

    @property
    def is_working(self) -> bool:
        return self.tree.status is None and not (self.is_leaving or self.is_paused)


@dataclass(eq=False)
class Attempt:
    job: "Job"
    number: int
    worker: Worker
    call: Call


Script = Callable[[Attempt], Awaitable[str | None]]
"""What the handler does with a job. It gives the text of an error, or `None` to succeed."""


async def succeed(_: Attempt) -> None:
    return None


@dataclass(eq=False)
class Job:
    name: str
    """Empty for a probe, which only shows that a worker takes jobs, and is in no story."""
    payload: str
    script: Script
    id: Json = None
    is_owed: bool = False
    attempts: int = 0
    running: int = 0
    errors: int = 0
    successes: int = 0
    state: str | None = None
    """As last observed."""


async def _with_retries(call: Callable[[], Awaitable[Value]]) -> Value:
    """A broker may be starting still, or a client not yet know that its connection is gone."""
    for pause in (0.1, 0.5, 1, 3):
        with suppress(RefusedError):
            return await call()
        await asyncio.sleep(pause)
    return await call()


class Testbed:
    def __init__(
        self, system: System, fault: Fault, looks_bad: asyncio.Event | None = None
    ) -> None:
        """Only a scenario's first run has `looks_bad`, which starts its second."""
        self.system = system
        self._looks_bad = looks_bad
        self.fault = fault
        self.blame = blame_for(fault)
        self.trial: Trial[Fault] = Trial()
        self.workers: list[Worker] = []
        self.jobs: list[Job] = []
        self.trap: Trap | None = None
        self.slack = min(1.0, system.patience)
        """Added to every wait. It grows with the time that a worker took to start."""
        self.has_fired = False
        self._namespace = f"duraspec{secrets.token_hex(6)}"
        self._address = system.address
        self._url = system.url()
        self._steps: list[Step] = []
        self._began = time.monotonic()
        self._changed = asyncio.Event()
        self._replies_pass = asyncio.Event()
        self._replies_pass.set()
        self._cleanup = AsyncExitStack()

    @property
    def is_repetition(self) -> bool:
        return self._looks_bad is None

    @asynccontextmanager
    async def opened(self, *, own_broker: bool) -> AsyncIterator[None]:
        try:
            if own_broker or not self._address[1]:
                await self._make_broker()
            elif not await self._broker_listens():
                raise InconclusiveError("no broker listens at {}:{}".format(*self._address))
            where = {"broker": self._url, "namespace": self._namespace}
            self._cleanup.push_async_callback(self.system.call_if_supported, "clean", **where)
            await _with_retries(partial(self.system.call_if_supported, "prepare", **where))
            self._producer = await self._proxy(self._inspect_producer)
            yield
        finally:
            for worker in self.workers:
                worker.is_leaving = True
            closing = asyncio.ensure_future(self._cleanup.aclose())
            try:
                await asyncio.shield(closing)
            finally:
                await closing  # Even if the run is interrupted just now.

    # The timeline

    def log(self, lane: str, text: str) -> None:
        self._steps.append(self._step(lane, text))
        self._changed.set()

    def fire(self, lane: str, text: str) -> None:
        self.has_fired = True
        self.log(lane, text)

    def tested(self, *guarantees: str | None) -> None:
        self.trial.occasions.update(filter(None, guarantees))

    def note_violation(self, name: str, ending: str, problem: str) -> None:
        steps = (*self._steps, self._step("", ending)) if ending else tuple(self._steps)
        example = Counterexample("; ".join(each.text for each in steps), problem, steps, "")
        self.trial.violations.setdefault(name, Finding((self.fault,), example))
        self.suspect()

    def suspect(self) -> None:
        """A finding is likely, or one would be long in coming."""
        if self._looks_bad:
            self._looks_bad.set()

    @contextmanager
    def suspicious_if_long(self) -> Iterator[None]:
        """Around a wait that may end in a finding."""
        timer = asyncio.get_running_loop().call_later(LONG_WAIT_SECONDS + self.slack, self.suspect)
        try:
            yield
        finally:
            timer.cancel()

    def _step(self, lane: str, text: str) -> Step:
        return Step(text, lane=lane, seconds=round(time.monotonic() - self._began, 2))

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
        return bool(condition())

    # The broker

    async def _make_broker(self) -> None:
        folder = self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="duraspec-"))
        with socket.create_server((LOOPBACK, 0)) as free:
            self._address = LOOPBACK, free.getsockname()[1]
        self._url = self.system.url(self._address[1])
        self._server = await self.system.command("server", port=self._address[1], folder=folder)
        self._broker = ProcessTree(self._server, {}, self._changed.set)
        self._cleanup.push_async_callback(self._stop_broker)
        await self._await_broker()

    async def _stop_broker(self) -> None:
        """In good order if it can, so that it frees its shared memory."""
        self._broker.signal_main(signal.SIGTERM)
        await self.until(lambda: self._broker.status is not None, _STOP_SECONDS)
        await self._broker.kill()

    async def restart_broker(self, is_away: asyncio.Event) -> None:
        await self._broker.kill()
        is_away.set()
        self._broker = ProcessTree(self._server, {}, self._changed.set)
        await self._await_broker()

    async def _await_broker(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self._broker.status is None and time.monotonic() < deadline:
            if await self._broker_listens():
                return
            await asyncio.sleep(0.05)
        raise InconclusiveError(f"the broker did not start: {self._broker.last_line}")

    async def _broker_listens(self) -> bool:
        with suppress(OSError):
            connecting = asyncio.open_connection(*self._address)
            (await asyncio.wait_for(connecting, START_SECONDS))[1].close()
            return True
        return False

    async def _proxy(self, inspect: Callable[[Link, bytes, bool], Awaitable[None]]) -> Proxy:
        proxy = Proxy(self._address, inspect)
        self._cleanup.callback(proxy.close)
        await proxy.open()
        return proxy

    async def _inspect_producer(self, link: Link, data: bytes, is_request: bool) -> None:
        if self.trap and self.trap.point is Point.ENQUEUE:
            await self._spring(self.trap, link, data, is_request, set())

    async def _inspect(self, worker: Worker, link: Link, data: bytes, is_request: bool) -> None:
        if not is_request:
            await self._replies_pass.wait()
        elif not worker.has_served:
            worker.idle_words |= words_in(data)
        if self.trap and self.trap.point is not Point.ENQUEUE:
            new = words_in(data) - worker.idle_words if is_request else set()
            await self._spring(self.trap, link, data, is_request, new)

    def delay_replies(self, seconds: float) -> None:
        self._replies_pass.clear()
        asyncio.get_running_loop().call_later(seconds, self._replies_pass.set)

    async def _spring(
        self, trap: Trap, link: Link, data: bytes, is_request: bool, new: set[bytes]
    ) -> None:
        count, is_sprung = trap.count, trap.is_sprung_by(link, data, is_request, new)
        if trap.count > count:
            self._changed.set()
        if is_sprung and trap.act:
            self.trap = None
            await trap.act(link)

    # Workers

    @property
    def working(self) -> list[Worker]:
        return [each for each in self.workers if each.is_working]

    async def start_worker(self) -> Worker:
        worker = Worker(worker_name(len(self.workers)))
        worker.proxy = await self._proxy(partial(self._inspect, worker))
        handler = await serve_handler(partial(self._answer, worker))
        self._cleanup.callback(handler.close)
        broker = self.system.url(worker.proxy.port)
        command = await self.system.command("worker", broker=broker, namespace=self._namespace)
        variables = {
            "DURASPEC_HANDLER": f"http://{LOOPBACK}:{handler.sockets[0].getsockname()[1]}/",
            "DURASPEC_BROKER": broker,
            "DURASPEC_NAMESPACE": self._namespace,
        }
        is_new = not (self.is_repetition or self.workers)
        async with self.system.beginning if is_new else nullcontext(), self.system.starting:
            began = time.monotonic()
            worker.tree = ProcessTree(command, variables, partial(self._note_exit, worker))
            self._cleanup.push_async_callback(worker.tree.kill)
            self.workers.append(worker)
            if len(self.workers) == 1:
                self._began = began
            self.log(f"worker {worker.name}", f"{worker.name} starts")
            # Without a connection through the proxy, only a first job shows that it has started.
            with suppress(TimeoutError):
                patience = 0 if "proxy" in self.system.lacks else _SLOW_IMPORT_SECONDS
                await asyncio.wait_for(worker.proxy.was_used.wait(), patience)
        self.slack = max(self.slack, time.monotonic() - began)
        return worker

    async def kill(self, worker: Worker) -> None:
        """The kill takes a moment, in which nothing more may reach the broker."""
        worker.is_leaving = True
        worker.proxy.refuse()
        worker.proxy.cut()
        await worker.tree.kill()

    def _note_exit(self, worker: Worker) -> None:
        worker.proxy.was_used.set()
        self._changed.set()
        if worker.is_leaving:
            return
        self.log(f"worker {worker.name}", f"{worker.name} exits with status {worker.tree.status}")
        if self.blame.exited and self.has_fired and worker.has_served:
            last_line = worker.tree.last_line
            problem = (
                f"Nobody had told it to stop.{f' Its last line: {last_line}' * bool(last_line)}"
            )
            self.note_violation(self.blame.exited, "", problem)

    # Jobs

    def new_job(self, name: str = "", script: Script = succeed) -> Job:
        job = Job(name, f"{self._namespace}n{len(self.jobs)}xxx", script)
        self.jobs.append(job)
        return job

    async def enqueue(self, job: Job, fetch: Trap | None = None) -> Job:
        """A trap for its fetch needs the id, so replies to workers wait until that is known."""
        where = {"broker": self.system.url(self._producer.port), "namespace": self._namespace}
        async with self.system.adapter:
            if job.name:
                self.log("producer", f"{job.name} is enqueued")
            if fetch:
                self._replies_pass.clear()
            try:
                job.id = (await self.system.ask("enqueue", payload=job.payload, **where)).get("job")
                if fetch and not job.attempts:
                    fetch.names, self.trap = tuple(spellings(job.payload, job.id)), fetch
            finally:
                self._replies_pass.set()
        job.is_owed = bool(job.name)
        return job

    async def enqueue_probe(self) -> Job:
        return await _with_retries(lambda: self.enqueue(self.new_job()))

    async def observe(self, job: Job) -> None:
        if job.id is None:
            return
        where = {"broker": self._url, "namespace": self._namespace}
        try:
            reply = await self.system.call_if_supported("observe", job=job.id, **where)
        except AdapterFaultError:
            if not self.has_fired:
                raise
            return  # Its connection may have gone with the broker.
        before, job.state = job.state, reply and reply["state"]
        if before == "done" and job.state not in ("done", "gone"):
            ending = f"{job.name} is {job.state}"
            self.note_violation(names.FINISHED_STAYS_FINISHED, ending, "It was done before.")

    async def _answer(self, worker: Worker, call: Call) -> str | None:
        job = next((each for each in self.jobs if each.payload in call.body), None)
        if job is None:
            return "this is no job of the scenario"
        job.attempts += 1
        job.running += 1
        self.trap = None if job.name else self.trap  # Its fetch, or its last report, is over.
        lane = f"worker {worker.name}"
        if job.name:
            self.log(lane, f"{worker.name} runs {job.name}{' again' * (job.attempts > 1)}")
        try:
            error = await job.script(Attempt(job, job.attempts, worker, call))
        finally:
            job.running -= 1
            self._changed.set()
        worker.has_served = True
        if call.is_abandoned or worker.tree.status is not None:
            return error
        job.successes += error is None
        job.errors += error is not None
        manner = "" if error in (None, PLAIN_ERROR) else f" with the error {quoted(error)}"
        if job.name:
            verb = "succeeds" if error is None else "fails"
            self.log(lane, f"{job.name} {verb} in {worker.name}{manner}")
        return error
