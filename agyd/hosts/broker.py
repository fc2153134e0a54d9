"""Connects to NATS, and defines the subjects and streams and what each user may do with them."""

import asyncio
import contextlib
import hashlib
import ipaddress
import json
import logging
import re
import ssl
import urllib.parse
from collections.abc import AsyncIterator, Mapping

import anyio
import msgspec
import nats.errors
from nats.aio.client import Client
from nats.js import api

from agyd.hosts import frames
from agyd.protocol.errors import HostUnreachable, first_of
from agyd.text import one_line

log = logging.getLogger(__name__)
logging.getLogger("asyncio").addFilter(lambda record: "eof_received" not in record.getMessage())  # uvloop's TLS.

ADMIN = "agyd"
CERTIFICATE_NAME = "agyd-hub"
MEMBERS, MEMBERS_STREAM = "hosts", "HOSTS"  # The subject and the stream of the hub's one record of who belongs.
READ_MEMBERS = f"$JS.API.STREAM.MSG.GET.{MEMBERS_STREAM}"
STREAM_ELECTED = "$JS.EVENT.ADVISORY.STREAM.LEADER_ELECTED"  # In a cluster. The stream's name follows.
FAULTS = (nats.errors.Error, OSError)
LONGEST_SILENCE = 5  # Seconds within which the server says something about a request that it has.

_STREAM_BYTES = 64 * 1024 * 1024  # What does not fit waits in its sender's ledger.
_CONNECT_TIME, _PING_EVERY, _PING_TIME = 5, 10, 20
_LEEWAY = 1  # Seconds by which a heartbeat or an answer may be late.


class Access(msgspec.Struct, frozen=True, omit_defaults=True):
    """Says where the server is, and how to tell that it is the right one."""

    urls: list[str]
    certificate: str | None = None
    is_pinned: bool = False  # It is agyd's own, and stands for the hub at any address.

    def tls(self) -> ssl.SSLContext | None:
        """Return the TLS settings to insist on. Only a server on loopback may be reached without any."""
        if self.certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
            context.load_verify_locations(cadata=self.certificate)
            return context
        needs_tls = any(url.startswith("tls:") or not is_loopback(url) for url in self.urls)
        return ssl.create_default_context() if needs_tls else None


def is_loopback(url: str) -> bool:
    address = urllib.parse.urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(address).is_loopback
    except ValueError:
        return address == "localhost"


def machine_id(password: str) -> bytes:
    """Return a public id that tells a host from any other machine that has had its name."""
    return hashlib.sha256(password.encode()).digest()[:8]


def machine_ids(passwords: Mapping[str, str]) -> dict[str, bytes]:
    return {host: machine_id(password) for host, password in passwords.items()}


def user_of(host: str) -> str:
    return f"agyd-{host}"


def stream_of(host: str) -> str:
    return f"IN_{host}"


def inbox_of(user: str) -> str:
    return f"_IN.{user}"


def consumer_api(verb: str, host: str) -> str:
    return f"$JS.API.CONSUMER.{verb}.{stream_of(host)}.d"


def is_ack_subject(subject: str, host: str) -> bool:
    """Return whether the subject acknowledges this host's mail. Newer servers put a domain and an account first."""
    return re.match(rf"\$JS\.ACK\.([^.]+\.[^.]+\.)?{re.escape(stream_of(host))}\.d\.", subject) is not None


def account(admin_password: str, passwords: Mapping[str, str]) -> str:
    """Return the text for the server's `accounts` block.

    A host can speak only in its own name, and read only its own mail.
    """
    users: list[object] = [{"user": ADMIN, "password": admin_password}]
    for host, password in passwords.items():
        acks = [f"$JS.ACK.{stream_of(host)}.d.>", f"$JS.ACK.*.*.{stream_of(host)}.d.>"]
        jetstream = [*acks, consumer_api("MSG.NEXT", host), consumer_api("INFO", host)]
        permissions = {
            "subscribe": [f"{inbox_of(user_of(host))}.>", f"live.{host}.*", MEMBERS, f"{STREAM_ELECTED}.*"],
            "publish": [f"mail.*.{host}", f"live.*.{host}", *jetstream, READ_MEMBERS],
        }
        users.append({"user": user_of(host), "password": password, "permissions": permissions})
    return "\n".join(["AGYD {jetstream: enabled, users: [", *(f"  {json.dumps(user)}" for user in users), "]}"])


class _Client(Client):
    async def _close(self, status: int, do_cbs: bool = True) -> None:
        # nats-py would wait for unsent frames to leave. On a broken link that raises, before it has ended its tasks
        # or said that it is closed.
        self._write_unsent()
        await super()._close(status, do_cbs)

    async def _send_ping(self, future: asyncio.Future[bool] | None = None) -> None:
        self._write_unsent()  # Or the ping would overtake them, and its answer would not show that they have arrived.
        await super()._send_ping(future)

    def _write_unsent(self) -> None:
        unsent, self._pending, self._pending_data_size = self._pending, [], 0
        if unsent and self._transport:
            with contextlib.suppress(OSError, RuntimeError):
                self._transport.writelines(unsent)


