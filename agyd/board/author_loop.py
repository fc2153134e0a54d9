"""Taking a task from its start to the merge queue, and clearing up after it."""

import secrets
import time

import anyio

from agyd.board.context import BoardContext, BoardFault
from agyd.board.model import launch_requests, prompts, replies
from agyd.board.model.blame import blame_for, failure_of
from agyd.board.model.events import authoring, resources, scheduling, steering
from agyd.board.model.events.base import Event
from agyd.board.model.states import Collecting, Preparing, Prompting, Reviewing, Working, Writing
from agyd.board.model.task import Task, WorkerRef
from agyd.board.review import Review
from agyd.board.turn_follower import TurnFollower
from agyd.board.workspace.folder import TaskFolder
from agyd.board.workspace.interface import HostVanished, Prepared, Workspace
from agyd.board.workspace.local import LocalWorkspace
from agyd.board.workspace.remote import RemoteWorkspace
from agyd.core.threads import in_thread
from agyd.git.runner import GitError
from agyd.protocol.errors import AgydError, BadInput, Conflict, StorageError
from agyd.protocol.sites import FolderOptions, Preparation, WorkerStatus
from agyd.protocol.workers import Turn
from agyd.text import clip, listed, one_line

_NO_WORKER = WorkerRef(0, "")
_PATIENCE_AFTER_STOP = 10  # Seconds.
_REPORT_BYTES = 4000


