"""Reading the files that a commit changes, whatever their size.

They are read from a fresh clone of the commit wherever that is the same, so an ordinary change runs no git at all.
"""

import contextlib
import functools
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import IO

from agyd.git import index
from agyd.git.index import Difference
from agyd.git.repository import Repository
from agyd.git.runner import GitRefused, readable

_LFS_POINTER = b"version https://git-lfs"
_SMALL = 1 << 20  # Bytes.


class ChangedFiles:
    """The files in which a commit differs from its base. Every method blocks, and may raise `GitError`."""

    def __init__(self, repository: Repository, base: str, commit: str, clone: Path) -> None:
        """`clone` has `commit` checked out, and nothing has run there."""
        self._repository = repository
        self._base = base
        self._clone = clone
        self.differences = repository.differences(base, commit)
        self.written = [each for each in self.differences if each.new.is_file]
        self._deleted = {each.old.blob for each in self.differences if not each.new.exists}

    @property
    def readable_paths(self) -> list[str]:
        return [readable(each.path) for each in self.differences]

    def is_moved(self, file: Difference) -> bool:
        """Return whether the commit deletes a file with this very content."""
        return file.new.blob in self._deleted

    @contextlib.contextmanager
    def open_new(self, file: Difference) -> Iterator[IO[bytes]]:
        """Open what a push of the commit would send. For Git LFS that is the file, and for git-crypt its cipher."""
        on_disk = self._clone / file.path
        if not index.is_on_disk(on_disk, file.new):
            with self._repository.git().stream("cat-file", "blob", file.new.blob) as blob:
                if blob.read(len(_LFS_POINTER)) != _LFS_POINTER or not on_disk.is_file():
                    blob.seek(0)
                    yield blob
                    return
        with on_disk.open("rb") as content:
            yield content

    def texts(self, file: Difference) -> tuple[str, str]:
        """Return the start of a file's old text and of its new one."""
        old = b""
        if file.old.is_file:
            with self._repository.git().stream("cat-file", "blob", file.old.blob) as blob:
                old = blob.read(_SMALL)
        with self.open_new(file) as content:
            new = content.read(_SMALL)
        return old.replace(b"\0", b"").decode(errors="ignore"), new.replace(b"\0", b"").decode(errors="ignore")

    def size(self, file: Difference) -> int:
        """Return about how many bytes the new file adds to the history. Git LFS adds only a pointer."""
        with contextlib.suppress(OSError):
            if (size := (self._clone / file.path).lstat().st_size) < _SMALL:
                return size
        return int(self._repository.git()("cat-file", "-s", file.new.blob))

    @functools.cached_property
    def paths_in_base(self) -> list[str]:
        return self._repository.git().fields("ls-tree", "-r", "--name-only", self._base)

    def largest_in_base(self, suffix: str) -> int:
        """Return the size of the base's largest file whose name ends so."""
        entries = (each.partition("\t") for each in self._repository.git().fields("ls-tree", "-r", "-l", self._base))
        sizes = (facts.split()[3] for facts, _, path in entries if path.endswith(suffix))
        return max((int(size) for size in sizes if size.isdigit()), default=0)

    def found_in_base(self, words: Collection[str]) -> set[str]:
        """Return those of the words that some file of the base has. They are given to git unseen, on its input."""
        if not words:
            return set()
        search = ("grep", "--no-color", "--no-line-number", "--no-column", "-ahoF", "-f", "-", self._base, "--")
        try:
            return set(self._repository.git()(*search, input="".join(f"{word}\n" for word in words)).splitlines())
        except GitRefused:
            return set()
