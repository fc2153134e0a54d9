"""This package is the user's side of agyd. The names below are its whole public surface; see docs/reference/python.md.

Read it in this order:
- `entry.py` is the `agyctl` command, which passes its arguments to the daemon. `native/` is the same in C.
- `__main__.py` runs the commands that need the user's own process: `daemon.py`, `demo.py`, `rehearsal.py`, and those
  in the folders.
- `client.py` is the Python client, with its methods in `methods.py` and its protocol in `exchange.py`.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from agyctl.client import AsyncClient, Client
    from agyd.protocol.board import Board, BoardTask
    from agyd.protocol.errors import (
        AgydError,
        BadInput,
        BadUsage,
        Conflict,
        DaemonUnreachable,
        ForgeError,
        HostUnreachable,
        NotFound,
        ProtocolError,
        StorageError,
        TimedOut,
    )
    from agyd.protocol.mesh import Logs, Mail, Message, Peer, Receipt, Wait
    from agyd.protocol.workers import Event, History, Move, ReadEvents, Released, Turn, Worker

__all__ = [
    "AgydError",
    "AsyncClient",
    "BadInput",
    "BadUsage",
    "Board",
    "BoardTask",
    "Client",
    "Conflict",
    "DaemonUnreachable",
    "Event",
    "ForgeError",
    "History",
    "HostUnreachable",
    "Logs",
    "Mail",
    "Message",
    "Move",
    "NotFound",
    "Peer",
    "ProtocolError",
    "ReadEvents",
    "Receipt",
    "Released",
    "StorageError",
    "TimedOut",
    "Turn",
    "Wait",
    "Worker",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Load a public name on first use, since `agyctl --help` imports this package and needs none of them."""
        if name not in __all__:
            raise AttributeError(f"module 'agyctl' has no attribute {name!r}")
        homes = ("agyd.protocol.errors", "agyd.protocol.workers", "agyd.protocol.mesh", "agyd.protocol.board")
        modules = map(importlib.import_module, (*homes, "agyctl.client"))
        return next(getattr(module, name) for module in modules if hasattr(module, name))

    def __dir__() -> list[str]:
        return __all__
