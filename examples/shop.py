"""A FastAPI shop whose orders send webhooks. Run it: python examples/shop.py

Each order tells a partner that it was placed and shipped, in that order, and signed. Anybody can
also subscribe to an order's end, through the three routes that Ledgence's client calls.
It needs: pip install fastapi uvicorn ledgence-client standardwebhooks
"""

import asyncio
import base64
import secrets
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from tempfile import TemporaryDirectory

import httpx
import uvicorn
from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from ledgence.client import AsyncClient
from sqlalchemy import Column, MetaData, String, Table
from standardwebhooks import Webhook as Verifier

from duraspec import completion
from duraspec.completion import LEDGENCE, Reason, Scope, SubscriptionStatus
from duraspec.core import Json, Rejected
from duraspec.sql import Completions, Database, RejectedError, StoreError
from duraspec.wire import codec
from duraspec.workers import Webhook, Webhooks, Worker

SCOPE = Scope("shop", "orders")

orders = Table("orders", MetaData(), Column("id", String(40)), Column("item", String(40)))


def create_shop(database: Database, partner_url: str, secret: str) -> FastAPI:
    database.upgrade()
    orders.create(database.engine, checkfirst=True)
    webhooks = Webhooks(database)
    completions = Completions(database, profile=LEDGENCE, scope=SCOPE)
    completions.configure("partner", partner_url)

    worker = Worker()
    worker.route(webhooks, "partner", Webhook(partner_url, secret=secret))
    worker.send_completions(completions, secrets={"partner": secret})

    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        async with worker:
            yield

    app = FastAPI(lifespan=lifespan)
    app.include_router(subscription_routes(completions))
    app.add_exception_handler(StoreError, ledgence_error)

    @app.post("/orders", status_code=201)
    def place(item: str) -> Json:
        order = {"id": f"order-{secrets.token_hex(4)}", "item": item}
        with database.engine.begin() as connection:  # The order and its webhook, or neither.
            connection.execute(orders.insert().values(order))
            completions.track(order["id"], connection=connection)
            webhooks.enqueue(
                "partner", "order.placed", order, ordering_key=order["id"], connection=connection
            )
        return order

    @app.post("/orders/{order_id}/shipment", status_code=204)
    def ship(order_id: str) -> None:
        with database.engine.begin() as connection:
            if not connection.execute(orders.select().where(orders.c.id == order_id)).first():
                raise HTTPException(404)
            completions.end(order_id, connection=connection)
            webhooks.enqueue(
                "partner",
                "order.shipped",
                {"id": order_id},
                ordering_key=order_id,
                idempotency_key=f"shipped {order_id}",  # Asking twice sends one webhook.
                connection=connection,
            )

    return app


def subscription_routes(completions: Completions) -> APIRouter:
    """Put your own authentication in front of these: they believe the scope that they are given."""
    routes = APIRouter(prefix="/v1/completion-subscriptions")
    as_json = codec(SubscriptionStatus).encode

    @routes.post("")
    async def subscribe(request: Request) -> Json:
        asked = completion.decode_subscribe(await text_of(request))
        if isinstance(asked, Rejected):
            raise RejectedError(asked.reason)
        status = await completions.subscribe_async(
            asked.target,
            asked.destination,
            idempotency_key=asked.idempotency_key,
            scope=asked.scope,
        )
        return as_json(status)

    @routes.get("/status")
    def status(tenant_id: str = "", namespace: str = "", subscription_id: str = "") -> Json:
        return as_json(completions.status(subscription_id, scope=Scope(tenant_id, namespace)))

    @routes.post("/retry")
    async def retry(request: Request) -> Json:
        asked = completion.decode_retry(await text_of(request))
        if isinstance(asked, Rejected):
            raise RejectedError(asked.reason)
        status = await completions.retry_async(
            asked.subscription_id, asked.expected_generation, scope=asked.scope
        )
        return as_json(status)

    return routes


async def text_of(request: Request) -> str:
    body = b""
    async for chunk in request.stream():
        if len(body := body + chunk) > 4_096:
            raise RejectedError(Reason.TOO_LARGE)
    return body.decode(errors="surrogateescape")  # The decoders refuse what is not UTF-8.


def ledgence_error(_request: Request, error: Exception) -> Response:
    reason = error.reason if isinstance(error, RejectedError) else None
    code = completion.ledgence_error(reason) if isinstance(reason, Reason) else "unavailable"
    if code in ("not_found", "conflict"):
        return JSONResponse({"code": code}, 404 if code == "not_found" else 409)
    message = reason.value if reason else "the database is unavailable"
    return JSONResponse({"code": code, "message": message}, 503 if code == "unavailable" else 400)


# What follows plays the partner and a customer.


def create_partner(secret: str, received: asyncio.Queue[Json]) -> FastAPI:
    app, hiccups = FastAPI(), ["order.placed"]

    @app.post("/hooks")
    async def hook(request: Request) -> Response:
        event = Verifier(secret).verify(await request.body(), dict(request.headers))
        if event["type"] in hiccups:  # "shipped" will wait for the retry of "placed".
            hiccups.clear()
            return Response(status_code=503)
        received.put_nowait(event)
        return Response(status_code=204)

    return app


@asynccontextmanager
async def serving(app: FastAPI) -> AsyncIterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        running = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            await running


async def main(database: Database) -> None:
    secret = "whsec_" + base64.b64encode(secrets.token_bytes(24)).decode()
    received: asyncio.Queue[Json] = asyncio.Queue()
    async with (
        serving(create_partner(secret, received)) as partner_url,
        serving(create_shop(database, f"{partner_url}/hooks", secret)) as shop_url,
        httpx.AsyncClient(base_url=shop_url, trust_env=False, timeout=30) as customer,
        AsyncClient(shop_url, tenant=SCOPE.tenant_id, namespace=SCOPE.namespace) as ledgence,
    ):
        order = (await customer.post("/orders", params={"item": "tea"})).json()
        subscription = await ledgence.tasks.handle(order["id"]).subscribe(
            destination="partner", idempotency_key="when-it-ships"
        )
        print("the subscription is", (await subscription.status()).state)
        await customer.post(f"/orders/{order['id']}/shipment")
        for _ in range(3):
            print("the partner verified", (await received.get())["type"])
        while (state := (await subscription.status()).state) != "delivered":
            await asyncio.sleep(0.05)
        print("the subscription is", state)


if __name__ == "__main__":
    with TemporaryDirectory() as folder, Database(f"sqlite:///{folder}/shop.db") as opened:
        asyncio.run(main(opened))
