"""A member that the test plays itself, against a real daemon and the real server."""

import asyncio
import contextlib
import dataclasses
import os
import random
import time

import anyio
import msgspec
import pytest

from agyd.core.calls import Call, Caller, MappedCall
from agyd.core.wakeups import Wakeups
from agyd.hosts import broker, frames
from agyd.hosts.files import Files
from agyd.hosts.link import Link
from agyd.hosts.membership import Invitation
from agyd.hosts.outbox import Outbox
from agyd.hosts.rpc_client import RpcClient
from agyd.ledger import Ledger
from agyd.protocol.daemon import WatchTeam
from agyd.protocol.errors import BadInput, Conflict, HostUnreachable
from agyd.protocol.hub import InviteHost, ReadPiece
from agyd.protocol.mesh import Inbox, Logs, Wait
from agyd.protocol.workers import Converse, Launch
from tests.e2e.governed import Agent
from tests.harness import until
from tests.hosts.fleet import take


def packet(follows, *numbered, epoch=b"12345678"):
    entries = [(number, msgspec.Raw(msgspec.msgpack.encode(item))) for number, item in numbered]
    return frames.encode(frames.Packet(epoch, 1, follows, entries))


def letter(text, sender="ann"):
    return frames.Letter(os.urandom(12), sender, "user", text)


async def test_only_sound_frames_are_taken_each_once_and_in_order_and_another_version_is_named(fleet):
    desk = fleet.add("desk")
    here = desk.client()
    here.invite_host("other")
    own = Invitation.in_token(here.invite_host("odd").token)
    stream = [
        b"\xc1 no frame",
        msgspec.msgpack.encode((frames.PROTOCOL, "1", "x" * frames.MAX_FRAME)),
        packet(0, (1, letter("one", sender="user"))),
        packet(0, (1, letter("one again"))),
        packet(2, (3, letter("too early"))),
        packet(1, (2, letter("two")), (3, letter("forged", sender="user@desk")), (4, {"type": "New"})),
        packet(4, (5, letter(" ")), (6, letter("three"))),
        packet(0, (1, letter("from a new ledger")), epoch=b"87654321"),
    ]
    async with broker.connection(own.access, broker.user_of("odd"), own.password) as client:
        await client.publish("mail.desk.other", packet(0, (1, letter("in another's name"))))
        for data in stream:
            await client.request("mail.desk.odd", data, 30)
        mail = await asyncio.to_thread(take, here, "user", 4)
        assert [each.text for each in mail] == ["one", "two", "three", "from a new ledger"]
        assert [each.sender for each in mail[:2]] == ["user@odd", "ann@odd"]
        await client.request("mail.desk.odd", msgspec.msgpack.encode((frames.PROTOCOL + 1, "9.0.0", None)), 30)
    assert "odd runs agyd 9.0.0" in until(lambda: "".join(desk.json("daemon", "status")["problems"]))
    assert "odd runs agyd 9.0.0" in here.send("ann@odd", "kept").detail


async def test_a_connection_that_breaks_with_frames_unsent_leaves_no_task_behind(fleet):
    own = Invitation.in_token(fleet.add("desk").client().invite_host("odd").token)
    before = asyncio.all_tasks()
    with pytest.raises(HostUnreachable):
        async with broker.connection(own.access, broker.user_of("odd"), own.password) as client:
            await client.request("mail.desk.odd", packet(0, (1, letter("one"))), 30)
            client._transport._io_writer.transport.abort()
            for _ in range(100):
                await client.publish("mail.desk.odd", b"unsent")
                await asyncio.sleep(0)
    with anyio.fail_after(10):
        while left := asyncio.all_tasks() - before:
            await asyncio.wait(left)


@dataclasses.dataclass
class Quiet(Call):
    async def emit(self, reply, *, interim=False, bookmark=0):
        pass

    hand_over = emit


def call(id=None):
    return Quiet(id or os.urandom(16), Caller(0, "", b""), lambda _: "user", time.monotonic(), 0)


