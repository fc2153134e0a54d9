"""This module is the daemon's side of a keeper: it spawns one, sends it commands and reads its journal."""

import contextlib
import json
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import anyio

from agyd.agents.dialogue import Write
from agyd.core.paths import private_folder
from agyd.core.threads import in_thread
from agyd.core.wakeups import Wakeup
from agyd.system import markers, os_api, sockets
from agyd.system.environment import OWNER_MARKER, RUN_MARKER
from agyd.system.files import finished_lines
from agyd.workers import child_processes, journal, keeper
from agyd.workers.journal import Record

SUFFIXES = ".journal", ".stderr", ".sock"  # Of a run's files.
_BATCH_BYTES = 64 * 1024  # Small, so that a flood of output does not hold up the loop.
# The keepers that this daemon has to reap. Each may outlast its `KeeperConnection`.
_children: dict[str, subprocess.Popen[bytes]] = {}


def journal_path(folder: Path, run: str) -> Path:
    return folder / f"{run}.journal"


def remove_old_journals(folder: str, current_run: str | None, before: float) -> None:
    for path in Path(folder).glob("*.journal"):
        if path.stem != current_run and path.stat().st_mtime < before:
            path.unlink()


class KeeperConnection:
    """Links the daemon to the keeper of one run.

    Commands go out through the keeper's socket and never block, and news comes back through its journal.
    """

    def __init__(self, folder: Path, id: str) -> None:
        """Connect to the run's keeper, if it still has one."""
        self.id = id
        self.keeper = os_api.process(_children[id].pid) if id in _children else None
        self.agent_pid: int | None = None
        self.closing = False
        self._journal = journal_path(folder, id)
        self._unsent = bytearray()  # Nobody waits on a keeper that is frozen.
        self._more_to_send = Wakeup()
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.setblocking(False)  # A keeper that is waiting for disk space accepts nobody.
        try:
            with os_api.short_path(self._journal.with_suffix(".sock")) as address:
                self._socket.connect(address)
        except OSError as error:
            self._socket.close()
            if not isinstance(error, FileNotFoundError | ConnectionRefusedError):
                raise
        else:
            with contextlib.suppress(FileNotFoundError), self._journal.open("rb") as file:
                if (first := file.readline(100)).startswith(journal.Kind.PID.encode()):
                    self.note_agent(int(journal.parse(first, 0).data))

    @classmethod
    async def start(cls, folder: Path, id: str, config: keeper.KeeperConfig, owner: Path) -> Self:
        _children[id] = await in_thread(_spawn_keeper, private_folder(folder), id, config, owner)
        return cls(folder, id)

    def note_agent(self, pid: int) -> None:
        self.agent_pid = pid
        if self.keeper is None and child_processes.run_of(pid) == self.id and (agent := os_api.process(pid)):
            parent = os_api.process(agent.parent)
            self.keeper = parent if parent and keeper.__name__ in os_api.arguments(parent.pid) else None

    @property
    def connected(self) -> bool:
        return self._socket.fileno() != -1

    @property
    def has_lost_its_files(self) -> bool:
        return not self._journal.exists()

    def runs_commands(self, besides: int | None = None) -> bool:
        """Return whether closing the agent would end a command, such as a dev server.

        `besides` names a hook's process, which does not count.
        """
        if not (self.connected and self.agent_pid):
            return False
        hook = {each.pid for each in os_api.lineage(besides)} if besides else set()
        return any(each.pid not in hook for each in child_processes.commands_below(self.agent_pid, self.agent_pid))

    async def serve(self, wakeup: Wakeup) -> None:
        """Notify `wakeup` of each addition to the journal, and once more when the keeper has gone."""
        if self.connected:
            with self._socket:
                async with anyio.create_task_group() as tasks:
                    tasks.start_soon(self._send_the_rest)
                    while await sockets.receive(self._socket):
                        wakeup.notify()
                    tasks.cancel_scope.cancel()
                anyio.notify_closing(self._socket)
        wakeup.notify()

    def records(self, position: int) -> list[Record]:
        """Return the next few whole lines of the journal from this position."""
        found = []
        with contextlib.suppress(FileNotFoundError), self._journal.open("rb") as file:
            file.seek(position)
            for line in finished_lines(file.readlines(_BATCH_BYTES)):
                position += len(line)
                found.append(journal.parse(line, position))
        return found

    def keeper_stderr(self) -> str:
        """Return what the keeper itself wrote to stderr, which is nothing unless it failed."""
        with contextlib.suppress(OSError):
            return self._journal.with_suffix(".stderr").read_text(errors="replace")[-4000:].strip()
        return ""

    def offer(self, key: str, line: bytes) -> None:
        """Offer a prompt. The keeper passes on each key once, so it is safe to offer one again."""
        self._command(b"prompt %b %b" % (key.encode(), line))

    def write(self, writes: Sequence[Write]) -> None:
        for each in writes:
            self._command(b"write %b %b" % ("".join(each.key.split()).encode(), each.line))

    def close(self) -> None:
        self.closing = True
        self._command(b"close")

    def interrupt(self, in_words: Sequence[Write]) -> None:
        """Interrupt the agent with these lines, or with a signal if there are none."""
        self.closing = True
        self.write(in_words)
        self._command(b"end" if in_words else b"interrupt")

    def _command(self, line: bytes) -> None:
        self._unsent += line + b"\n"
        self._send_some()
        if self._unsent:
            self._more_to_send.notify()

    def _send_some(self) -> None:
        try:
            del self._unsent[: self._socket.send(self._unsent)]
        except BlockingIOError:
            pass
        except OSError:  # A keeper that has gone shows in `connected`, and the journal says what it had done.
            self._unsent.clear()

    async def _send_the_rest(self) -> None:
        while await self._more_to_send.wait():
            while self._unsent:
                await anyio.wait_writable(self._socket)
                self._send_some()

    async def clear_up(self, *, sweep: bool) -> None:
        """Reap the keeper and remove its socket. With `sweep`, also end what a killed keeper left running."""
        if sweep:
            await in_thread(markers.end_marked, RUN_MARKER, self.id)
        if child := _children.pop(self.id, None):
            await in_thread(child.wait)
        for suffix in (".sock", ".stderr"):
            self._journal.with_suffix(suffix).unlink(missing_ok=True)


def _spawn_keeper(folder: Path, id: str, config: keeper.KeeperConfig, owner: Path) -> subprocess.Popen[bytes]:
    """Start a keeper's process. Its socket listens before it starts, so it never refuses the daemon."""
    journal_path(folder, id).touch(0o600)
    with (
        socket.socket(socket.AF_UNIX) as listener,
        os_api.memory_file() as stdin,
        open(folder / f"{id}.stderr", "wb") as stderr,
    ):
        with os_api.short_path(folder / f"{id}.sock") as address:
            listener.bind(address)
            os.chmod(address, 0o600)
        listener.listen()
        json.dump({**config, "listener": listener.fileno()}, stdin)
        stdin.seek(0)
        return subprocess.Popen(
            [sys.executable, "-E", "-P", "-m", keeper.__name__, id],
            env={**os.environ, OWNER_MARKER: str(owner)},
            stdin=stdin,
            stdout=subprocess.DEVNULL,
            stderr=stderr,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
