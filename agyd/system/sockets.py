"""This module uses non-blocking Unix sockets under anyio, without the `listen()` that asyncio would repeat."""

import logging
import socket
from pathlib import Path

import anyio

from agyd.system import os_api

log = logging.getLogger(__name__)


def answers(path: Path) -> bool:
    """Return whether anything is listening at the path."""
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except BlockingIOError:  # Its backlog is full.
            return True
        except OSError:
            return False
    return True


async def accept(listener: socket.socket) -> socket.socket:
    """Wait for the next connection, and outlast a lack of descriptors."""
    while True:
        await anyio.wait_readable(listener)
        try:
            connection, _ = listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            continue
        except OSError as error:
            # Out of descriptors or memory. The client waits in the backlog until some are freed.
            log.warning("cannot accept a connection: %s", error.strerror)
            await anyio.sleep(0.5)
        else:
            connection.setblocking(False)
            return connection


async def readable_within(descriptor: int, seconds: float) -> bool:
    """Wait until the descriptor is readable, and return whether it is.

    When the time runs out the kernel is asked once more, since it may be this loop that was held up.
    """
    with anyio.move_on_after(seconds):
        await anyio.wait_readable(descriptor)
        return True
    return os_api.readable_within(descriptor, 0)


async def receive(connection: socket.socket, most: int = 65_536) -> bytes:
    """Wait for data and return it. It is empty once the other end has gone."""
    while True:
        await anyio.wait_readable(connection)
        try:
            return connection.recv(most)
        except BlockingIOError:
            continue
        except ConnectionError:
            return b""


async def send(connection: socket.socket, data: bytes) -> None:
    """Send all of the data, waiting whenever the socket is full."""
    unsent = memoryview(data)
    while unsent:
        try:
            unsent = unsent[connection.send(unsent) :]
        except BlockingIOError:
            await anyio.wait_writable(connection)
