"""This module runs blocking code off the daemon's loop."""

from collections.abc import Callable
from typing import ParamSpec, TypeVar

import anyio.to_thread

P = ParamSpec("P")
T = TypeVar("T")


async def in_thread(work: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
    """Call a blocking function in a thread. A cancellation waits for it, and takes effect at the caller's next wait."""
    return await anyio.to_thread.run_sync(lambda: work(*arguments, **keywords))
