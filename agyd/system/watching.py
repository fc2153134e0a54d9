"""This module watches folders with watchdog, where there is no inotify."""

import contextlib
import os
import sys
import threading
from collections.abc import Sequence
from pathlib import Path

from watchdog import events
from watchdog.observers.api import ObservedWatch

if sys.platform == "darwin":  # The default, FSEvents, says nothing of a growing file until its writer closes it.
    from watchdog.observers.kqueue import KqueueObserver as Observer
else:
    from watchdog.observers import Observer

_LOOK_FOR_FOLDERS_EVERY = 0.5
_CHANGES: list[type[events.FileSystemEvent]] = [
    *(events.FileCreatedEvent, events.FileModifiedEvent, events.FileMovedEvent, events.FileDeletedEvent),
    *(events.DirCreatedEvent, events.DirMovedEvent, events.DirDeletedEvent),
]


class FolderWatch(events.FileSystemEventHandler):
    """Offers a descriptor that becomes readable when something in the folders changes, or one begins to be watched.

    Starting and stopping a watch can block, so a thread does both. A missing folder is looked for, not awaited in its
    parent: kqueue would open all that is there, and in a home that makes macOS ask the user for permission.
    """

    def __init__(self, folders: Sequence[Path], *, opens: bool) -> None:
        self._events = [*_CHANGES, events.FileOpenedEvent] if opens else _CHANGES  # kqueue reports no opening.
        self._folders = [str(folder) for folder in folders]
        self._read_end, self._write_end = os.pipe()
        for end in (self._read_end, self._write_end):
            os.set_blocking(end, False)
        self._gone: set[str | bytes] = set()
        self._has_work, self._closed = threading.Event(), False
        threading.Thread(target=self._keep_watching, daemon=True).start()

    def fileno(self) -> int:
        return self._read_end

    def rearm(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._read_end, 65_536)

    def close(self) -> None:
        self._closed = True
        self._has_work.set()

    def on_any_event(self, event: events.FileSystemEvent) -> None:
        if event.is_directory:
            if isinstance(event, events.DirDeletedEvent | events.DirMovedEvent) and event.src_path in self._folders:
                self._gone.add(event.src_path)
            self._has_work.set()
        self._make_readable()

    def _make_readable(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.write(self._write_end, b"!")

    def _keep_watching(self) -> None:
        observer, watches = Observer(), dict[str | bytes, ObservedWatch]()
        observer.start()
        while not self._closed:
            while self._gone:
                if watch := watches.pop(self._gone.pop(), None):
                    observer.unschedule(watch)
            missing = [folder for folder in self._folders if folder not in watches]
            for folder in filter(os.path.isdir, missing):
                with contextlib.suppress(OSError):  # It is tried again.
                    watches[folder] = observer.schedule(self, folder, event_filter=self._events)
                    self._make_readable()
            self._has_work.wait(_LOOK_FOR_FOLDERS_EVERY if missing else None)
            self._has_work.clear()
        observer.stop()
        observer.join()
        os.close(self._write_end)
        os.close(self._read_end)
