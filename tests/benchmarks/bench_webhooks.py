"""Webhooks on loopback: beside a bare loop on the same client, and among endpoints that hang."""

import asyncio
import json
import logging
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import httpx
import pytest

from duraspec.sql import Database
from duraspec.workers import Endpoint, Webhook, Webhooks, Worker
from tests.benchmarks.crews import Crew
from tests.benchmarks.measuring import Lap, scaled
from tests.benchmarks.postgres import sql
from tests.benchmarks.queues import batches, ours
from tests.benchmarks.receivers import receivers

SECRET = "whsec_" + "A" * 32
HANGING, BACKLOG, SECONDS = 100, 20, 25


def send_all(url, endpoint):
    with Database(url) as database:
        Worker().route(Webhooks(database), "hook", Webhook(endpoint, secret=SECRET)).drain()


@contextmanager
def through_the_worker(url, endpoint, crew, count):
    sql(url, ours.EMPTY)
    with Database(url) as database:
        webhooks = Webhooks(database)
        for payloads in batches(count, 1_000):
            webhooks.enqueue_batch([webhooks.message("hook", "paid", each) for each in payloads])
    with crew.lap(count, url, endpoint) as lap:
        yield lap
    finished, seconds = sql(url, ours.FINISHED)
    assert finished == count
    lap.seconds = float(seconds)


@contextmanager
def bare_loop(endpoint, count):
    """As many at once as a route sends by default, with no signature and nothing stored."""
    payloads, statuses = iter(batches(count, count)[0]), []

    async def post_each(client):
        for payload in payloads:
            statuses.append((await client.post(endpoint, content=json.dumps(payload))).status_code)

    async def post_all():
        async with client:
            await asyncio.gather(*(post_each(client) for _ in range(Webhook.concurrency)))

    client = httpx.AsyncClient(trust_env=False)
    yield Lap(lambda: asyncio.run(post_all()), count)
    assert statuses == [204] * count


def test_webhooks(contest, postgres):
    ours.install(postgres)
    with receivers() as (endpoint,), Crew(send_all) as crew:
        contenders = {
            "duraspec": partial(through_the_worker, postgres, endpoint, crew, scaled(2_000)),
            "bare httpx": partial(bare_loop, endpoint, scaled(2_000)),
        }
        laps = contest.run(contenders, rounds=5)
    ratios = laps["duraspec"].rate_over(laps["bare httpx"])
    contest.report("webhooks/bare loop", ratios, at_least=0.7)


def serve_customers(url, endpoints):
    logging.disable(logging.WARNING)
    webhook = Webhook(lambda message: Endpoint(endpoints[int(message.destination)], secret=SECRET))
    with Database(url) as database:
        Worker(shutdown_timeout=0).route(Webhooks(database), "*", webhook).drain(SECONDS)


@pytest.mark.parametrize("kind", ["postgresql", "sqlite"])
def test_hanging(contest, postgres, tmp_path, kind):
    """Customer 0 is healthy. The others hang all at once, and twice reach their time-outs."""
    url = postgres if kind == "postgresql" else f"sqlite:///{tmp_path}/hanging.db"

    def trickle():
        until, sent = time.monotonic() + SECONDS - 3, []
        while time.monotonic() < until:
            sent.append(webhooks.enqueue("0", "paid", {}).delivery_id)
            time.sleep(0.05)
        return sent

    @contextmanager
    def among_the_hanging():
        for customer in range(1, HANGING + 1):
            webhooks.enqueue_batch(
                webhooks.message(f"{customer}", "paid", {}) for _ in range(BACKLOG)
            )
        with ThreadPoolExecutor(1) as thread, crew.lap(1, url, endpoints) as lap:
            sending = thread.submit(trickle)
            yield lap
        healthy = map(webhooks.get, sending.result())
        waits.extend((it.stage.terminal_at - it.label.enqueued_at) / 1000 for it in healthy)

    waits = []
    with receivers(HANGING) as endpoints, Crew(serve_customers) as crew, Database(url) as database:
        database.upgrade()
        webhooks = Webhooks(database)
        contest.run({"duraspec": among_the_hanging}, rounds=1)
    contest.note(f"{len(waits)} healthy messages, median wait {statistics.median(waits):.3f} s")
    contest.report(f"longest healthy wait on {kind}", [max(waits)], at_most=1, unit=" s")
