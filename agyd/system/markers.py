"""This module finds processes by a marker: a variable in their environment, which their children inherit.

A marker finds a process that has left its parent, group and session, and finds it after the daemon has restarted.
The keeper uses this module too, so it loads no third-party package.
"""

import os
from collections.abc import Collection

from agyd.system import os_api
from agyd.system.environment import OWNER_MARKER, unpack
from agyd.system.process import Process


def find_marked(variable: str, prefix: str) -> list[Process]:
    """Return the processes whose `variable` begins with `prefix`, and their descendants, but no daemon or keeper."""
    marker = os.fsencode(f"\0{variable}={prefix}")
    found = {
        each for each in os_api.processes() if marker in b"\0" + os_api.environment(each.pid) and not _is_daemon(each)
    }
    # A child may have cleared its environment, and macOS hides that of its own programs.
    pids = {each.pid for each in found}
    return list(found.union(*(find_descendants(each.pid) for each in found if each.parent not in pids)))


def end_marked(variable: str, prefix: str) -> None:
    """End all that `find_marked` finds, and wait until it is gone."""
    os_api.end_all(lambda: find_marked(variable, prefix))


def find_descendants(pid: int, spared: Collection[Process] = ()) -> list[Process]:
    """Return everything below the process, less daemons, keepers, the spared processes and what is below those."""
    births = {(each.pid, each.ticks) for each in spared}
    return os_api.descendants(pid, lambda each: (each.pid, each.ticks) in births or _is_daemon(each))


def _is_daemon(process: Process) -> bool:
    """Return whether it is an agyd daemon or keeper. A hook or a gate may have started one, and it must live on."""
    return OWNER_MARKER in unpack(os_api.environment(process.pid))
