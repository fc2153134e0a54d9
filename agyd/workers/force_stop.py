"""This module ends a keeper and its agent by signals alone, for when the keeper is frozen or the ledger is full."""

import contextlib
import os
import signal
import threading
from collections.abc import Collection
from pathlib import Path

from agyd.system import markers, os_api
from agyd.system.environment import OWNER_MARKER
from agyd.system.os_api import Process
from agyd.workers import keeper as keeper_program

_SWEEP_TIME = 3  # For a keeper to end the agent's commands, after the agent's own grace.


def interrupt(keeper: Process) -> None:
    """Signal a keeper to interrupt its agent, and wake it in case it is frozen."""
    _signal(keeper, signal.SIGTERM)
    _signal(keeper, signal.SIGCONT)


def enforce_exit(keeper: Process, grace: float, *, everything: bool) -> None:
    """Kill a keeper that was told to end, if it is still there after the grace period.

    This waits in a thread of its own, which no fault and no other slow work can hold up.
    """
    threading.Thread(target=_kill_if_overdue, args=(keeper, grace, everything), daemon=True).start()


def _kill_if_overdue(keeper: Process, grace: float, everything: bool) -> None:
    if not os_api.is_alive(keeper.pid, keeper.birth) or os_api.wait_for_exit(keeper.pid, grace + _SWEEP_TIME):
        return
    _signal(keeper, signal.SIGCONT)  # It may yet write down what the agent said.
    if everything:
        os_api.end_all(lambda: markers.find_descendants(keeper.pid))
    if not os_api.wait_for_exit(keeper.pid, _SWEEP_TIME + (0 if everything else grace)):
        _signal(keeper, signal.SIGKILL)


def find_strays(state: Path, known_runs: Collection[str]) -> dict[Process, list[Process]]:
    """Map each keeper of this daemon that the ledger does not know, as after it was lost, to its children."""
    everyone, found = os_api.processes(), {}
    for each in everyone:
        argv = os_api.arguments(each.pid)
        if keeper_program.__name__ in argv and os_api.has_variable(each.pid, OWNER_MARKER, str(state)):
            children = [child for child in everyone if child.parent == each.pid]
            if argv[-1] not in known_runs and children:
                found[each] = children
    return found


def _signal(process: Process, number: int) -> None:
    if os_api.is_alive(process.pid, process.birth):
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, number)
