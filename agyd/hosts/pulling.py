"""Keeps a request for this host's mail standing at the server, so that a packet is handed on as soon as it is there."""

import itertools
import json
from collections.abc import Awaitable, Callable

from anyio.streams.memory import MemoryObjectReceiveStream
from nats.aio.client import Client
from nats.aio.msg import Msg

from agyd.hosts import broker
from agyd.protocol.errors import HostUnreachable

BATCH = 16
_MOST_UNANSWERED = 4  # In a row. Together they outlast an election.
_SECOND = 10**9
_REQUEST = json.dumps({"batch": BATCH, "expires": 60 * _SECOND, "idle_heartbeat": broker.LONGEST_SILENCE * _SECOND})
_HEARTBEAT, _EXPIRED, _NO_LEADER = "100", "408", "503"
_STOPPED = "the hub's server has stopped handing over mail"


async def pull(
    client: Client,
    host: str,
    inbox: str,
    received: MemoryObjectReceiveStream[Msg],
    take: Callable[[Msg], Awaitable[None]],
) -> None:
    """Pass each message of the host's stream to `take`. `received` holds what is sent to the subjects under `inbox`."""

    async def ask(reply_subject: str) -> bool:
        """Make one request, and return whether the server saw it to its end."""
        await client.publish(broker.consumer_api("MSG.NEXT", host), _REQUEST.encode(), reply=reply_subject)
        left = BATCH
        while left:
            message = None
            async with broker.move_on_if_unanswered(client):
                message = await received.receive()
            if message is None:
                return False
            if not message.subject.startswith(inbox):
                left -= 1
                await take(message)
            elif message.subject == reply_subject and ends_request(message.headers or {}):
                break
        return True

    unanswered = 0
    for number in itertools.count():  # Each has its own subject, or the end of an earlier one would cause one more.
        unanswered = 0 if await ask(f"{inbox}.{number}") else unanswered + 1
        if unanswered == _MOST_UNANSWERED:
            raise HostUnreachable(_STOPPED)


def ends_request(notice: dict[str, str]) -> bool:
    """Return whether the server's notice about a request calls for a new one now, and raise if none would help."""
    status = notice.get("Status")
    if status in (_HEARTBEAT, _NO_LEADER):  # With no leader, the silence that follows spaces out the requests.
        return False
    if status == _EXPIRED or notice.get("Description") == "Leadership Change":
        return True
    raise HostUnreachable(f"{_STOPPED} (status {status})")
