"""This module wakes a task when files change, so that nobody polls the disk."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

import anyio

from agyd.core.wakeups import Wakeup
from agyd.system import os_api

log = logging.getLogger(__name__)


async def notify_on_change(folders: Sequence[str], wakeup: Wakeup, opens: bool = False) -> None:
    """Notify `wakeup` when watching begins, and at each change until cancelled. The folders need not exist yet."""
    try:
        with contextlib.closing(os_api.watch_folders([Path(folder) for folder in folders], opens=opens)) as watch:
            while True:
                watch.rearm()
                wakeup.notify()
                await anyio.wait_readable(watch.fileno())
    except OSError as error:
        log.warning("cannot watch %s: %s", ", ".join(folders), error)
