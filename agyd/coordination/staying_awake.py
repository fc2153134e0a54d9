"""This module keeps the machine awake for as long as a turn runs or a board can move."""

import logging
from collections.abc import Callable

import anyio

from agyd.core.threads import in_thread
from agyd.core.wakeups import ACTIVITY, Wakeups
from agyd.system import power
from agyd.text import one_line

log = logging.getLogger(__name__)

_SETTLE = 0.5  # So that a quick turn costs no process, and one lock serves turns that follow each other.


class StayingAwake:
    """Takes and releases the sleep lock as `is_busy` changes. `is_wanted` is the setting."""

    def __init__(self, wakeups: Wakeups, is_busy: Callable[[], bool], *, is_wanted: bool) -> None:
        self._wakeups = wakeups
        self._is_busy = is_busy
        self._is_wanted = is_wanted
        self._lock = power.SleepLock()
        self._changing = anyio.Lock()
        self._why_not = ""  # After a failure, it is not tried again until the work ends or a board is run.

    async def serve(self) -> None:
        with self._wakeups.listen(ACTIVITY) as wakeup:
            while self._is_wanted:
                await anyio.sleep(_SETTLE)
                async with self._changing:
                    if not self._is_busy():
                        self._why_not = ""
                        if self._lock.is_taken:
                            await in_thread(self._lock.release)
                    elif not (self._lock.is_taken or self._why_not):
                        await self._take()
                await wakeup.wait()

    async def _take(self) -> None:
        self._why_not = one_line(await in_thread(self._lock.take)).rstrip(".")
        if self._why_not:
            log.info("cannot keep the machine awake: %s", self._why_not)

    async def cautions(self) -> list[str]:
        """Say what could end the work of a board that is about to run, with the remedy."""
        found = []
        if self._is_wanted:
            async with self._changing:
                await self._take()
            self._wakeups.notify(ACTIVITY)
            if self._why_not:
                found.append(
                    f"agyd cannot keep this machine awake, since {self._why_not}. "
                    "Turn its automatic sleep off, and set `stay_awake = false` in config.toml."
                )
        if command := await in_thread(power.how_to_outlive_logout, power.own_cgroup()):
            found.append(f"Logging out would end the daemon and this board's turns. `{command}` prevents that.")
        return found
