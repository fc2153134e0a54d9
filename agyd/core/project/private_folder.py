"""This module writes the files that a copy's environment needs, in a folder inside that copy's `.git`."""

import os
from pathlib import Path

from agyd.protocol.errors import Conflict

NAME = "agyd-environment"


class PrivateFolder:
    """Writes files and links, but never through a link, since a worker can put one here."""

    def __init__(self, copy: Path) -> None:
        git = copy / ".git"
        if git.is_file():  # A linked worktree, as 0.2.0 made them.
            git = (copy / os.fsdecode(git.read_bytes()).removeprefix("gitdir: ").rstrip("\n")).resolve()
        self.path = git / NAME
        self._checked: set[str] = set()  # The folders that have been seen to be no links.

    def write(self, path: Path, content: str, mode: int = 0o600) -> None:
        self.make_room(path)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(os.fsencode(content))

    def link(self, path: Path, target: str | Path) -> None:
        if not path.is_symlink() or path.readlink() != Path(target):
            self.make_room(path)
            path.symlink_to(target)

    def make_room(self, path: Path) -> None:
        """Delete the file if it is there, and make its folder if that is not."""
        if (folder := os.path.dirname(path)) not in self._checked:
            if os.path.realpath(folder) != folder:
                raise Conflict(f"{folder} has been replaced by a link. Remove {self.path}, and it is made again.")
            os.makedirs(folder, exist_ok=True)
            self._checked.add(folder)
        path.unlink(missing_ok=True)
