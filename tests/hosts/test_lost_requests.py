"""A host whose requests or connection a NATS server loses."""

import asyncio
import contextlib
import time

import pytest
from anyio.from_thread import start_blocking_portal

from agyd.hosts import broker
from agyd.hosts.link import ReconnectPauses
from agyd.hosts.membership import Invitation
from agyd.hosts.pulling import ends_request
from agyd.protocol.errors import HostUnreachable
from tests.harness import PATIENCE, until
from tests.hosts.fleet import take
from tests.hosts.test_own_nats import OwnNats


class Relay:
    """Stands before the real server. It drops the first request on one subject, as a cluster can as a leader changes.

    It reads nothing of the client's while `reading` is not set, like a link that is full.
    """

    def __init__(self, server_port, subject):
        self._server_port, self._unwanted = server_port, f"PUB {subject} ".encode()
        self.has_dropped, self.passed, self.reading = False, [], asyncio.Event()
        self.reading.set()

    @contextlib.asynccontextmanager
    async def listening(self):
        with contextlib.closing(await asyncio.start_server(self._serve, "127.0.0.1", 0)) as listener:
            yield f"nats://127.0.0.1:{listener.sockets[0].getsockname()[1]}"

    async def _serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._server_port)
        with contextlib.closing(to_client), contextlib.closing(to_server), contextlib.suppress(OSError):
            await asyncio.gather(self._pass_up(from_client, to_server), self._pass_down(from_server, to_client))

    async def _pass_up(self, reader, writer):
        while (line := await reader.readline()) and await self.reading.wait():
            body = await reader.readexactly(int(line.split()[-1]) + 2) if line.startswith(b"PUB ") else b""
            if line.startswith(self._unwanted) and not self.has_dropped:
                self.has_dropped = True
            else:
                self.passed.append(line.split()[0])
                writer.write(line + body)
        writer.close()

    async def _pass_down(self, reader, writer):
        while data := await reader.read(65536):
            writer.write(data)


@pytest.mark.thorough
@pytest.mark.parametrize("subject", ["$JS.API.CONSUMER.MSG.NEXT.IN_far.d", "mail.desk.far"])
def test_a_request_that_the_server_never_answers_is_made_again(fleet, subject):
    server, far = OwnNats(fleet, size=1, known=1, guests=["far"]), fleet.machine()
    relay = Relay(server.ports[0], subject)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(relay.listening()) as address:
        far.ctl("hub", "join", "--url", address, input=server.tokens["far"])
        far.client().send("user@desk", "there")
        until(lambda: relay.has_dropped, "the request")
        assert [each.text for each in take(server.here, "user", 1)] == ["there"]
        server.here.send("user@far", "back")
        assert [each.text for each in take(far.client(), "user", 1)] == ["back"]
        assert far.paths.log.read_text().count("connected to the hub") == 1


def test_on_a_full_link_a_ping_waits_behind_every_frame_that_came_before_it(fleet):
    server = OwnNats(fleet, size=1, known=1)
    relay, own = Relay(server.ports[0], "none"), Invitation.in_token(server.tokens["box"])

    async def publish_and_ping():
        async with (
            relay.listening() as address,
            broker.connection(broker.Access([address]), broker.user_of("box"), own.password) as client,
        ):
            relay.reading.clear(), relay.passed.clear()
            for _ in range(40):
                await client.publish("live.nobody.box", bytes(1_000_000))
                await asyncio.sleep(0)
            asyncio.get_running_loop().call_soon(relay.reading.set)
            await client.flush(PATIENCE)
            return list(relay.passed)

    assert asyncio.run(publish_and_ping())[:41] == [b"PUB"] * 40 + [b"PING"]


def test_only_a_notice_that_no_new_request_would_mend_costs_the_connection():
    def ends(status, description=""):
        return ends_request({"Status": status, "Description": description})

    assert ends("408", "Request Timeout") and ends("409", "Leadership Change")
    assert not ends("100", "Idle Heartbeat") and not ends("503")
    with pytest.raises(HostUnreachable, match="status 409"):
        ends("409", "Consumer Deleted")


def test_an_outage_that_is_over_does_not_slow_the_next_return():
    pauses = ReconnectPauses()
    first, *_, longest = [pauses.after_try(None) for _ in range(20)]
    assert [pauses.after_try(time.monotonic()), pauses.after_try(None)] == [first, first]
    assert [pauses.after_try(time.monotonic()) for _ in range(20)][-1] == longest > first
    assert pauses.after_try(time.monotonic() - 3600) == first
