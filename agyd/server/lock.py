"""The lock that makes a daemon the only one for its state folder. Its text says where that daemon listens."""

import contextlib
import fcntl
import os

from agyd.core.places import Places, private_folder
from agyd.protocol.errors import Conflict
from agyd.system import kernel


class Lock:
    def __init__(self, places: Places) -> None:
        """Held until the process ends."""
        self._places = places
        private_folder(places.state)
        self._descriptor = os.open(places.lock, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise Conflict(
                f"agyd is already running (pid {kernel.lock_holder(places.lock)}). See `agyctl daemon status`."
            ) from None

    def note_socket(self) -> None:
        with contextlib.suppress(OSError):  # Only for clients that look elsewhere, so a full disk may skip it.
            os.ftruncate(self._descriptor, os.pwrite(self._descriptor, bytes(self._places.socket), 0))
