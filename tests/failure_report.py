"""What a failed test's world held, so that a race that comes once in many runs can be read from its report."""

import contextlib
import sqlite3

from agyd.system import os_api

_LATEST = {
    "board_events": "at, task_id, event, details",
    "turns": "id, worker_id, state, started_at, ended_at, reason, detail",
    "events": "at, worker_id, turn, event",
}


def sections(world):
    """Titles and texts, each cut to its last lines."""
    processes = [f"{each.pid} (of {each.parent}) {os_api.arguments(each.pid)}" for each in world.scratch.processes()]
    found = {"processes": processes}
    with contextlib.suppress(OSError):
        found["the daemon's log"] = world.paths.log.read_text(errors="replace").splitlines()
    with (
        contextlib.suppress(sqlite3.Error),
        contextlib.closing(sqlite3.connect(f"{world.paths.ledger.as_uri()}?mode=ro", timeout=1, uri=True)) as ledger,
    ):
        for table, columns in _LATEST.items():
            found[table] = ledger.execute(f"SELECT {columns} FROM {table} ORDER BY id DESC LIMIT 15").fetchall()[::-1]
    return [(title, "\n".join(str(line)[:300] for line in lines[-15:])) for title, lines in found.items() if lines]
