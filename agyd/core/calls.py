"""This module describes a request in progress as its handler sees it, whichever kind of client made it."""

import abc
import dataclasses
import functools
import hashlib
import inspect
import logging
import math
import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, get_args

from agyd.protocol.base import Reply, Request, reply_to
from agyd.protocol.errors import AgydError, StorageError, first_of
from agyd.system import environment

log = logging.getLogger(__name__)

HANDED_OVER = 1  # The bookmark of a client that already has the result of its call.


@dataclasses.dataclass(frozen=True)
class Caller:
    """Describes the process that made a request. Paths and variables resolve from it, never from the daemon."""

    pid: int
    cwd: str
    packed_env: bytes
    umask: int = 0o022
    conversation: str | None = None
    transient: bool = True  # agyctl and the shim end with the call; a program with the Python client goes on.
    is_agent: bool = False  # Known to be no person, so never `user`.
    remote_name: str = ""  # `name@host`, if it is on another host. Then it has no pid here, and no other name.
    depth: int = 0  # Of such a caller, in a chain of launches.
    confined_as: str = ""  # The confined worker on whose socket it called. Then `env` is that worker's stored one.

    @functools.cached_property
    def env(self) -> dict[str, str]:
        return environment.unpack(self.packed_env)

    def path(self, given: str) -> Path:
        """Return the real path that the caller means by `given`."""
        return Path(os.path.realpath(os.path.join(self.cwd, given)))


@dataclasses.dataclass
class Origin:
    """Says where a request came from. A service that only returns its result needs no more than this."""

    id: bytes  # The same on a retry. See `Ledger.once`.
    caller: Caller
    identify: Callable[[Caller], str]
    began: float  # On the monotonic clock, at the first try.

    @staticmethod
    def named(session: str, caller: Caller | None = None, key: str = "") -> "Origin":
        """Make the origin of a request that the daemon makes itself. Two with the same `key` are one request."""
        id = hashlib.sha256(key.encode()).digest()[:16] if key else os.urandom(16)
        return Origin(id, caller or Caller(0, "/", b""), lambda _: session, time.monotonic())

    @functools.cached_property
    def session(self) -> str:
        """The name of the session that the caller belongs to, or `user`."""
        return self.identify(self.caller)

    def time_left(self, timeout: float) -> float:
        """Return how much of `timeout` remains since the first try. A timeout of 0 never runs out."""
        return self.began + timeout - time.monotonic() if timeout else math.inf


@dataclasses.dataclass
class Call(Origin, abc.ABC):
    """A request for which a client is waiting, so that its handler can send several replies or ask for a receipt."""

    bookmark: int  # The last one that the client received, so that a retry does not repeat a stream.

    @abc.abstractmethod
    async def emit(self, reply: Reply, *, interim: bool = False, bookmark: int = 0) -> None:
        """Send one of several replies. An interim one is progress, and no part of the result."""

    @abc.abstractmethod
    async def hand_over(self, reply: Reply) -> None:
        """Send the result, and return once the client has confirmed that it was handed over.

        A client that has the result and then loses the daemon calls again with the bookmark `HANDED_OVER`.
        """


@dataclasses.dataclass
class MappedCall(Call):
    """Passes each reply through `change` on its way to another call. A reply that becomes None is not sent."""

    outer: Call
    change: Callable[[Any], Awaitable[Reply | None]]

    @classmethod
    def of(cls, call: Call, change: Callable[[Any], Awaitable[Reply | None]], **other: Any) -> "MappedCall":
        facts = {field.name: getattr(call, field.name) for field in dataclasses.fields(Call)}
        return cls(**facts | other, outer=call, change=change)

    async def emit(self, reply: Reply, *, interim: bool = False, bookmark: int = 0) -> None:
        if changed := await self.change(reply):
            await self.outer.emit(changed, interim=interim, bookmark=bookmark)

    async def hand_over(self, reply: Reply) -> None:
        await self.outer.hand_over(await self.change(reply) or reply)


Handler = Callable[[Any, Call], Awaitable[Reply | None]]
Routes = dict[type[Request[Reply]], Handler]


def routes_of(*services: object) -> Routes:
    """Collect the services' handlers by their annotations.

    A handler is a public `async def name(self, request: SomeRequest, call: Call)` that returns that request's reply.
    One that sends its replies through `call` returns None.
    """
    routes: Routes = {}
    for service in services:
        for name, method in inspect.getmembers(type(service), inspect.iscoroutinefunction):
            if kind := _request_handled_by(method):
                if kind in routes:
                    raise TypeError(f"{kind.__name__} has two handlers: {routes[kind]} and {method}")
                routes[kind] = getattr(service, name)
    return routes


def _request_handled_by(method: Callable[..., object]) -> type[Request[Reply]] | None:
    hints = inspect.get_annotations(method)
    if method.__name__.startswith("_") or list(hints) != ["request", "call", "return"]:
        return None
    kind, returned = hints["request"], hints["return"]
    if not (isinstance(kind, type) and issubclass(kind, Request)):
        return None
    return kind if returned is None or reply_to(kind) in (returned, *get_args(returned)) else None


async def answer(handler: Handler, request: Request[Reply], call: Call) -> Reply | None:
    """Run a handler, and turn whatever goes wrong into an `AgydError`, unless it is that the client has gone."""
    try:
        return await handler(request, call)
    except Exception as raised:
        if isinstance(error := first_of(raised), AgydError | ConnectionError):
            raise error from None
        if isinstance(error, OSError):
            raise StorageError(f"{error}. Correct that, then try again.") from error
        log.exception("%s failed", type(request).__name__)
        raise AgydError(f"agyd failed with {error!r}. This is a bug; `agyctl daemon status` names the log.") from error
