"""What a board remembers of its runs, so that it need not repeat them. It is kept in files, and outlasts a restart.

Losing one of these files costs a run, or leaves one task to be judged by patterns.
"""

import contextlib
from pathlib import Path
from typing import TypeVar

import msgspec

from agyd.board.context import BoardContext
from agyd.board.suite.results import Results
from agyd.core.threads import in_thread
from agyd.plans.model import digest

_MOST_FILES = 200

Record = TypeVar("Record")


class GateHabits(msgspec.Struct, frozen=True):
    """What the gate has been seen to do with no task's change in it."""

    is_flaky: bool = False
    refuses_options: bool = False  # It fails when its test runners are asked for a report.


class Memory:
    """The records of one board. Each is kept under some facts, and is for the plan's present gate only."""

    def __init__(self, context: BoardContext) -> None:
        self._context = context

    async def get(self, kind: type[Record], *facts: object) -> Record | None:
        """Return the record that was kept under these facts, if there is one."""
        path = self._path(kind, facts)
        return await in_thread(_load, path, kind) if path.exists() else None

    async def put(self, record: object, *facts: object) -> None:
        """Keep the record under these facts, and forget those that have gone unused for longest."""
        await in_thread(_save, self._path(type(record), facts), record)

    async def habits(self) -> GateHabits:
        return await self.get(GateHabits) or GateHabits()

    async def results_on(self, commit: str) -> Results | None:
        """Return the tests that the gate ran on the commit, if it reported any."""
        return await self.get(Results, commit)

    def _path(self, kind: type, facts: tuple[object, ...]) -> Path:
        key = digest(self._context.store.plan.options.gate_hash, *facts)
        return self._context.path("runs", f"{kind.__name__}-{key}.json")


def _load(path: Path, kind: type[Record]) -> Record | None:
    try:
        record = msgspec.json.decode(path.read_bytes(), type=kind)
    except (FileNotFoundError, msgspec.DecodeError):  # A crash may have cut it short.
        return None
    path.touch()
    return record


def _save(path: Path, record: object) -> None:
    path.write_bytes(msgspec.json.encode(record))
    with contextlib.suppress(FileNotFoundError):  # Another run is clearing up too.
        for old in sorted(path.parent.iterdir(), key=lambda each: each.stat().st_mtime_ns)[:-_MOST_FILES]:
            old.unlink()
