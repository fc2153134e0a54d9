"""This module is `agyctl uninstall`. It takes back what the record says was added, and says what stays."""

import contextlib
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from agyctl.client import Client
from agyctl.daemon import is_running
from agyctl.install import record, third_party_files
from agyctl.install.installer import parts, set_aside
from agyctl.install.manager import manager
from agyctl.install.record import Record, digest, why_untouchable
from agyctl.install.report import Line
from agyd import starter
from agyd.agents.agy import plugin
from agyd.bridge.copies import erase_copies
from agyd.bridge.folders import Folders
from agyd.core import sandbox
from agyd.core.paths import Paths, home_of
from agyd.ledger.opening import backups_of
from agyd.protocol.errors import AgydError, Conflict, StorageError
from agyd.system import os_api
from agyd.system.environment import LISTED_NAMES, OWNER_MARKER

_KEEPER = "agyd.workers.keeper"


def uninstall(env: Mapping[str, str], *, delete_ledger: bool = False) -> list[Line]:
    try:
        with record.one_at_a_time(home_of(env)):
            return list(_uninstall(env, Paths.of(env), delete_ledger))
    except OSError as error:
        raise StorageError(f"cannot uninstall: {error}. Correct that, then run `agyctl uninstall` again.") from None


def _uninstall(env: Mapping[str, str], paths: Paths, delete_ledger: bool) -> Iterator[Line]:
    known, workers = record.load(paths), ", ".join(_workers(env, paths, start=delete_ledger))
    if delete_ledger:
        _check_unused(paths, workers)
    # Our files go even if the record of them is lost.
    ours = {str(path): digest(content) for part in parts(env, with_units=True) for path, content in part.files.items()}
    known.files = ours | known.files
    own = plugin.plugin_folder(home_of(env))
    known.folders += {str(folder) for path in ours for folder in Path(path).parents if folder.is_relative_to(own)}
    manages = any(map(Path.exists, manager.files(env))) and not manager.why_unusable(env)
    if manages:
        yield from _tell_manager(manager.disable, env)
    if pid := starter.stop(paths, for_good=True):
        yield Line("done", "daemon", f"stop agyd (pid {pid})")
    yield from _remove_files(known)
    for link in manager.links(env):
        with contextlib.suppress(OSError):  # Where the units could not be removed either, which has been said.
            link.unlink()
    if manages:
        yield from _tell_manager(manager.forget, env)
    yield from _take_back_edits(known)
    if known.edits or known.files:
        record.save(paths, known)
    else:
        record.record_file(paths).unlink(missing_ok=True)
    if delete_ledger and paths.ledger.exists():
        sandbox.remove_all(paths)
        for path in _own_state(paths):
            path.unlink(missing_ok=True)
        shutil.rmtree(paths.hub, ignore_errors=True)  # Its keys, and the mail that it was carrying.
        shutil.rmtree(paths.reviews, ignore_errors=True)
        known.folders += [str(paths.state), str(paths.state / "workers")]
        yield Line("done", "ledger", f"delete {paths.ledger} with its backups, and the log")
    if delete_ledger and erase_copies(agent_peer := Folders.of(env).agent_peer):
        yield Line("done", "copies", f"erase agyd's messages and posts from {agent_peer}")
    for folder in sorted(known.folders, reverse=True):
        with contextlib.suppress(OSError):  # Something else is in it now.
            Path(folder).rmdir()
    yield from _kept(env, paths, workers)


def _workers(env: Mapping[str, str], paths: Paths, *, start: bool) -> list[str]:
    if is_running(paths) or (start and paths.ledger.exists()):
        # A broken daemon must not stop its own removal.
        with contextlib.suppress(AgydError), Client({**env, LISTED_NAMES: "1"}) as agyd:
            return [each.name for each in agyd.list_workers().workers if each.state != "gone" and "@" not in each.name]
    return []


def _check_unused(paths: Paths, workers: str) -> None:
    """Raise if any worker still needs the ledger.

    Keepers outlive the daemon, so a daemon that cannot answer proves nothing.
    """
    if workers:
        raise Conflict(f"the ledger is in use by {workers}. End them with `agyctl stop --all`, or keep the ledger.")
    keepers = [
        str(each.pid)
        for each in os_api.processes()
        if os_api.has_variable(each.pid, OWNER_MARKER, str(paths.state)) and _KEEPER in os_api.arguments(each.pid)
    ]
    if keepers:
        raise Conflict(
            f"workers are still running (pid {', '.join(keepers)}), and the daemon does not list them. "
            "`agyctl doctor` says what ails it; then end them with `agyctl stop --all`, or keep the ledger."
        )


def _own_state(paths: Paths) -> list[Path]:
    """Return agyd's state files by exact name, since a copy that someone has made beside them is not ours."""
    ledger = [Path(f"{paths.ledger}{ending}") for ending in ("-wal", "-shm", "-journal", ".new", "")]
    ledger += backups_of(paths.ledger)
    return [
        *ledger,
        paths.log,
        Path(f"{paths.log}.1"),
        paths.lock,
        paths.state / "start.lock",
        paths.reserve,
        paths.runtime_key,
    ]


def _tell_manager(step: Callable[[Mapping[str, str]], None], env: Mapping[str, str]) -> Iterator[Line]:
    try:
        step(env)
    except AgydError as error:
        yield Line("problem", manager.NAME, str(error), "Run that yourself once it can work.")
    else:
        yield Line("done", manager.NAME, f"{step.__name__} {manager.JOB}")


def _remove_files(known: Record) -> Iterator[Line]:
    present = [path for path in map(Path, known.files) if path.is_file()]
    left = {}
    for path in present:
        if why := why_untouchable(path):
            left[str(path)] = known.files[str(path)]
            yield Line("kept", "file", f"{why}, so it is left alone", f"Remove {path} yourself.")
            continue
        yield from set_aside(path, known)
        path.unlink()
        yield Line("done", "file", f"remove {path}")
    if not present:
        yield Line("ok", "plugin", "not installed")
    known.files = left


def _take_back_edits(known: Record) -> Iterator[Line]:
    for topic, edited in list(known.edits.items()):
        try:
            yield third_party_files.take_back(topic, edited)
        except (AgydError, OSError) as error:
            yield Line("problem", topic, str(error))
        else:
            del known.edits[topic]


def _kept(env: Mapping[str, str], paths: Paths, workers: str) -> Iterator[Line]:
    if workers:
        yield Line("kept", "workers", f"{workers}; running turns go on", "End each with `agyctl stop NAME`.")
    if paths.ledger.exists():
        yield Line("kept", "ledger", str(paths.ledger), "`agyctl uninstall --delete-ledger` deletes it.")
    elif paths.state.exists():
        yield Line("kept", "state", f"what else is in {paths.state}, such as workers' worktrees")
    if paths.config.exists():
        yield Line("kept", "settings", str(paths.config))
    if (folder := plugin.plugin_folder(home_of(env))).exists():
        yield Line("kept", "plugin", f"your own files in {folder}")
