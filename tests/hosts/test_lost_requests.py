"""A host whose requests or connection a NATS server loses."""

import asyncio
import contextlib
import time

import pytest
from anyio.from_thread import start_blocking_portal

from agyd.hosts.link import ReconnectPauses
from tests.harness import until
from tests.hosts.fleet import take
from tests.hosts.test_own_nats import OwnNats


class Relay:
    """Drops a host's first request on one subject, as a cluster does with one that comes as a leader changes."""

    def __init__(self, port, subject):
        self._port, self._wanted = port, f"PUB {subject} ".encode()
        self.has_dropped = False

    async def serve(self, from_host, to_host):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        with contextlib.closing(to_host), contextlib.closing(to_server), contextlib.suppress(OSError):
            await asyncio.gather(self._pass_up(from_host, to_server), self._pass_down(from_server, to_host))

    async def _pass_up(self, reader, writer):
        while line := await reader.readline():
            body = await reader.readexactly(int(line.split()[-1]) + 2) if line.startswith(b"PUB ") else b""
            if line.startswith(self._wanted) and not self.has_dropped:
                self.has_dropped = True
            else:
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
    with start_blocking_portal() as portal:
        listener = portal.call(asyncio.start_server, relay.serve, "127.0.0.1", 0)
        address = f"nats://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        far.ctl("hub", "join", "--url", address, input=server.tokens["far"])
        far.client().send("user@desk", "there")
        until(lambda: relay.has_dropped, "the request")
        assert [each.text for each in take(server.here, "user", 1)] == ["there"]
        server.here.send("user@far", "back")
        assert [each.text for each in take(far.client(), "user", 1)] == ["back"]
        assert far.paths.log.read_text().count("connected to the hub") == 1
        portal.call(listener.close)


def test_an_outage_that_is_over_does_not_slow_the_next_return():
    pauses = ReconnectPauses()
    first, *_, longest = [pauses.after_try(None) for _ in range(20)]
    assert [pauses.after_try(time.monotonic()), pauses.after_try(None)] == [first, first]
    assert [pauses.after_try(time.monotonic()) for _ in range(20)][-1] == longest > first
    assert pauses.after_try(time.monotonic() - 3600) == first
