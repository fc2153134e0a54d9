"""This module fills a private home, and removes homes and caches that are no longer needed.

A confined process can leave links in its home that lead anywhere. The daemon is not confined, so it follows none.
"""

import contextlib
import os
import re
import secrets
import shutil
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from agyd.core.paths import Paths, private_folder
from agyd.core.sandbox import gitconfig, toolchains
from agyd.core.sandbox.policy import AgentAccess, is_within
from agyd.core.sandbox.variables import SAVED_PATH
from agyd.protocol.confinement import Confinement

_CACHES = (".cache", ".npm", ".cargo", ".m2", ".gradle", ".yarn")  # These lead to the project's shared caches.
_PROFILE = f'# A login shell has just reset PATH.\nexport PATH="${{{SAVED_PATH}:-$PATH}}"\n'
_NPM_LOGIN = re.compile(rb"^.*(_auth|_password|cache\s*=|prefix\s*=|//[^/\n]*:[^/\n]*@).*$", re.MULTILINE)
_LEAVING = ".leaving-"

_lock = threading.Lock()


def fill(confinement: Confinement, env: Mapping[str, str], links: Mapping[str, str]) -> None:
    """Make the private folders, and put back whatever the home lacks. What the process has made there is kept."""
    with _lock:
        _make_folders(confinement)
        home, caches = confinement.home, confinement.caches
        for name in _CACHES:
            _make_folder(caches, name)
            _link(home, name, f"{caches}/{name}")
        _make_folder(home, ".run")
        allowed = [*confinement.allowed.read, *confinement.allowed.write, *confinement.allowed.sockets]
        for name, target in {**links, **names_in_home(confinement, allowed)}.items():
            _link(caches if name.partition("/")[0] in _CACHES else home, name, target)
        if not is_filled(confinement):
            _create(home, ".gitconfig", gitconfig.copy(confinement, env))
        for name, copy in toolchains.copies(confinement, env).items():
            with contextlib.suppress(OSError):
                _create(home, name, copy)
        _create(home, ".profile", _PROFILE.encode())
        with contextlib.suppress(OSError):
            _create(home, ".npmrc", _NPM_LOGIN.sub(b"", Path(confinement.user_home, ".npmrc").read_bytes()))


def is_filled(confinement: Confinement) -> bool:
    """Return whether the private home exists, and still has its git settings."""
    return os.path.lexists(f"{confinement.home}/.gitconfig")


def add_agents_files(agent: AgentAccess, confinement: Confinement) -> None:
    """Add what an agent needs. Its copies are made afresh, so that each start has the user's present settings."""
    for folder in (*agent.write, *agent.made):
        os.makedirs(folder, 0o700, exist_ok=True)
    for name, target in agent.links.items():
        _link(confinement.home, name, target)
    for name, source in agent.copies.items():
        if os.path.isdir(source):
            _link(confinement.agent_folder, name, source)
            continue
        with contextlib.suppress(OSError), _parent(confinement.agent_folder, name) as (parent, last):
            os.unlink(last, dir_fd=parent)
        with contextlib.suppress(OSError):
            _create(confinement.agent_folder, name, Path(source).read_bytes())


def names_in_home(confinement: Confinement, paths: list[str]) -> dict[str, str]:
    """Map those of the paths that are hidden in the user's home to their names there."""
    home = confinement.user_home
    hidden = (path for path in paths if path.startswith(f"{home}/.") and not is_within(confinement.private, path))
    return {os.path.relpath(path, home): path for path in hidden}


def _make_folders(confinement: Confinement) -> None:
    for folder in (confinement.home, confinement.agent_folder, confinement.given, confinement.caches):
        private_folder(Path(folder))
    os.utime(confinement.caches)  # `sweep` goes by this.
    _link(confinement.private, "owner", confinement.owner)
    if confinement.temporary not in confinement.shared_temporary:
        private_folder(Path(confinement.temporary))
        _link(confinement.private, "temporary", confinement.temporary)


@contextlib.contextmanager
def _parent(root: str, name: str) -> Iterator[tuple[int, str]]:
    """Open the folder that is to hold `name`, making it if need be. Raises OSError if a link is in the way."""
    *parts, last = name.split("/")
    with contextlib.ExitStack() as opened:
        folder = os.open(root, os.O_DIRECTORY)
        opened.callback(os.close, folder)
        for part in parts:
            with contextlib.suppress(FileExistsError):
                os.mkdir(part, 0o700, dir_fd=folder)
            folder = os.open(part, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            opened.callback(os.close, folder)
        yield folder, last


def _make_folder(root: str, name: str) -> None:
    with contextlib.suppress(FileExistsError):
        os.mkdir(f"{root}/{name}", 0o700)


def _link(root: str, name: str, target: str) -> None:
    if not os.path.lexists(f"{root}/{name}"):
        with contextlib.suppress(OSError), _parent(root, name) as (folder, last):
            os.symlink(target, last, dir_fd=folder)


def _create(root: str, name: str, content: bytes) -> None:
    with contextlib.suppress(FileExistsError), _parent(root, name) as (folder, last):
        descriptor = os.open(last, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with open(descriptor, "wb") as file:
            file.write(content)


def sweep(paths: Paths, keep_caches_for: float = float("inf")) -> None:
    """Remove each private home whose owner has gone, and each cache that has not been used for so many seconds."""
    with _lock:
        for private in paths.sandboxes.glob("homes/*"):
            if not (private / "owner").exists():
                _set_aside(private)
        for caches in paths.sandboxes.glob("caches/*"):
            if caches.stat().st_mtime < time.time() - keep_caches_for:
                _set_aside(caches)
    _remove_set_aside(paths)


def remove_all(paths: Paths) -> None:
    """Remove every private home and cache. Nothing may be running in them."""
    for folder in (*paths.sandboxes.glob("homes/*"), *paths.sandboxes.glob("caches/*")):
        _set_aside(folder)
    _remove_set_aside(paths)
    shutil.rmtree(paths.sandboxes, ignore_errors=True)


def _remove_set_aside(paths: Paths) -> None:
    for leaving in paths.sandboxes.glob(f"{_LEAVING}*"):
        with contextlib.suppress(OSError):
            _remove((leaving / "temporary").readlink())
        _remove(leaving)


def _set_aside(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rename(folder.parents[1] / f"{_LEAVING}{secrets.token_hex(4)}")


def _remove(folder: Path) -> None:
    """Remove a folder, even one that a tool such as Go has made read-only."""
    for above, names, _ in os.walk(folder):
        for inside in (Path(above, name) for name in names):
            with contextlib.suppress(OSError):
                if not inside.is_symlink():
                    inside.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)
