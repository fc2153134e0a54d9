"""The daemon's hold on one keeper and its agy process."""

import contextlib
import json
import os
import signal
import socket
import sys
from pathlib import Path
from typing import Self

import anyio
import anyio.to_thread

from agyd.core.bells import Bell
from agyd.core.places import private_folder
from agyd.system import linux, sockets
from agyd.system.environment import OWNER_MARKER, RUN_MARKER
from agyd.workers import journal, keeper
from agyd.workers.journal import Record

_BATCH_BYTES = 64 * 1024  # Small, so that a flood of output does not hold up the loop.
_children: dict[str, int] = {}  # The pid of each keeper that this daemon has to reap, by run. It outlasts a `Run`.


def journal_path(folder: Path, run: str) -> Path:
    return folder / f"{run}.journal"


def remove_old_journals(folder: str, current_run: str | None, before: float) -> None:
    for path in Path(folder).glob("*.journal"):
        if path.stem != current_run and path.stat().st_mtime < before:
            path.unlink()


class Run:
    def __init__(self, folder: Path, id: str) -> None:
        """Connects to the run's keeper, if it still has one."""
        self.id = id
        self.keeper: linux.Process | None = None
        self.agy_pid: int | None = None
        self.closing = False
        self._journal = journal_path(folder, id)
        self._address = folder / f"{id}.sock"
        # A keeper that is waiting for disk space accepts nobody, and a blocking connect would hang the daemon.
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            with linux.short_path(self._address) as address:
                self._socket.connect(address)
        except OSError as error:
            self._socket.close()
            if not isinstance(error, FileNotFoundError | ConnectionRefusedError):
                raise
        else:
            with contextlib.suppress(FileNotFoundError), self._journal.open("rb") as file:
                if (first := file.readline(100)).startswith(journal.Kind.PID.encode()):
                    self.note_agy(int(journal.parse(first, 0).data))

    @classmethod
    async def start(cls, folder: Path, id: str, orders: keeper.Orders, owner: Path) -> Self:
        _children[id] = await anyio.to_thread.run_sync(_spawn_keeper, private_folder(folder), id, orders, owner)
        return cls(folder, id)

    def note_agy(self, pid: int) -> None:
        self.agy_pid = pid
        if agy := linux.process(pid):
            self.keeper = linux.process(agy.parent)

    @property
    def connected(self) -> bool:
        return self._socket.fileno() != -1

    async def listen(self, bell: Bell) -> None:
        """Rings for each addition to the journal, and once more when the keeper has gone."""
        if self.connected:
            with self._socket:
                while await sockets.receive(self._socket):
                    bell.ring()
                anyio.notify_closing(self._socket)
        bell.ring()

    def records(self, position: int) -> list[Record]:
        """The next few whole lines of the journal."""
        found = []
        with contextlib.suppress(FileNotFoundError), self._journal.open("rb") as file:
            file.seek(position)
            for line in file.readlines(_BATCH_BYTES):
                if line.endswith(b"\n"):
                    position += len(line)
                    found.append(journal.parse(line, position))
        return found

    async def offer(self, turn: int, prompt_line: bytes) -> None:
        await self._command(b"prompt %d %b" % (turn, prompt_line))

    async def close(self) -> None:
        self.closing = True
        await self._command(b"close")

    async def interrupt(self) -> None:
        self.closing = True
        await self._command(b"interrupt")

    async def _command(self, line: bytes) -> None:
        # A keeper that has gone shows in `connected`, and the journal says what it had done.
        with contextlib.suppress(OSError, anyio.ClosedResourceError):
            await sockets.send(self._socket, line + b"\n")

    async def clear_up(self, *, sweep: bool) -> None:
        """`sweep` ends what a killed keeper left running."""

        def orphans() -> list[linux.Process]:
            return [each for each in linux.processes() if linux.has_variable(each.pid, RUN_MARKER, self.id)]

        if sweep:
            await anyio.to_thread.run_sync(linux.end_all, orphans)
        if child := _children.pop(self.id, None):
            await anyio.to_thread.run_sync(os.waitpid, child, 0)
        self._address.unlink(missing_ok=True)


def _spawn_keeper(folder: Path, id: str, orders: keeper.Orders, owner: Path) -> int:
    """The socket listens before the keeper starts, so there is no moment at which it refuses the daemon."""
    journal_path(folder, id).touch(0o600)
    with socket.socket(socket.AF_UNIX) as listener, linux.memory_file() as stdin:
        with linux.short_path(folder / f"{id}.sock") as address:
            listener.bind(address)
            os.chmod(address, 0o600)
        listener.listen()
        json.dump(orders, stdin)
        stdin.seek(0)
        return os.posix_spawn(
            sys.executable,
            [sys.executable, "-E", "-P", "-m", keeper.__name__],
            {**os.environ, OWNER_MARKER: str(owner)},
            file_actions=[
                (os.POSIX_SPAWN_DUP2, stdin.fileno(), 0),
                (os.POSIX_SPAWN_DUP2, listener.fileno(), keeper.LISTENER),
                (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                (os.POSIX_SPAWN_DUP2, 1, 2),
            ],
            setsid=True,
            setsigmask=[],
            setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
        )
