"""Reading the files that a commit changes, in the same memory whatever their size.

One run of git lists them, counts their lines and gives the patch. Their new text is read from a fresh clone of the
commit wherever that is the same.
"""

import contextlib
import functools
import io
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from agyd.git import index
from agyd.git.index import Difference
from agyd.git.repository import Repository
from agyd.git.runner import GitRefused, readable

_LFS_POINTER = b"version https://git-lfs"
_SMALL = 1 << 20  # Bytes.
_LONGEST_LINE = 1 << 16
_LARGEST_TEXTS = 2 << 20  # Of one file, old and new together.


class Texts(NamedTuple):
    """A file's text before and after a commit."""

    old: str
    new: str


class ChangedFiles:
    """The files in which a commit differs from its base. Every method blocks, and may raise `GitError`."""

    def __init__(self, repository: Repository, base: str, commit: str, clone: Path) -> None:
        """`clone` has `commit` checked out, and nothing has run there."""
        self._repository = repository
        self._base = base
        self._commit = commit
        self._clone = clone
        self.differences: list[Difference] = []
        self.lines_added = self.lines_removed = 0
        self._patch: bytes | None = b""  # None if it is too large to keep.
        if commit != base:
            self._compare()
        self.written = [each for each in self.differences if each.new.is_file]
        self._deleted = {each.old.blob for each in self.differences if not each.new.exists}

    def _compare(self) -> None:
        git, formats = self._repository.git().configured("core.bigFileThreshold=16m"), ("--numstat", "--patch", "-z")
        with git.stream("diff-tree", *index.RAW_LISTING, *formats, self._base, self._commit) as output:
            for field in (fields := _fields_before_patch(output)):
                if field.startswith(":"):
                    self.differences.append(index.difference(field, next(fields)))
                elif not field.startswith("-"):  # A binary file has no lines.
                    added, removed, _ = field.split("\t", 2)
                    self.lines_added += int(added)
                    self.lines_removed += int(removed)
            patch = output.read(_SMALL)
        self._patch = patch if len(patch) < _SMALL else None

    def patch_lines(self) -> Iterator[str]:
        """Yield the lines of the patch without their ends. In a large one, a large file is only named."""
        if self._patch is None:
            return self._repository.patch_lines(self._base, self._commit)
        return (line.removesuffix(b"\n").decode(errors="backslashreplace") for line in io.BytesIO(self._patch))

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

    def texts(self, files: Sequence[Difference]) -> Iterator[Texts | None]:
        """Yield the texts of each file in turn, or None for one that is too large to keep in memory."""
        with self._blobs([entry for file in files for entry in (file.old, file.new) if entry.is_file]) as output:
            for file in files:
                old = _next_blob(output, _LARGEST_TEXTS) if file.old.is_file else b""
                new = _next_blob(output, _LARGEST_TEXTS - len(old or b"")) if file.new.is_file else b""
                if old is None or new is None:
                    yield None
                else:
                    yield Texts(old.decode(errors="replace"), new.decode(errors="replace"))

    def count_in(self, entries: Sequence[index.Entry], count: Callable[[str], int]) -> int:
        """Return the sum of what `count` finds in these old or new files, which it is given a line at a time."""
        total, files = 0, [entry for entry in entries if entry.is_file]
        with self._blobs(files) as output:
            for _ in files:
                left = int(size) + 1 if (size := output.readline().split()[-1]).isdigit() else 0
                while line := output.readline(min(left, _LONGEST_LINE)):
                    total, left = total + count(line.decode(errors="replace")), left - len(line)
        return total

    def _blobs(self, files: Sequence[index.Entry]) -> contextlib.AbstractContextManager[IO[bytes]]:
        names = "".join(f"{each.blob}\n" for each in files)
        return self._repository.git().stream("cat-file", "--batch", input=names) if files else io.BytesIO()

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
            with self._repository.git().stream(*search, input="".join(f"{word}\n" for word in words)) as found:
                return {line.decode(errors="backslashreplace").rstrip("\n") for line in found}
        except GitRefused:
            return set()


def _fields_before_patch(output: IO[bytes]) -> Iterator[str]:
    """Yield the fields that git lists with `-z`, and leave the file at the patch, which follows an empty one."""
    unfinished = b""
    while piece := output.read(io.DEFAULT_BUFFER_SIZE):
        listing, is_last, patch = (unfinished + piece).partition(b"\0\0")
        if is_last:
            output.seek(-len(patch), os.SEEK_CUR)
            yield from os.fsdecode(listing).split("\0")
            return
        # The last zero may be the first of the pair, so its field waits for the next piece.
        whole, has_any, _ = listing[:-1].rpartition(b"\0")
        unfinished = listing[len(whole + has_any) :]
        yield from os.fsdecode(whole).split("\0") if has_any else ()


def _next_blob(output: IO[bytes], largest: int) -> bytes | None:
    """Read one blob of what `cat-file --batch` has printed. Return None if it is missing or too large."""
    size = output.readline().split()[-1]
    if not size.isdigit():
        return None
    if int(size) > largest:
        output.seek(int(size) + 1, os.SEEK_CUR)
        return None
    return output.read(int(size) + 1)[:-1]