class AuthorLoop:
    """The jobs that the runner does for one task. `work` is the main one, and `scheduling.job_for` chooses among them.

    Every step starts from what the store says and ends by applying an event, so any of them can follow a crash.
    """

    def __init__(self, context: BoardContext, id: str) -> None:
        self._context = context
        self._store = context.store
        self._id = id
        log = context.path("logs", f"{id}-set-up.log")
        self._folder = TaskFolder(context.repository, context.task_worktree(id), context.commands, log)

    @property
    def _task(self) -> Task:
        return self._store.tasks[self._id]

    @property
    def _workspace(self) -> Workspace:
        """The workspace of the task's present author."""
        context, author = self._context, self._task.workers.author or _NO_WORKER
        if author.is_remote:
            return RemoteWorkspace(context, self._id, self._folder, author)
        return LocalWorkspace(self._folder, context.pool, author, context.caller)

    async def work(self) -> None:
        """Take the task through its steps for as long as it is working."""
        try:
            while isinstance(state := self._task.state, Working):
                match state.step:
                    case Preparing():
                        await self._prepare_prompt()
                    case Prompting(key, text):
                        self._store.offer(self._id, authoring.TurnStarted(await self._workspace.prompt(key, text)))
                    case Writing(turn):
                        await self._follow_author(turn)
                    case Collecting():
                        work = await self._workspace.collect() or self._store.row.tip
                        self._store.offer(self._id, authoring.Collected(work))
                    case Reviewing() as step:
                        await Review(self._context, self._id).advance(step)
        except HostVanished:
            self._store.apply(self._id, scheduling.HostLost())

    async def _prepare_prompt(self) -> None:
        if not self._context.budgets.enforce(self._id):
            return
        options = launch_requests.folder_options(self._store.plan, is_confined=self._store.row.allowed is not None)
        try:
            prepared = await self._prepare(options)
        except BoardFault:
            if not self._task.briefing.resumes:
                raise
            self._store.apply(self._id, resources.ConversationLost())  # That may be the fault, so try without it.
            return
        self._store.apply(self._id, resources.FolderPrepared(prepared.path, prepared.conflicts))
        author = prepared.status.worker
        if author.state == "gone":  # Someone has stopped it, so the next round launches another.
            await self._context.release_worker(self._id, "author")
            return
        self._context.check_counted(self._id, author)
        if not self._context.budgets.enforce(self._id):  # A set-up can take long.
            return
        dependencies = [self._store.tasks[id] for id in self._task.spec.after]
        others = (task for task in self._store.tasks.active() if task.id != self._id)
        beside = [task for task in others if isinstance(task.state, Working) or task.is_in_queue]
        text = prompts.for_author(self._task, dependencies, beside, author.conversation_id)
        if deadline := self._store.row.deadline:
            text = prompts.joined(text, deadline.for_prompt(time.time()))
        self._store.offer(self._id, authoring.Prompted(secrets.token_hex(16), text))

    async def _prepare(self, options: FolderOptions) -> Prepared:
        """Make the task's workspace ready, with an author that was launched as the plan now asks."""
        store = self._store
        launch = launch_requests.for_author(store.row.name, store.plan, self._task)
        await self._context.ensure_worker(self._id, "author", launch, self._task.folder.host)
        task = self._task
        preparation = Preparation(
            store.row.tip,
            launch,
            options,
            may_hold_work=task.folder.path is not None,
            needs_merge=task.folder.needs_merge,
            has_begun=task.attempts.made > 0,
        )
        try:
            prepared = await self._workspace.prepare(preparation)
        except (BadInput, Conflict) as error:
            raise BoardFault(f"{self._id} cannot be started: {error}") from None
        except GitError as error:
            if preparation.may_hold_work:  # Its author may be the cause, so it is this task's trouble alone.
                raise
            raise BoardFault(f"git could not make a worktree for {self._id}: {one_line(str(error), 500)}") from None
        store.apply(self._id, resources.WorkerSeen("author", prepared.worker))
        return prepared

    async def _follow_author(self, turn_id: int) -> None:
        follower = TurnFollower(self._context, self._id, "author")
        if (status := await follower.wait(self._workspace.watch, turn_id)) is None:
            return
        self._note_denied_edits(status)
        if question := one_line(status.worker.question, 1000):
            self._store.offer(self._id, authoring.Asked(question, status.worker.conversation_id))
            return
        ending = replies.ending_of(status.outcome.reply if status.outcome else "")
        if not (status.outcome and status.outcome.ok and ending.status == "done"):
            await self._workspace.collect()  # The task may park, or lose its author, with this work in it.
        if (turn := await follower.outcome_that_counts(status)) is None:
            return
        self._store.offer(self._id, self._event_for(turn, ending))
        self._context.check_counted(self._id, status.worker)

    def _note_denied_edits(self, status: WorkerStatus) -> None:
        if status.outcome and status.outcome.denied_edits:
            self._store.offer(self._id, authoring.EditsDenied(status.outcome.denied_edits))

    def _event_for(self, turn: Turn, ending: replies.Ending) -> Event:
        """Return what the end of the author's turn means for the task. Only one that says `done` goes on to land."""
        if blame_for(turn) == "author":
            return authoring.TurnFailed(failure_of(turn), self._store.plan.options.attempts)
        report = clip(ending.report, _REPORT_BYTES)
        if ending.status is None:
            return authoring.StatusMissing(report, turn.conversation_id)
        if ending.status == "partial" and self._store.row.is_wrapping_up:
            return authoring.WrappedUp(report, turn.conversation_id)
        if ending.status != "done":
            return authoring.LeftUnfinished(ending.status, report, turn.conversation_id)
        return authoring.TurnSucceeded(report, turn.conversation_id, turn.agent)

    async def tell_to_wrap_up(self) -> None:
        """Tell the task's author that the deadline is near, if it is in a turn."""
        await self._store.until(lambda: not isinstance(self._task.step, Prompting))
        if isinstance(step := self._task.step, Writing) and (deadline := self._store.row.deadline) and deadline.is_near:
            await self._workspace.tell(step.turn, deadline.to_wrap_up(time.time()))

    async def warm_up(self) -> None:
        """Start the task's agent ahead of time. Its folder is made again in the same place when the task starts."""
        await self._prepare(FolderOptions())
        self._store.offer(self._id, scheduling.WarmUpEnded())

    async def interrupt(self) -> None:
        """End the turns of the task's workers, and bring its work to this machine."""
        step, reviewer = self._task.step, self._task.workers.reviewer
        turn = step.turn if isinstance(step, Writing | Reviewing) else None
        if reviewer:
            await self._context.pool.interrupt(reviewer)
        try:
            status = await self._workspace.interrupt(turn if isinstance(step, Writing) else None)
        except (HostVanished, AgydError, GitError) as error:
            author = self._task.workers.author
            if isinstance(error, StorageError) or not (author and author.is_remote):
                raise
            self._store.apply(self._id, scheduling.HostLost())  # Closing its workspace will say what is left there.
            return
        self._note_denied_edits(status)
        if isinstance(step, Reviewing):
            status = self._context.pool.status(reviewer or _NO_WORKER, turn)
        if not self._task.attempts.made:  # It was only warmed up, and the next run's environment should reach it.
            await self._context.release_worker(self._id, "author")
        has_own_outcome = status.outcome is not None and blame_for(status.outcome) != "person"
        self._store.apply(self._id, scheduling.Interrupted(was_cut_short=turn is not None and not has_own_outcome))

    async def await_answer(self) -> None:
        """Wait for the author's question to be answered by `agyctl send`, which does not go through the board."""
        store, budgets, author = self._store, self._context.budgets, self._task.workers.author or _NO_WORKER
        await self._context.pool.end_commands(author)
        await self._folder.make_safe_to_visit()
        seen = ""
        while self._task.cause == "question" and not self._task.cleanup.needs_interrupt:
            status = await self._workspace.watch(None, seen)
            seen = status.stamp
            if self._task.cause != "question":
                return
            if status.worker.state == "gone":
                store.apply(self._id, steering.QuestionLapsed())
            elif not status.worker.question:
                answer = clip(self._context.pool.latest_answer(author), _REPORT_BYTES)
                with store.transaction():
                    store.apply(self._id, steering.AnsweredDirectly(status.worker.turn, answer))
                    store.put_row(store.row.reopened(time.time()))
            elif status.is_busy and (budgets.is_task_over(self._task) or budgets.is_board_over()):
                store.apply(self._id, steering.OverBudgetWhileAsking())

    async def clean_up(self) -> None:
        """Stop a finished task's workers, and remove its folders unless that would lose work."""
        await self._context.release_worker(self._id, "author")
        await self._context.release_worker(self._id, "reviewer")
        task, copy = self._task, self._context.review_copy(self._id)
        try:
            if copy.exists():
                await in_thread(copy.remove)
            if task.folder.path is None:
                await self._folder.discard()
            landed = task.work if task.is_on_branch else None
            why_kept = await self._close_folder(landed, task.folder.byproducts)
        except (GitError, OSError) as error:
            why_kept = _unreadable(error)
        self._store.apply(self._id, resources.CleanedUp(why_kept))

    async def _close_folder(self, landed: str | None, byproducts: list[str]) -> str:
        """Remove the task's folder, or say why it is kept. A stop waits for this, so a hung git is then given up."""
        why_kept = "the board was stopped before git could tell what is in it"

        async def give_up_after_a_stop() -> None:
            await self._store.until(lambda: self._store.row.state == "stopped")
            await anyio.sleep(_PATIENCE_AFTER_STOP)
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(give_up_after_a_stop)
            try:
                unlanded = await self._folder.close(landed, self._store.row.tip, byproducts)
                why_kept = f"it contains what has not landed: {listed(unlanded, 3)}" if unlanded else ""
            except (GitError, OSError) as error:
                why_kept = _unreadable(error)
            group.cancel_scope.cancel()
        return why_kept


def _unreadable(error: Exception) -> str:
    return f"git cannot tell what is in it ({one_line(str(error))})"
