"""duraspec conform --python examples.queues.for_nats:Adapter

A pull consumer of JetStream. A message has no state, so there is no `observe`.
"""

import asyncio
import os
import secrets

import nats

from duraspec.guarantees import Queue

URL = os.environ.get("DURASPEC_TEST_NATS", "nats://127.0.0.1:4222")
LEASE = 3_600
REPORTS = {"success": b"+ACK", "retry": b"-NAK", "fail": b"+TERM"}


class Adapter(Queue):
    name = "NATS JetStream"
    claims = """no_loss one_holder redelivery bounded_attempts bounded_crashes crashes_end
                payloads_survive keys_deduplicate keys_last"""
    max_attempts, concurrent, client = 3, True, None
    stream = f"queue-{secrets.token_hex(6)}"

    async def reset(self) -> None:
        if self.client is None:
            self.client = await nats.connect(URL)
            self.js = self.client.jetstream()
        else:
            await self.js.delete_stream(self.stream)
        await self.js.add_stream(name=self.stream, storage="memory")
        await self.let_leases_last(LEASE)

    async def close(self) -> None:
        if self.client is not None:
            await self.js.delete_stream(self.stream)
            await self.client.close()

    async def let_leases_last(self, seconds: float) -> int:
        """Returns how many there are."""
        options = {"durable_name": "workers", "ack_wait": seconds, "max_deliver": 3}
        return (await self.js.add_consumer(self.stream, **options)).num_ack_pending

    async def enqueue(self, payload: str, **headers: str) -> int | None:
        stored = await self.js.publish(self.stream, payload.encode(), headers=headers or None)
        return None if stored.duplicate else stored.seq

    async def claim(self) -> tuple[int, str, str] | None:
        """The server ends this pull, after 20 ms. With `fetch`, a late message might be missed."""
        inbox = await self.client.subscribe(self.client.new_inbox(), max_msgs=1)
        pull = f"$JS.API.CONSUMER.MSG.NEXT.{self.stream}.workers"
        await self.client.publish(pull, b'{"batch": 1, "expires": 20000000}', inbox.subject)
        got = await inbox.next_msg(30)
        return (got.metadata.sequence.stream, got.data.decode(), got.reply) if got.reply else None

    async def lapse(self) -> None:
        if await self.let_leases_last(0.001):
            await asyncio.sleep(0.15)  # The server looks at the leases 0.1 s after a change.
        await self.let_leases_last(LEASE)

    async def settle(self, claim: str, outcome: str, error: str) -> None:
        await self.client.request(claim, REPORTS[outcome], timeout=30)

    # The rest is optional.

    async def enqueue_once(self, payload: str, key: str) -> int | None:
        return await self.enqueue(payload, **{"Nats-Msg-Id": key})
