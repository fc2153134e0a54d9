"""Running git: `Git` in the user's repository, and `WorkerGit` in a folder that a worker can write.

Every call blocks. It ends at its deadline, or once it is slow and the task that waits for its thread is cancelled.
"""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Self

import anyio
import anyio.from_thread

from agyd.core import sandbox
from agyd.core.sandbox import Wrapped
from agyd.protocol.confinement import Confinement
from agyd.protocol.errors import BadUsage, Conflict
from agyd.system import os_api, programs
from agyd.system.environment import without_redirection
from agyd.text import one_line

OLDEST_GIT = (2, 34)
PATIENCE = 600  # Seconds for one command that may read or write a whole checkout.
ANONYMOUS = ("user.name=agyd", "user.email=agyd@localhost")
_KEPT_OF_ERRORS = 8000  # Bytes.


class GitError(Exception):
    """git gave no answer that can be relied on."""

    def as_conflict(self) -> Conflict:
        """Return the error in a form that can be sent to a client."""
        return Conflict(f"git failed: {one_line(str(self), 500)}")


class GitRefused(GitError):
    """git ran, and exited with a failure. To some questions that is how it says no."""


@dataclass(frozen=True)
class Git:
    """Runs git in a repository whose settings are the user's own. A failure raises `GitError`."""

    folder: str
    env: Mapping[str, str]
    options: tuple[str, ...] = ()
    umask: int = -1
    timeout: float = PATIENCE
    index: Path | None = None  # To use in place of the checkout's own.
    fatal_warning: str = ""  # Words that make a command a failure, although git goes on after them.

    def at(self, folder: str | Path) -> Self:
        """Return the same git, run in another checkout."""
        return replace(self, folder=str(folder))

    def inside(self, git_dir: Path) -> Self:
        """Return the same git for the history in `git_dir`, which may be bare or have lost its checkout."""
        return replace(self, folder=str(git_dir), options=(*self.options, "--git-dir=.", "--work-tree=."))

    def configured(self, *settings: str) -> Self:
        """Return the same git with these `NAME=VALUE` settings."""
        return replace(self, options=(*self.options, *(word for each in settings for word in ("-c", each))))

    def __call__(self, *arguments: str, input: str = "") -> str:
        """Return what git prints, as text that can be shown and stored."""
        return self.read(*arguments, input=input).decode(errors="backslashreplace").removesuffix("\n")

    def read(self, *arguments: str, input: str = "") -> bytes:
        with os_api.memory_file() as output:
            self._run(output, arguments, input)
            output.seek(0)
            return output.buffer.read()

    def fields(self, command: str, *arguments: str) -> list[str]:
        """Return what a command lists with `-z`. Paths are exact, so pass them through `readable` to show them."""
        return os.fsdecode(self.read(command, "-z", *arguments)).split("\0")[:-1]

    @contextlib.contextmanager
    def stream(self, *arguments: str, input: str = "") -> Iterator[IO[bytes]]:
        """Yield what git prints as a file on disk, so that output of any size takes no memory."""
        with tempfile.TemporaryFile() as output:
            self._run(output, arguments, input)
            output.seek(0)
            yield output

    def maybe(self, *arguments: str) -> str | None:
        """Return None in place of any failure."""
        try:
            return self(*arguments)
        except GitError:
            return None

    def commit(self, name: str) -> str | None:
        """Return the commit that a name stands for, if there is one."""
        return self.maybe("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def commits(self, tips: Iterable[str], without: Iterable[str], *options: str) -> list[str]:
        """List the commits that lead up to any of `tips` and to none of `without`."""
        lines = [*tips, *(f"^{each}" for each in without)]
        return self("rev-list", *options, "--stdin", "--", input="".join(f"{line}\n" for line in lines)).split()

    def contains(self, commit: str, within: str) -> bool:
        """Return whether `commit` is in the history of `within`. One that git has collected as garbage is not."""
        if commit == within:
            return True
        try:
            self("merge-base", "--is-ancestor", commit, within)
        except GitRefused:
            return False
        return True

    def submodules(self) -> dict[str, str]:
        """Map the path of each submodule in the index to its commit."""
        entries = (entry.partition("\t") for entry in self.fields("ls-files", "--stage") if entry.startswith("160000 "))
        return {path: facts.split()[1] for facts, _, path in entries}

    def _launch(self) -> Wrapped:
        """Return the words and the environment with which git is started."""
        return Wrapped(["git"], without_redirection(self.env))

    def _run(self, output: IO[Any], arguments: tuple[str, ...], input: str) -> None:
        launch = self._launch()
        argv = [*launch.argv, "--no-optional-locks", *self.options, *arguments]
        env = launch.env | ({"GIT_INDEX_FILE": str(self.index)} if self.index else {})
        with os_api.memory_file() as errors:
            # A kill from outside, as when memory runs short, is neither git's "no" nor a fault in the repository.
            for _ in range(2):
                output.truncate(0)
                code, cause = programs.run_into(
                    output, errors, argv, env, self.timeout, self.folder, self.umask, os.fsencode(input), _heed_cancel
                )
                if code >= 0:
                    break
            said = programs.written(errors, _KEPT_OF_ERRORS).strip()
        if cause or code < 0:
            raise GitError(f"git {arguments[0]}: {cause or f'ended by signal {-code}'}")
        if code:
            raise GitRefused(said or f"git exited with status {code}")
        if self.fatal_warning and self.fatal_warning in said:
            raise GitError(said)


@dataclass(frozen=True)
class WorkerGit(Git):
    """Runs git in a worker's or a gate's folder, where git's settings, hooks and filters may be a worker's doing.

    This is the only way in which the daemon runs git there. No command of it needs to write outside that folder.
    """

    confinement: Confinement | None = None

    def _launch(self) -> Wrapped:
        with self._confining():
            return sandbox.wrap(self.confinement, *super()._launch())

    def upload_pack(self) -> str:
        """Return the shell command that serves a fetch from this folder."""
        with self._confining():
            return sandbox.wrap_for_shell(self.confinement, ["git", "upload-pack"], without_redirection(self.env))

    @contextlib.contextmanager
    def _confining(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise GitError(f"git cannot be confined to {self.folder}: {error}") from None


def _heed_cancel() -> None:
    with contextlib.suppress(anyio.NoEventLoopError):  # No task waits for this thread.
        anyio.from_thread.check_cancelled()


def require_recent_git(env: Mapping[str, str]) -> None:
    """Raise `BadUsage` unless the git on this PATH is new enough to make and merge clones."""
    needed = f"this needs git {OLDEST_GIT[0]}.{OLDEST_GIT[1]} or later"
    if not shutil.which("git", path=env.get("PATH")):
        raise BadUsage(f"{needed}, and your PATH has none. Install it, or put it on your PATH.")
    try:
        said = Git("/", env)("version")
    except GitError as error:
        raise error.as_conflict() from None
    if tuple(map(int, re.findall(r"\d+", said)[:2])) < OLDEST_GIT:
        raise BadUsage(f"{needed}, and your PATH has {said}. Upgrade it.")


def readable(path: str) -> str:
    """Spell out the bytes of a path that are not UTF-8."""
    return os.fsencode(path).decode(errors="backslashreplace")


def root_of(folder: str) -> str | None:
    """Return the top of the checkout that `folder` is in, without running git."""
    return next((str(each) for each in (Path(folder), *Path(folder).parents) if os.path.exists(each / ".git")), None)
