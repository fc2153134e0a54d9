"""This module notices when a confined agent's settings, hooks or instructions change during a turn.

Its own process must be able to write the folder that holds them, and they act on the user's own sessions. Their
fingerprints are kept in a file, so that they outlast the daemon.
"""

import contextlib
import hashlib
import itertools
import json
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from agyd.core.threads import in_thread
from agyd.git.runner import readable
from agyd.protocol.confinement import Confinement
from agyd.protocol.workers import Event
from agyd.system.environment import Env
from agyd.workers.confining import access_of
from agyd.workers.context import WorkerContext
from agyd.workers.records import WorkerRow

_RECORD = "agent-settings.json"
_MOST_FILES, _MOST_BYTES = 500, 1024 * 1024


async def note(context: WorkerContext, worker: WorkerRow, env: Env) -> None:
    """Record how the settings of the worker's agent are, as a turn begins."""
    if confinement := worker.setup.confinement:
        await in_thread(_note, confinement, access_of(context, worker, confinement, env).watched)


async def report_changes(context: WorkerContext, worker: WorkerRow, turn: int) -> None:
    """Add an event to the turn for each of the agent's settings files that has changed since `note`."""
    if not (confinement := worker.setup.confinement):
        return
    if changed := await in_thread(_changed_since_noted, confinement):
        events = [Event(time.time(), "settings_changed", turn=turn, text=readable(path)) for path in changed]
        context.store.add_events(worker.id, events)


def _note(confinement: Confinement, watched: Sequence[str]) -> None:
    """Record how the files are now, unless this turn has already done so."""
    with contextlib.suppress(OSError), open(Path(confinement.private, _RECORD), "x") as file:
        json.dump([watched, _fingerprints(watched)], file)


def _changed_since_noted(confinement: Confinement) -> list[str]:
    """List the files that were changed, added or removed, and forget the record."""
    try:
        watched, before = json.loads(Path(confinement.private, _RECORD).read_bytes())
    except (OSError, ValueError):
        return []
    finally:
        Path(confinement.private, _RECORD).unlink(missing_ok=True)
    now = _fingerprints(watched)
    return sorted(path for path in {*before, *now} if before.get(path) != now.get(path))


def _fingerprints(watched: Sequence[str]) -> dict[str, str]:
    found = {}
    for path in (path for top in watched for path in itertools.islice(_files(top), _MOST_FILES)):
        with contextlib.suppress(OSError), open(path, "rb") as file:
            found[path] = hashlib.sha256(file.read(_MOST_BYTES)).hexdigest()
    return found


def _files(top: str) -> Iterator[str]:
    """Yield the files at or under `top`, except in hidden folders, where an agent unpacks its own skills."""
    paths = [top]
    for folder, inside, names in os.walk(top):
        inside[:] = sorted(name for name in inside if not name.startswith(".") and name != "node_modules")
        paths += (os.path.join(folder, name) for name in sorted(names))
        if len(paths) > _MOST_FILES:
            break
    return filter(os.path.isfile, paths)
