"""This module tries each thing that agyd asks of the operating system. Its lines are for pasting into a bug report."""

import contextlib
import os
import platform
import socket
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import anyio

from agyctl.install.report import Line
from agyd.bridge import holders
from agyd.core.folder_watch import notify_on_change
from agyd.core.wakeups import Wakeup
from agyd.protocol.errors import first_of
from agyd.system import PORTABLE, os_api, programs, sockets
from agyd.text import one_line

_PATIENCE = 20
_MARKER = "AGYD_TRIAL"
_ORPHANING = f"""
import os, sys
from agyd.system import os_api
os_api.adopt_orphans("{_MARKER}", os.environ["{_MARKER}"])
wait, alive = os.pipe()
if (child := os.fork()) == 0:
    if os.fork() == 0:
        os.setsid(), os.close(alive), os.read(wait, 1)
    os._exit(0)
os.waitpid(child, 0)
print(len(os_api.descendants(os.getpid(), lambda _: False)))
"""

Trial = Callable[[Path], Awaitable[bool]]


def examine() -> Iterator[Line]:
    system = f"macOS {platform.mac_ver()[0]}" if sys.platform == "darwin" else f"Linux {platform.release()}"
    versions = f"{system} on {platform.machine()}, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    yield Line("ok", "system", versions + ", by the portable calls" * PORTABLE)
    for what, trial in _TRIALS.items():
        # Not in TMPDIR, which may be too deep for a socket.
        with tempfile.TemporaryDirectory(prefix="agyd-", dir="/tmp") as folder:
            fault = anyio.run(_fault_of, trial, Path(folder), backend_options={"use_uvloop": True})
        if fault:
            yield Line("problem", "system", f"cannot {what}: {fault}", "Please report the lines about `system`.")
        else:
            yield Line("ok", "system", what)


async def _fault_of(trial: Trial, folder: Path) -> str:
    try:
        with anyio.fail_after(_PATIENCE):
            return "" if await trial(folder) else "the answer is wrong"
    except Exception as raised:  # A call that is missing may raise anything.
        error = first_of(raised)
        return one_line(f"{type(error).__name__} {error}".replace(str(Path.home()), "~"))


@contextlib.contextmanager
def _child(folder: Path, first: str = "") -> Iterator[subprocess.Popen[bytes]]:
    """Start a child, and yield it once it has run the statement `first`. It lives until its input is closed."""
    script = f"import fcntl, socket, sys\n{first}\nprint(flush=True)\nsys.stdin.read()"
    argv, pipe = [sys.executable, "-I", "-S", "-c", script, "a b"], subprocess.PIPE
    with subprocess.Popen(argv, cwd=folder, env={**os.environ, _MARKER: "1"}, stdin=pipe, stdout=pipe) as child:
        assert child.stdout
        child.stdout.readline()
        yield child


async def _processes(folder: Path) -> bool:
    with _child(folder) as child:
        found = os_api.process(child.pid)
        is_listed = found in os_api.processes() and found is not None and found.parent == os.getpid()
        return (
            is_listed and os_api.arguments(child.pid)[-1:] == ["a b"] and os_api.has_variable(child.pid, _MARKER, "1")
        )


async def _start_time(folder: Path) -> bool:
    own = os_api.process(os.getpid())
    assert own
    if sys.platform == "darwin":
        argv, env = ["/bin/ps", "-o", "lstart=", "-p", str(own.pid)], {"LC_ALL": "C", "TZ": "UTC"}
        return os_api.start_stamp(own) == programs.run_blocking(argv, env, _PATIENCE).stdout.strip()
    return bool(os_api.START_STAMP.fullmatch(os_api.start_stamp(own)) and os_api.pid_domain())


async def _exits(folder: Path) -> bool:
    with _child(folder) as child, os_api.exit_descriptor(child.pid) as ended:
        early = os_api.readable_within(ended, 0)
        child.kill()
        await anyio.wait_readable(ended)
        return not early and os_api.readable_within(ended, 0) and os_api.wait_for_exit(child.pid, _PATIENCE)


async def _orphans(folder: Path) -> bool:
    argv = [sys.executable, "-E", "-P", "-c", _ORPHANING]
    done = await programs.run(argv, {**os.environ, _MARKER: folder.name}, _PATIENCE)
    if done.returncode:
        raise OSError(done.stderr.strip().rpartition("\n")[2])
    return done.stdout == "1\n"


async def _peers(folder: Path) -> bool:
    with (
        socket.create_server(str(folder / "s"), family=socket.AF_UNIX) as listener,
        _child(folder, "(own := socket.socket(socket.AF_UNIX)).connect('s')") as child,
        await sockets.accept(listener) as connection,
    ):
        return os_api.peer_of(connection) == (child.pid, os.getuid())


async def _deep_sockets(folder: Path) -> bool:
    (deep := folder / ("deep" * 40)).mkdir()
    with os_api.short_path(deep / "s") as address, socket.create_server(address, family=socket.AF_UNIX):
        return sockets.answers(Path(address)) and (deep / "s").is_socket()


async def _holders(folder: Path) -> bool:
    async with holders.holder() as holder:
        with socket.socket(socket.AF_UNIX) as listener:
            await holder.listen(listener, folder / "s")
            await holder.write(str(folder / "s"), b"hello")
            with (await holder.accept(listener)).connection as inward, socket.socket(socket.AF_UNIX) as client:
                client.connect(str(folder / "s"))
                return await sockets.receive(inward) == b"hello" and os_api.peer_of(client)[0] == holder.process.pid


async def _locks(folder: Path) -> bool:
    with _child(folder, "fcntl.lockf(lock := open('lock', 'w'), fcntl.LOCK_EX)") as child:
        holder = os_api.lock_holder(folder / "lock")
    return holder == child.pid and os_api.lock_holder(folder / "lock") is None


async def _syncs(folder: Path) -> bool:
    (folder / "log").write_text("kept")
    with (folder / "log").open() as log, contextlib.closing(sqlite3.connect(folder / "ledger")) as ledger:
        os_api.sync_data(log.fileno())
        asked = ("PRAGMA journal_mode = WAL", "SELECT value FROM json_each('[7]')")
        return [ledger.execute(sql).fetchone()[0] for sql in asked] == ["wal", 7]


async def _nameless_files(folder: Path) -> bool:
    return programs.run_blocking(["/bin/cat"], {}, _PATIENCE, input="secret").stdout == "secret"


async def _watches(folder: Path) -> bool:
    with (folder / "log").open("wb", buffering=0) as log:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(notify_on_change, [str(folder)], wakeup := Wakeup())
            for _ in range(2):  # The first notification may only mean that it has begun.
                while await wakeup.wait(0.1):
                    pass
                log.write(b"more")
                await wakeup.wait()
            tasks.cancel_scope.cancel()
    return True


_TRIALS: dict[str, Trial] = {
    "list processes, with their arguments and environments": _processes,
    "give a process's start as Claude Code records it": _start_time,
    "hear of a process's end": _exits,
    "find a process that has detached": _orphans,
    "tell who is at the other end of a socket": _peers,
    "listen in a deep folder": _deep_sockets,
    "give a socket another process's pid": _holders,
    "tell who has a lock": _locks,
    "write a ledger and sync it": _syncs,
    "hand a child a file that has no name": _nameless_files,
    "hear of a file that grows": _watches,
}