@contextlib.asynccontextmanager
async def connection(access: Access, user: str, password: str) -> AsyncIterator[Client]:
    """Open one connection, never renewed. Whatever goes wrong with it ends the block as `HostUnreachable`.

    nats-py's own reconnecting would send late what has been given up on, and its own pings, on finding a link dead,
    wait for that link to close.
    """
    client, closed, errors = _Client(), anyio.Event(), list[Exception]()

    async def on_error(error: Exception) -> None:
        errors[:] = [error]
        if "permissions violation" in str(error):  # To whoever asked, that only looks like a timeout.
            log.warning("the NATS server refuses %s: %s", user, error)

    async def on_close() -> None:
        closed.set()

    async def watch() -> None:
        while not closed.is_set():
            with anyio.move_on_after(_PING_EVERY):
                await closed.wait()
            with anyio.fail_after(_PING_TIME):
                await client.flush(2 * _PING_TIME)

    try:
        await client.connect(
            list(access.urls),
            user=user,
            password=password,
            tls=access.tls(),
            tls_hostname=CERTIFICATE_NAME if access.is_pinned else None,
            inbox_prefix=inbox_of(user),
            connect_timeout=_CONNECT_TIME,
            allow_reconnect=False,
            max_reconnect_attempts=1,
            reconnect_time_wait=0,
            pending_size=0,
            ping_interval=10**9,
            error_cb=on_error,
            closed_cb=on_close,
        )
        errors.clear()  # They were those of the servers that were tried first.
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(watch)
            yield client
            tasks.cancel_scope.cancel()
    except* FAULTS as faults:
        raise HostUnreachable(_explain(errors[0] if errors else first_of(faults), access)) from None
    finally:
        with anyio.move_on_after(1, shield=True), contextlib.suppress(*FAULTS, RuntimeError):
            await client.close()


@contextlib.asynccontextmanager
async def move_on_if_unanswered(client: Client) -> AsyncIterator[None]:
    """End the block if the server says nothing of a request for some seconds, and then answers a ping.

    In a cluster, a request that comes as a leader changes can be dropped without a word.
    """

    async def watch() -> None:
        await anyio.sleep(LONGEST_SILENCE + _LEEWAY)
        with contextlib.suppress(*FAULTS):
            # On a slow link a large frame may still be on its way, and a ping waits behind it.
            await client.flush(2 * _PING_TIME)
            await anyio.sleep(_LEEWAY)
        tasks.cancel_scope.cancel()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        yield
        tasks.cancel_scope.cancel()


def _explain(error: BaseException, access: Access) -> str:
    where = f"the hub at {', '.join(access.urls)}"
    if "authorization violation" in str(error).lower():
        return f"{where} refuses this host: it has been revoked, or the server's configuration lacks it"
    if isinstance(error, nats.errors.SecureConnWantedError):
        return f"{where} offers no TLS, and agyd sends no password or mail in the clear"
    if isinstance(error, ssl.SSLError):
        return f"{where} does not show the certificate that this host expects ({one_line(str(error), 120)})"
    said = error.strerror if isinstance(error, OSError) and error.strerror else str(error).removeprefix("nats: ")
    return f"{where} cannot be reached ({one_line(said, 120) or 'no answer'})"


async def set_up_streams(admin: Client, hub: str, hosts: Mapping[str, str], replicas: int) -> None:
    """Make the server hold a stream for each host and for no other, whatever it held or has lost before.

    `hosts` maps each host to its password.
    """
    jetstream = admin.jetstream()
    streams = {each.config.name for each in await jetstream.streams_info()}
    if MEMBERS_STREAM not in streams:
        await jetstream.add_stream(name=MEMBERS_STREAM, subjects=[MEMBERS], max_msgs=1, num_replicas=replicas)
    await jetstream.publish(MEMBERS, frames.encode(frames.Members(hub, sorted(hosts), machine_ids(hosts))))
    for host in hosts:
        if stream_of(host) not in streams:
            await jetstream.add_stream(
                name=stream_of(host),
                subjects=[f"mail.{host}.*"],
                retention=api.RetentionPolicy.WORK_QUEUE,
                discard=api.DiscardPolicy.NEW,
                max_bytes=_STREAM_BYTES,
                num_replicas=replicas,
            )
        await jetstream.add_consumer(stream_of(host), durable_name="d", ack_wait=5, max_ack_pending=256)
    for name in streams - set(map(stream_of, hosts)):
        if name and name.startswith(stream_of("")):
            await jetstream.delete_stream(name)
