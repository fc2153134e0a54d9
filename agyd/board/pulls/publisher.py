"""Pushing a board's branch, and keeping one pull request up to date with it. Each step is safe to repeat."""

import contextlib
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec.structs import replace

from agyd.board import delivery, reports
from agyd.board.model.board import PullRecord
from agyd.board.model.task import Task
from agyd.board.pulls import description
from agyd.board.pulls.owners import Owners
from agyd.board.runner import Runner
from agyd.core.calls import Call
from agyd.core.threads import in_thread
from agyd.forge import logins
from agyd.forge.connection import connect
from agyd.forge.interface import Forge, Pull
from agyd.git import bases, publishing
from agyd.git.runner import Git, GitError
from agyd.protocol.board import Board
from agyd.protocol.errors import Conflict, ForgeError
from agyd.protocol.pulls import PublishBoard, PullRequest
from agyd.text import listed, one_line, plural

_OUTAGE = re.compile(r"unable to access(?!.*error: 40)|no answer within|ssh: (connect to|Could not resolve) host")


class _Work(NamedTuple):
    """A board as it was when its tip was chosen. More may land during the checks and the push."""

    tip: str
    board: Board
    tasks: Mapping[str, Task]
    taken_off: list[str]
    left_out: list[str]


@contextlib.asynccontextmanager
async def publisher_for(runner: Runner, request: PublishBoard, call: Call) -> AsyncIterator["Publisher"]:
    """Find the board's remote, and sign in to its forge as the caller."""
    caller, row = call.caller, runner.store.row
    git = Git(row.repository, caller.env, umask=caller.umask)
    base = await in_thread(bases.named, git, request.base) if request.base else row.follows
    assert base
    base = await in_thread(publishing.upstream_of, git, base) or base
    remote = base.remote or await in_thread(publishing.usual_remote, git)
    login = await logins.find(await in_thread(publishing.url_of, git, remote), caller.env)
    async with connect(login, caller.env) as forge:
        git = publishing.signed_in(git, login.server, login.token)
        yield Publisher(runner, request, call, forge, login.url, publishing.Remote(git, remote), base.branch)


