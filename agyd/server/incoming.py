"""This module reads a client's frames as they arrive, and notices when the client goes."""

import asyncio
import contextlib
import socket
from collections.abc import Awaitable, Callable, Iterator

from agyd.core.wakeups import Wakeup
from agyd.protocol import frames


@contextlib.contextmanager
def incoming(client: socket.socket, gone: Callable[[], None]) -> Iterator[Callable[[], Awaitable[bytes]]]:
    """Yield a function that waits for the next frame's body, and call `gone` when the client leaves.

    It reads in a callback of the loop, because a task and a stream would cost more than most calls do.
    """
    loop, buffer, arrived = asyncio.get_running_loop(), frames.FrameBuffer(frames.MAX_CLIENT_FRAME), Wakeup()

    def read() -> None:
        try:
            data = client.recv(65_536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        buffer.feed(data)
        arrived.notify()
        if not data or len(buffer) > 2 * frames.MAX_CLIENT_FRAME:  # No client of ours sends ahead.
            loop.remove_reader(client.fileno())
            gone()

    async def next_frame() -> bytes:
        while (body := buffer.pop()) is None:
            await arrived.wait()
        return body

    loop.add_reader(client.fileno(), read)
    try:
        yield next_frame
    finally:
        loop.remove_reader(client.fileno())