class Guest:
    """A host that only makes calls."""

    def __init__(self, ledger, own, tasks):
        self.link = Link(wakeups := Wakeups(), own.host, own.password, own.access, allows_workers=False)
        self.rpc_client = RpcClient(ledger, wakeups, self.link, Outbox(ledger, wakeups, self.link, tasks), lambda _: 0)
        self.heard = self.rpc_client.heard
        self.members_are = self.send_again = lambda *_: None
        tasks.start_soon(self.link.run, self, anyio.lowlevel.checkpoint)


async def test_a_guest_moves_files_repeats_calls_harmlessly_and_is_kept_to_its_own_business(fleet, tmp_path):
    desk = fleet.add("desk", allow_workers=True)
    own = Invitation.in_token(desk.client().invite_host("guest").token)
    (sent := tmp_path / "sent").write_bytes(random.Random(1).randbytes(4 * 480 * 1024))
    with contextlib.closing(Ledger(tmp_path / "ledger")) as ledger:
        async with anyio.create_task_group() as tasks:
            guest = Guest(ledger, own, tasks)
            assert await guest.link.connect_now()
            ask, files = guest.rpc_client.ask, Files(tmp_path, guest.rpc_client)

            path = await files.send(sent, "desk", "work.bundle", call())
            assert path == str(desk.paths.hub / "files/guest/work.bundle")
            await files.fetch("desk", "work.bundle", tmp_path / "fetched", call())
            assert (tmp_path / "fetched").read_bytes() == sent.read_bytes()
            with pytest.raises(BadInput):
                await ask("desk", ReadPiece("../../membership.json", 0), call())
            for request in (Inbox(), Logs(), Wait("user"), InviteHost("friend")):
                with pytest.raises(Conflict, match="not for other hosts"):
                    await ask("desk", request, call())

            for _ in range(2):
                await ask("desk", Launch("w", str(desk.project)), call(b"launching"))
                turn = await ask("desk", Converse("w", "x" * 150_000, with_events=True), call(b"prompting"))
                assert turn.reply.endswith("x" * 150_000) and len(msgspec.msgpack.encode(turn)) > 512 * 1024
            assert len(desk.prompts()) == 1
            tasks.cancel_scope.cancel()
        guest.link.close()


@pytest.mark.parametrize("allow_workers", [True, False])
async def test_mail_and_the_governors_decisions_stay_on_their_machine(fleet, tmp_path, allow_workers):
    desk = fleet.add("desk", allow_workers=allow_workers)
    here = desk.client()
    here.launch("w")
    own = Invitation.in_token(here.invite_host("guest").token)
    here.send("user", "private words", "ann")
    agent = Agent(desk)
    assert agent.check() is None and agent.check()["decision"] == "deny"
    with contextlib.closing(here.stream(WatchTeam())) as views:
        assert (view := next(views)).messages and view.decisions
    with contextlib.closing(Ledger(tmp_path / "ledger")) as ledger:
        async with anyio.create_task_group() as tasks:
            guest, seen = Guest(ledger, own, tasks), asyncio.Queue()
            assert await guest.link.connect_now()
            tasks.start_soon(guest.rpc_client.relay, "desk", WatchTeam(), MappedCall.of(call(), seen.put))
            view = await seen.get()
            tasks.cancel_scope.cancel()
        guest.link.close()
    assert view.peers and (view.messages, view.decisions, view.unread_for_user) == ([], [], 0)
    assert bool(view.workers) is allow_workers


async def refusal(client, what):
    await asyncio.to_thread(until, lambda: what.lower() in str(client.last_error).lower(), f"a refusal of {what}")


async def test_a_host_can_neither_overhear_others_nor_say_who_belongs(fleet):
    desk = fleet.add("desk")
    own = Invitation.in_token(desk.client().invite_host("odd").token)
    async with broker.connection(own.access, broker.user_of("odd"), own.password) as client:
        for subject in ("mail.desk.*", "live.desk.*", f"{broker.inbox_of(broker.user_of('desk'))}.>"):
            await client.subscribe(subject)
            await refusal(client, f'subscription to "{subject}"')
        for subject in (broker.MEMBERS, broker.consumer_api("MSG.NEXT", "desk")):
            await client.publish(subject, b"")
            await refusal(client, f'publish to "{subject}"')
