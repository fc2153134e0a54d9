"""A lock makes each daemon the only one for its state folder. The lock file's text says where it listens."""

import contextlib
import fcntl
import os

from agyd.core.paths import Paths, private_folder
from agyd.protocol.errors import Conflict
from agyd.system import os_api


class Lock:
    """Holds the lock until the process ends. Making one raises `Conflict` if another daemon has it."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        private_folder(paths.state)
        self._descriptor = os.open(paths.lock, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise Conflict(
                f"agyd is already running (pid {os_api.lock_holder(paths.lock)}). See `agyctl daemon status`."
            ) from None

    def note_socket(self) -> None:
        """Write the socket's path in the lock file, for clients that look in another runtime folder."""
        with contextlib.suppress(OSError):  # A full disk must not stop the daemon.
            os.ftruncate(self._descriptor, os.pwrite(self._descriptor, bytes(self._paths.socket), 0))
