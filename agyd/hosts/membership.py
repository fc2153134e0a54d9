"""Stores what this machine knows of its hub in one private file, and reads tokens and addresses."""

import base64
import re
import socket
import urllib.parse
import zlib
from pathlib import Path
from typing import Self

import msgspec

from agyd.core.paths import private_folder
from agyd.hosts.broker import Access, is_loopback
from agyd.hosts.frames import HostName
from agyd.protocol.errors import BadInput
from agyd.system.files import write_atomically

DEFAULT_LISTEN = "127.0.0.1:4222"
_TOKEN = "agyd1."
_TOKEN_BYTES = 256 * 1024  # Unpacked. A bundle of certificates fits.


class Invitation(msgspec.Struct, frozen=True):
    """Holds a host's name and password and the way to the hub. A token is one of these, packed."""

    host: HostName
    password: str
    access: Access

    def token(self) -> str:
        return _TOKEN + base64.urlsafe_b64encode(zlib.compress(msgspec.msgpack.encode(self))).decode().rstrip("=")

    @classmethod
    def in_token(cls, token: str) -> Self:
        """Unpack a token, which may have been wrapped on its way. No error quotes it."""
        token, unpacking = "".join(token.split()), zlib.decompressobj()
        if re.match(r"agyd\d+\.", token) and not token.startswith(_TOKEN):
            raise BadInput("that token is from another version of agyd. Run the same version on both machines.")
        try:
            packed = unpacking.decompress(base64.urlsafe_b64decode(token.removeprefix(_TOKEN) + "=="), _TOKEN_BYTES)
            if unpacking.eof:
                return msgspec.msgpack.decode(packed, type=cls)
        except (ValueError, zlib.error, msgspec.DecodeError):
            pass
        raise BadInput("that is not a whole token. Give the line that `agyctl hub invite HOST` prints on the hub.")


class Hub(msgspec.Struct, frozen=True):
    """Holds what only the hub's machine knows."""

    admin_password: str
    passwords: dict[str, str]  # By host.
    program: str | None = None  # None for a server of the user's own.
    listen: str = DEFAULT_LISTEN
    replicas: int = 1
    is_stopped: bool = False


class Membership(msgspec.Struct, frozen=True):
    own: Invitation
    allows_workers: bool
    hub: Hub | None = None

    def save(self, path: Path) -> None:
        private_folder(path.parent)
        write_atomically(path, msgspec.json.format(msgspec.json.encode(self)))

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return msgspec.json.decode(path.read_bytes(), type=cls)
        except (OSError, msgspec.DecodeError) as error:
            raise BadInput(f"cannot use {path}: {error}. Run `agyctl hub leave`, and join again.") from None


def _split(url: str) -> tuple[urllib.parse.SplitResult, str, int | None]:
    parts = urllib.parse.urlsplit(url if "://" in url else f"nats://{url}")
    if parts.username or parts.path.strip("/") or not re.fullmatch(r"[\w.:-]+", parts.hostname or "", re.ASCII):
        raise ValueError
    return parts, parts.hostname or "", parts.port


def _joined(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def check_urls(given: str) -> list[str]:
    """Return the servers' addresses in full. An address without a scheme has TLS, unless it is on loopback."""
    try:
        return [_check_url(url.strip()) for url in given.split(",")]
    except ValueError:
        raise BadInput("--url is not a server's address. Write it as tls://HOST:PORT, with no password.") from None


def _check_url(given: str) -> str:
    parts, address, port = _split(given)
    place = _joined(address, port or 4222)
    if parts.scheme not in ("nats", "tls"):
        raise ValueError
    if parts.scheme == "nats" and is_loopback(f"nats://{place}"):
        return f"nats://{place}"
    if parts.scheme == "nats" and "://" in given:
        raise BadInput(
            f"nats://{place} would carry mail and passwords in the clear. "
            f"Give that server TLS and write tls://{place}, or reach it through a tunnel on loopback."
        )
    return f"tls://{place}"


def check_listen(given: str) -> str:
    """Return the address to listen at, in full.

    Port 0 becomes one that is free now, since members must find the hub at the same one later.
    """
    try:
        _, address, port = _split(given)
        if address.isdigit():  # A port alone.
            raise ValueError
        if port == 0:
            with socket.create_server(
                (address, 0), family=socket.AF_INET6 if ":" in address else socket.AF_INET
            ) as free:
                port = free.getsockname()[1]
    except (ValueError, OSError):
        raise BadInput(f"cannot listen at {given[:80]!r}. Write it as ADDR:PORT, such as 0.0.0.0:4222.") from None
    return _joined(address, port or 4222)


def url_for(listen: str, *, from_afar: bool) -> str:
    _, address, port = _split(listen)
    if loopback := {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address):
        address = socket.gethostname() if from_afar else loopback
    return f"tls://{_joined(address, port or 4222)}"
