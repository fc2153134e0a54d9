"""A task's folder on this machine: making it, setting it up, collecting from it and removing it."""

import contextlib
from collections.abc import Collection
from pathlib import Path

import anyio

from agyd.board import logs
from agyd.board.model.command_failure import CommandFailure
from agyd.core.commands import CommandRunner
from agyd.core.threads import in_thread
from agyd.git.repository import Repository
from agyd.git.runner import GitError
from agyd.git.task_worktree import TaskWorktree
from agyd.plans.model import digest
from agyd.protocol.confinement import Confinement
from agyd.protocol.errors import Conflict
from agyd.protocol.sites import FolderOptions, Preparation
from agyd.system.files import write_atomically

_GRACE_AFTER_STOP = 10  # Seconds.


class TaskFolder:
    """Keeps one task's worktree usable for an author, without ever losing what an author has written there.

    Two small files beside the worktree carry its state through a crash. One holds a hash of the set-up that has passed
    on its present contents. The other is there only while a worktree that was deleted is being made again.
    """

    def __init__(self, repository: Repository, worktree: TaskWorktree, commands: CommandRunner, log: Path) -> None:
        self.path = worktree.path
        self._repository = repository
        self._worktree = worktree
        self._commands = commands
        self._log = log
        self._set_up_stamp = Path(f"{self.path}+set-up")  # No task's id has a `+`.
        self._unfinished_stamp = Path(f"{self.path}+unfinished")

    @property
    def confinement(self) -> Confinement | None:
        return self._repository.confinement_of(self.path)

    @property
    def _is_whole(self) -> bool:
        return self._worktree.exists() and not self._unfinished_stamp.exists()

    async def update(self, preparation: Preparation) -> list[str]:
        """Bring the folder up to date for an author's next turn, and return the paths that conflict.

        Raises `Conflict` if the set-up fails before any author has begun. After that an author's own change may be the
        cause, and the merge queue will say so.
        """
        is_new = not (preparation.may_hold_work and self._is_whole)
        if is_new:
            await self._make(preparation.commit, may_hold_work=preparation.may_hold_work)
        conflicts = await self._merge(preparation.commit) if preparation.needs_merge else []
        failure = await self._set_up(preparation.options)
        if failure and not preparation.has_begun and is_new:  # It gets a second try, as every command does.
            await self._make(preparation.commit, may_hold_work=preparation.may_hold_work)
            failure = await self._set_up(preparation.options)
        if failure and not preparation.has_begun:
            if not preparation.may_hold_work:
                await self.discard()
            advice = "".join(
                f" To allow what it was refused, add `{each.line}`." for each in failure.result.refused[:1]
            )
            raise Conflict(f"{failure.summary}. Its output is in {failure.result.log}.{advice}")
        return conflicts

    async def _make(self, commit: str, *, may_hold_work: bool) -> None:
        """Make the folder afresh, from the work that was last collected or else from `commit`."""
        if may_hold_work:  # Or half a folder would pass for an author's deletions after a crash.
            write_atomically(self._unfinished_stamp, b"")
        self._set_up_stamp.unlink(missing_ok=True)
        await in_thread(self._worktree.start_from, commit)
        self._unfinished_stamp.unlink(missing_ok=True)

    async def _merge(self, commit: str) -> list[str]:
        conflicts = await in_thread(self._worktree.catch_up, commit)
        if conflicts is not None:
            self._set_up_stamp.unlink(missing_ok=True)
        return conflicts or []

    async def _set_up(self, options: FolderOptions) -> CommandFailure | None:
        """Run the set-up, unless this same one has passed here since the folder last took in other work."""
        stamp = digest(options.setup).encode()
        if not options.setup or (self._set_up_stamp.exists() and self._set_up_stamp.read_bytes() == stamp):
            return None
        await in_thread(self._worktree.begin_set_up)
        try:
            result = await self._commands.run(options.setup, self.path, str(self._log), options.command_timeout)
        except anyio.get_cancelled_exc_class():
            # Or what a person edits after a stop would pass for the set-up's doing.
            with anyio.move_on_after(_GRACE_AFTER_STOP, shield=True), contextlib.suppress(GitError):
                await in_thread(self._worktree.end_set_up)
            raise
        await in_thread(self._worktree.end_set_up)
        await in_thread(logs.tidy, self._log)
        if result.failure:
            return CommandFailure("set-up", options.setup, result)
        self._set_up_stamp.write_bytes(stamp)
        return None

    async def collect(self) -> str | None:
        """Commit the folder's files, and return the commit. If the folder is gone, return what was last collected."""
        if not self._is_whole:
            return await in_thread(self._repository.kept, Path(self.path).name)
        await self.make_safe_to_visit()
        return await in_thread(self._worktree.collect)

    async def make_safe_to_visit(self) -> None:
        """See that git runs none of the author's programs for a person whom the report sends here."""
        with contextlib.suppress(GitError):  # Nor could that person's git read its settings.
            await in_thread(self._worktree.make_safe_to_visit)

    async def take_remote_work(self, work: str, sent: str) -> None:
        """Take in the commit `work`, which an author on another host has made out of the commit `sent`."""
        if not self._is_whole:
            await self._make(sent, may_hold_work=True)
        self._set_up_stamp.unlink(missing_ok=True)
        await in_thread(self._worktree.follow, work, sent)

    async def discard(self) -> None:
        """Remove the folder whatever it holds. This is only for one in which no author has worked."""
        await in_thread(self._worktree.remove)
        self._remove_stamps()

    async def close(self, landed: str | None, tip: str, byproducts: Collection[str]) -> list[str]:
        """Remove the folder if all its work is in `landed` or `tip`. Otherwise keep it, and name what would be lost."""
        if not self._is_whole:
            await self.discard()
        unlanded = await in_thread(self._worktree.retire, landed, tip, byproducts)
        if unlanded:
            await self.make_safe_to_visit()
        else:
            self._remove_stamps()
        return unlanded

    def _remove_stamps(self) -> None:
        self._set_up_stamp.unlink(missing_ok=True)
        self._unfinished_stamp.unlink(missing_ok=True)
