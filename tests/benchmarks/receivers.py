"""HTTP servers on loopback, in a process of their own, that cost as little as a server can."""

import asyncio
from contextlib import contextmanager
from multiprocessing import get_context

import uvloop


class _Hanging(asyncio.Protocol):
    pass


class _Answering(asyncio.Protocol):
    """Every request of ours ends with its JSON's last brace."""

    def connection_made(self, transport):
        self._transport = transport

    def data_received(self, data):
        if data.endswith(b"}"):
            self._transport.write(b"HTTP/1.1 204 No Content\r\n\r\n")


def _serve(pipe, hanging):
    async def serve():
        loop = asyncio.get_running_loop()
        kinds = [_Answering, *[_Hanging] * hanging]
        servers = [await loop.create_server(kind, "127.0.0.1", 0) for kind in kinds]
        pipe.send([f"http://127.0.0.1:{it.sockets[0].getsockname()[1]}/" for it in servers])
        await asyncio.Event().wait()

    uvloop.run(serve())


@contextmanager
def receivers(hanging=0):
    """Gives the URL of one that answers 204, and then those of so many that never answer."""
    context = get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, hanging), daemon=True)
    process.start()
    try:
        yield ours.recv()
    finally:
        process.kill()
        process.join()
