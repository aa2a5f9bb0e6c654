"""duraspec conform --python examples.queues.for_litequeue:Adapter"""

import litequeue

from duraspec.guarantees import Queue


class Adapter(Queue):
    name, version = "litequeue", litequeue.__version__
    claims = ("no_loss", "one_holder", "redelivery", "payloads_survive")

    def reset(self) -> None:
        self.queue = litequeue.LiteQueue(":memory:")

    def enqueue(self, payload: str) -> str:
        return self.queue.put(payload).message_id

    def claim(self) -> tuple[str, str, str] | None:
        message = self.queue.pop()
        return message and (message.message_id, message.data, message.message_id)

    def lapse(self) -> None:
        self.queue.conn.execute("UPDATE Queue SET lock_time = 0")
        for message in list(self.queue.list_locked(threshold_seconds=60)):
            self.queue.retry(message.message_id)

    def settle(self, claim: str, outcome: str, error: str) -> None:
        queue = self.queue
        {"success": queue.done, "retry": queue.retry, "fail": queue.mark_failed}[outcome](claim)

    def observe(self, job: str) -> str:
        message = self.queue.get(job)
        return ("waiting", "held", "done", "dead")[message.status] if message else "gone"
