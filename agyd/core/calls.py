"""A request in progress, as its handler sees it, whichever kind of client made it."""

import abc
import dataclasses
import functools
import math
import os
import time
from collections.abc import Callable
from pathlib import Path

from agyd.protocol.base import Reply
from agyd.system import environment


@dataclasses.dataclass
class Caller:
    """Paths and variables always resolve from here, never from the daemon's own."""

    pid: int
    cwd: str
    packed_env: bytes
    umask: int = 0o022
    conversation: str | None = None
    transient: bool = True  # agyctl and the shim end with the call; a program with the Python client goes on.
    is_agent: bool = False  # Known to be no person, so never `user`.

    @functools.cached_property
    def env(self) -> dict[str, str]:
        return environment.unpack(self.packed_env)

    def path(self, given: str) -> Path:
        return Path(os.path.realpath(os.path.join(self.cwd, given)))


@dataclasses.dataclass
class Call(abc.ABC):
    id: bytes  # The same on a retry. See `Ledger.once`.
    caller: Caller
    identify: Callable[[Caller], str]
    began: float  # On the monotonic clock, at the first try.
    bookmark: int

    @functools.cached_property
    def session(self) -> str:
        """The name of the session that the caller belongs to, or `user`."""
        return self.identify(self.caller)

    def time_left(self, timeout: float) -> float:
        return self.began + timeout - time.monotonic() if timeout else math.inf

    @abc.abstractmethod
    async def emit(self, reply: Reply, *, interim: bool = False, bookmark: int = 0) -> None:
        """Send one of several replies. An interim one is progress, and no part of the result."""

    @abc.abstractmethod
    async def hand_over(self, reply: Reply) -> None:
        """Send the result, and return once the client has confirmed that it was handed over."""
