"""Gives each confined worker a socket of its own, which is its only way to the daemon."""

import contextlib
import os
import shutil
import socket
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import NamedTuple

import anyio
import anyio.abc

from agyd.core.paths import START_PIPE, Paths, private_folder
from agyd.server import listener
from agyd.workers.records import WorkerRow


class _Open(NamedTuple):
    name: str
    paths: Paths  # As the worker's clients see them: `socket` is its own.
    inode: int | None
    accepting: anyio.CancelScope


class WorkerSockets:
    """Listens for each confined worker from its launch until it is stopped.

    A socket's folder outlasts the daemon, because the worker was granted that very folder and not its name.
    """

    def __init__(
        self,
        paths: Paths,
        serve: Callable[[socket.socket, str], Coroutine[None, None, None]],
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        """`serve` answers one client of the named worker's socket."""
        self._paths = paths
        self._serve = serve
        self._tasks = tasks
        self._open: dict[str, _Open] = {}  # By the folder of the worker's files, which is never used twice.
        self._is_closed = False

    def follow(self, worker: WorkerRow) -> None:
        """Open or remove the worker's socket, to match its state."""
        if worker.setup.confinement is None:
            return
        if worker.state != "stopped":
            self._listen(worker.folder, worker.name)
            return
        if was_open := self._open.pop(worker.folder, None):
            was_open.accepting.cancel()
        shutil.rmtree(self._paths.worker_socket(worker.folder).parent, ignore_errors=True)

    def listen_again_if_deleted(self) -> None:
        for folder, each in list(self._open.items()):
            self._listen(folder, each.name)

    def close(self, *, for_good: bool) -> None:
        """Stop listening. With `for_good`, leave the marker that keeps each worker's clients from asking for more."""
        self._is_closed = True
        for each in self._open.values():
            each.accepting.cancel()
            with contextlib.suppress(OSError):
                each.paths.socket.unlink()
                if for_good:
                    each.paths.stop_marker.touch(0o600)

    def _listen(self, folder: str, name: str) -> None:
        """Bind the worker's socket, unless the one that this daemon bound is still there."""
        if self._is_closed:  # Workers still change while the daemon stops.
            return
        if earlier := self._open.get(folder):
            if listener.inode_of(earlier.paths.socket) == earlier.inode:
                return
            earlier.accepting.cancel()
        paths = self._paths._replace(named_socket=self._paths.worker_socket(folder))
        private_folder(self._paths.runtime)
        _make_pipe(private_folder(paths.socket.parent) / START_PIPE)
        listening, accepting = listener.bind(paths), anyio.CancelScope()
        paths.stop_marker.unlink(missing_ok=True)
        self._open[folder] = _Open(name, paths, listener.inode_of(paths.socket), accepting)
        self._tasks.start_soon(
            listener.accept_clients, listening, accepting, lambda client: self._serve(client, name), self._tasks
        )


def _make_pipe(path: Path) -> None:
    with contextlib.suppress(FileExistsError):  # A keeper is reading the one that is there.
        os.mkfifo(path, 0o600)
