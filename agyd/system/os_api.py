"""This module offers processes, locks and sockets in the same way on every system."""

import contextlib
import fcntl
import os
import select
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from agyd.system import PORTABLE
from agyd.system.process import Process as Process

if sys.platform == "darwin":
    from agyd.system import darwin as _platform
else:
    from agyd.system import linux as _platform

if sys.platform != "linux" or PORTABLE:
    from agyd.system import portable as _best
else:
    from agyd.system import linux as _best  # type: ignore[no-redef]

# Linux and macOS each have their own form of these.
START_STAMP = _platform.START_STAMP
start_stamp = _platform.start_stamp
pid_domain = _platform.pid_domain
pid_namespace = _platform.pid_namespace
peer_of = _platform.peer_of
is_confined = _platform.is_confined
confinement_mark = _platform.confinement_mark

# These use what only Linux has, or else `portable`.
process = _best.process
processes = _best.processes
arguments = _best.arguments
environment = _best.environment
exit_descriptor = _best.exit_descriptor
adopt_orphans = _best.adopt_orphans
has_private_network = _best.has_private_network
open_files = _best.open_files
has_deleted_file_open = _best.has_deleted_file_open
give_back_large_blocks = _best.give_back_large_blocks
umask = _best.umask
short_path = _best.short_path
memory_file = _best.memory_file
sync_data = _best.sync_data
watch_folders = _best.watch_folders


def is_alive(pid: int | None, birth: str | None) -> bool:
    """Return whether that very process is running, and not a later one with the same pid."""
    found = process(pid) if pid else None
    return found is not None and found.birth == birth


def has_variable(pid: int, name: str, value: str) -> bool:
    """Return whether the process was started with this variable and value."""
    return os.fsencode(f"\0{name}={value}\0") in b"\0" + environment(pid)


def lineage(pid: int) -> Iterator[Process]:
    """Yield the process, its parent, and so on up."""
    while found := process(pid):
        yield found
        pid = found.parent


def descendants(pid: int, spare: Callable[[Process], bool]) -> list[Process]:
    """Return everything below `pid`, adopted orphans included, less the spared processes and all below those."""
    everyone, children = processes(), defaultdict(list)
    adopted = _best.orphans(everyone) if pid == os.getpid() else set()
    for each in everyone:
        children[pid if each in adopted else each.parent].append(each)
    found, parents = [], [pid]
    while parents:
        for child in children.pop(parents.pop(), []):
            if not spare(child):
                found.append(child)
                parents.append(child.pid)
    if pid == os.getpid():
        _best.note_descendants(found)
    return found


def end_all(find: Callable[[], list[Process]], grace: float = 1) -> None:
    """Terminate and then kill what `find` returns, until it finds nothing, since a dying process may still fork."""
    victims: list[Process] = []
    for ending in (signal.SIGTERM, *[signal.SIGKILL] * 10):
        survivors = [each for each in victims if is_alive(each.pid, each.birth)]  # Orphaned, they may elude `find`.
        if not (victims := list({each.pid: each for each in (*survivors, *find())}.values())):
            return
        for victim in victims:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(victim.pid, ending)
        deadline = time.monotonic() + grace
        for victim in victims:
            wait_for_exit(victim.pid, deadline - time.monotonic())


def readable_within(descriptor: int, seconds: float) -> bool:
    """Block until the descriptor is readable. Return False if the time ran out first."""
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(max(seconds, 0) * 1000))


def wait_for_exit(pid: int, timeout: float) -> bool:
    """Block until the process has ended. Return False if the time ran out first."""
    with contextlib.suppress(ProcessLookupError), exit_descriptor(pid) as descriptor:
        return readable_within(descriptor, timeout)
    return True


def lock_holder(path: Path) -> int | None:
    """Return the pid that holds a `lockf` lock on the file, 0 if it is in another pid namespace, or None."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        kind, pid = _platform.conflicting_lock(file.fileno())
        return None if kind == fcntl.F_UNLCK else pid
    return None