class Publisher:
    """Publishes one board to one repository of a forge, for one call of `board pr`."""

    def __init__(
        self,
        runner: Runner,
        request: PublishBoard,
        call: Call,
        forge: Forge,
        repository_url: str,
        remote: publishing.Remote,
        base: str,
    ) -> None:
        self.forge = forge
        self._runner = runner
        self._store = runner.store
        self._repository = runner.context.repository
        self._request = request
        self._call = call
        self._url = repository_url
        self._remote = remote
        self._base = base
        self._base_seen = ""  # Its commit, at the last look.
        self._branch = runner.store.row.branch
        self._change: Literal["opened", "updated", "none"] = "none"
        self._work: _Work | None = None  # What this call has last set out to publish.

    @property
    def record(self) -> PullRecord | None:
        """What the ledger knows of the board's pull request in this repository."""
        record = self._store.row.pull
        return record if record and record.repository == self._url else None

    @property
    def has_begun(self) -> bool:
        """Whether this call has its pull request, perhaps from before a restart. It must never open a second."""
        return self.record is not None and self._call.id.hex() in self.record.calls

    async def current(self) -> Pull:
        """Return the board's pull request as it is now."""
        assert self.record
        return await self.forge.pull(self.record.number)

    def reply(self, pull: Pull) -> PullRequest:
        row, record = self._store.row, self.record
        assert record
        warnings = [row.base_problem] if row.base_problem else []
        left_out = self._work.left_out if self._work else self._store.left_out()
        facts = record.commit, self._change, left_out, record.rounds, warnings
        return PullRequest(row.name, pull.number, pull.url, pull.state, *facts)

    async def begin(self) -> Pull:
        """Publish the board's work in the pull request that is open, or in a new one."""
        if self.has_begun:
            return await self.current()
        async with self._runner.publishing:
            with self._explaining_git():
                await self._sync()
                last = await self.current() if self.record else None
                pull = last if last and last.state == "open" else await self.forge.pull_from(self._branch, "open")
                return await (self._update(pull) if pull else self._open(last))

    async def update(self, pull: Pull) -> Pull:
        """Bring an open pull request up to date with the board."""
        async with self._runner.publishing:
            with self._explaining_git():
                return await self._update(pull)

    async def _sync(self) -> None:
        """Have the board take its base, unless that would bring in commits which are not to be published."""
        follows = self._store.row.follows
        head = await in_thread(self._remote.git.commit, follows.ref) if follows and not follows.remote else None
        if not (head and await self._private_commits(head)):
            await delivery.sync(self._runner)
        elif await self._has_branch_been_moved():
            raise Conflict(
                f"{self._branch} has been moved, and the board cannot test it without taking commits of yours that "
                f"{self._remote.name} lacks. Nothing was pushed. Push your own work first, or add --with-my-commits."
            )

    async def _has_branch_been_moved(self) -> bool:
        """Return whether someone has moved the branch since it passed. A board at work may be adding to it itself."""
        passed, is_moving = self._store.row.last_passing_commit, self._runner.is_moving
        if passed is None or (tip := (await in_thread(self._repository.tip)).commit) == passed:
            return False
        return not (is_moving and tip and await in_thread(self._repository.has_work_of, passed, tip))

    async def _open(self, last: Pull | None) -> Pull:
        tip, base = delivery.proven_tip(self._store), await self._base_commit()
        is_in_base = await in_thread(self._repository.contains, tip, base)
        if last and last.state == "merged" and (is_in_base or await self._has_all_the_work(last, tip, base)):
            return await self._remember(last)
        if is_in_base:
            raise Conflict(
                f"{self._remote.name}/{self._base} already has all of {self._branch}, so there is nothing to publish. "
                "See `agyctl board status`."
            )
        work = await self._sound_work()
        await self._push(work.tip)
        report = await self._report(work)
        body = description.within("", report.text())
        pull = await self.forge.open_pull(self._branch, self._base, report.title(), body)
        self._change = "opened"
        return await self._remember(pull, work.tip)

    async def _has_all_the_work(self, merged: Pull, tip: str, base: str) -> bool:
        """Return whether a merged pull request had the tip. Raise `Conflict` if a new one would repeat its commits."""
        contains = self._repository.contains
        if (head := await in_thread(self._remote.fetch, f"refs/pull/{merged.number}/head")) is None:
            return False
        if await in_thread(contains, tip, head):
            return True
        was_rewritten = not await in_thread(contains, head, base)
        if was_rewritten and merged.merge_commit and not await in_thread(contains, merged.merge_commit, tip):
            remedy = self._store.row.base_problem or f"Update {self._base} with `git pull`, and run this again."
            raise Conflict(
                f"#{merged.number} was merged, and the board lacks that, so another would repeat it. {remedy}"
            )
        return False

    async def _update(self, pull: Pull) -> Pull:
        if pull.head != self._store.row.tip:
            await self._take_others_commits(pull)
        is_followed = self._request.follow and self.record and self.record.number == pull.number
        if is_followed and delivery.unsettled_tasks(self._store):  # The following goes on, and pushes when they land.
            return await self._remember(pull)
        if (work := await self._sound_work()).tip != pull.head:
            await self._push(work.tip)
        if (body := description.within(pull.body, (await self._report(work)).text())) != pull.body:
            pull = await self.forge.set_body(pull.number, body)
            self._note_update()
        return await self._remember(pull, work.tip)

    async def _sound_work(self) -> _Work:
        """Return the board's present work, or raise `Conflict` if `board merge` would not take it either."""
        store, tip = self._store, delivery.proven_tip(self._store)
        work = _Work(tip, reports.board(self._runner), dict(store.tasks), store.row.taken_off, store.left_out())
        await delivery.require_sound_work(self._runner, "pushed")
        self._work = work
        return work

    async def _take_others_commits(self, pull: Pull) -> None:
        """Bring in what others have pushed on top of the board's last push, if no file was changed on both sides."""
        record, repository, tip = self.record, self._repository, self._store.row.tip
        if record is None or record.number != pull.number or pull.head == record.commit:
            return
        theirs = await in_thread(self._remote.fetch, f"refs/heads/{self._branch}")

        def move_branch() -> bool:
            if theirs is None or repository.contains(theirs, tip) or not repository.contains(record.commit, theirs):
                return False
            if repository.contains(tip, theirs):
                return repository.move_branch(tip, theirs)
            tree = repository.merge_whole_files(repository.base_of(theirs, tip), tip, theirs)
            message = f"Merge the commits that were pushed to pull request #{pull.number}\n"
            return tree is not None and repository.move_branch(tip, repository.commit(tree, [tip, theirs], message))

        if await in_thread(move_branch) or (await in_thread(repository.tip)).commit != tip:
            await delivery.sync(self._runner)  # It runs the gate on the branch's new tip.

    async def _push(self, tip: str) -> None:
        ref = f"refs/heads/{self._branch}"
        if (theirs := await in_thread(self._remote.fetch, ref)) == tip:
            return
        if own := await self._private_commits(tip, *filter(None, [theirs])):
            subjects = await in_thread(self._remote.git, "log", "--no-walk", "--format=%h %s", *own[:3], "--")
            raise Conflict(
                f"{self._branch} has {plural(len(own), 'commit')} of yours that {self._remote.name} lacks, such as "
                f"{listed(subjects.splitlines())}. Nothing was pushed. "
                "Push your own work first, or add --with-my-commits."
            )
        is_rewritten = theirs is not None and not await in_thread(self._repository.contains, theirs, tip)
        if is_rewritten and not await self._was_merged_at(theirs):
            name, branch = self._remote.name, self._branch
            raise Conflict(
                f"{name}'s {branch} has commits that the board lacks, so nothing was pushed. Take them with "
                f"`git switch {branch} && git pull --no-rebase {name} {branch} && git switch -`, or delete that branch "
                "there, and run this again."
            )
        await in_thread(self._remote.push, tip, ref, replacing=theirs if is_rewritten else None)
        self._note_update()

    async def _was_merged_at(self, commit: str | None) -> bool:
        """Return whether the branch's last pull request was merged at that commit, which the forge then keeps."""
        last = await self.forge.pull_from(self._branch, "closed")
        if last is None or last.state != "merged":
            return False
        # Gitea reports the branch's present commit as the head, even of a merged pull request. This ref stays.
        return await in_thread(self._remote.commit_of, f"refs/pull/{last.number}/head") == commit

    async def _private_commits(self, tip: str, *published: str) -> list[str]:
        """List the commits of `tip` that the board did not make, that were never pushed, and that must not be."""
        base = await self._base_commit()
        if self._request.with_my_commits:
            return []
        made = self._store.passed_commits()
        return [each for each in await in_thread(self._remote.lacks, tip, [base, *published]) if each not in made]

    async def _base_commit(self) -> str:
        """Return where the forge's base is now."""
        if (commit := await in_thread(self._remote.fetch, f"refs/heads/{self._base}")) is None:
            raise Conflict(f"{self._url} has no branch {self._base}. Push it, or name another with --base.")
        self._base_seen = commit
        return commit

    async def _report(self, work: _Work) -> description.Report:
        roots = [str(self._repository.folder), self._repository.top]
        tasks = await self._tasks_in(work.tip, work.tasks)
        tasks |= {id: task for id, task in work.tasks.items() if id in work.taken_off}
        return description.Report(work.board, self._store.plan, tasks, roots, work.taken_off)

    async def _tasks_in(self, tip: str, tasks: Mapping[str, Task]) -> dict[str, Task]:
        """Return the board's tasks, but for those that earlier pull requests have delivered."""
        new = set(await in_thread(self._remote.git.commits, [tip], [self._base_seen or await self._base_commit()]))
        return {id: task for id, task in tasks.items() if not task.commits or new & {*task.commits}}

    async def owners(self, tip: str) -> Owners:
        """Return the means to find who wrote each part of the pull request."""
        with self._explaining_git():
            tasks = await self._tasks_in(tip, self._store.tasks)
        return Owners(self._repository, tasks.values(), self._base_seen, tip)

    async def _remember(self, pull: Pull, commit: str = "") -> Pull:
        record = self.record
        if record is None or record.number != pull.number:
            record = PullRecord(self._url, pull.number, pull.url, commit)
        record = replace(record.with_call(self._call.id.hex()), commit=commit or record.commit)
        if record != self._store.row.pull:
            self._store.put_row(replace(self._store.row, pull=record))
            await self._store.synced()
        return pull

    def _note_update(self) -> None:
        self._change = "updated" if self._change == "none" else self._change

    @contextlib.contextmanager
    def _explaining_git(self) -> Iterator[None]:
        try:
            yield
        except GitError as error:
            said, name = one_line(str(error), 800), self._remote.name
            if _OUTAGE.search(said):
                raise ForgeError(f"git cannot reach {name} ({said}). Try again.", retry_after=0) from None
            raise ForgeError(f"git failed with {name} ({said}). Correct that, and run this again.") from None
