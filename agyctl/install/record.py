"""This module records what was installed, so that exactly that can be taken back."""

import contextlib
import fcntl
import hashlib
import itertools
import os
import stat
from collections.abc import Iterator
from pathlib import Path

import msgspec

from agyd.core.paths import Paths
from agyd.protocol.errors import BadInput
from agyd.system.files import write_atomically


class Edited(msgspec.Struct):
    path: str
    backup: str | None  # None if there was no file.
    added: list[str]


class Record(msgspec.Struct):
    files: dict[str, str] = {}  # Our own, each with the digest of what was written.
    folders: list[str] = []  # Those that did not exist before.
    edits: dict[str, Edited] = {}  # To other people's files, by topic.


def record_file(paths: Paths) -> Path:
    return paths.state / "installed.json"


def load(paths: Paths) -> Record:
    try:
        return msgspec.json.decode(content_of(record_file(paths)) or b"{}", type=Record)
    except ValueError as error:
        raise BadInput(f"{record_file(paths)} is damaged: {error}. Remove it, then run `agyctl install`.") from None


def save(paths: Paths, record: Record) -> None:
    write_atomically(record_file(paths), msgspec.json.encode(record))


def content_of(path: Path) -> bytes | None:
    if path.exists() and not path.is_file():
        raise BadInput(f"{path} is not a regular file, so nothing was changed. Move it away.")
    with contextlib.suppress(FileNotFoundError):
        return path.read_bytes()
    return None


def why_untouchable(path: Path) -> str:
    """Return why agyd may not write, replace or remove the file, or "". A link means that something else manages it."""
    if path.is_symlink():
        return f"{path} is a link"
    folder = next(parent for parent in path.parents if os.path.lexists(parent))
    if not folder.is_dir():
        return f"{folder} is not a folder"
    for each in filter(Path.exists, (path, folder)):
        if not (os.access(each, os.R_OK | os.W_OK) and each.stat().st_mode & stat.S_IWUSR):
            return f"{each} is read-only"
    return ""


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def backup_name(path: Path) -> Path:
    """Return a name for the file's backup that is not yet taken."""
    names = itertools.chain([f"{path}.bak"], (f"{path}.{number}.bak" for number in itertools.count(2)))
    return Path(next(name for name in names if not os.path.lexists(name)))


@contextlib.contextmanager
def one_at_a_time(home: Path) -> Iterator[None]:
    """Keep other installs out by locking the home folder itself, since a lock file would be a write."""
    folder = os.open(home, os.O_DIRECTORY)
    try:
        with contextlib.suppress(OSError):  # NFS locks only what is open for writing.
            fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)
