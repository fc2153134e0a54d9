"""The events that record a task's workers and folders. None of them changes its state."""

from msgspec.structs import replace

from agyd.board.model.events.base import Event, give_up_remote_author
from agyd.board.model.states import Working
from agyd.board.model.task import Role, Task, WorkerRef
from agyd.protocol.spending import NOTHING, Spend

_MOST_REMARKS = 3


class WorkerAssigned(Event, frozen=True):
    """The task is to have this worker. It is stored before the launch, so that no worker exists that no task knows."""

    role: Role
    worker: WorkerRef

    def effect(self, task: Task, now: float) -> Task:
        workers = replace(task.workers, launches=task.workers.launches + 1, **{self.role: self.worker})
        return replace(task, workers=workers)


class WorkerSeen(Event, frozen=True):
    """More is known of the task's worker: the id and name that it got, or what its host says of it."""

    role: Role
    worker: WorkerRef

    def effect(self, task: Task, now: float) -> Task:
        return replace(task, workers=replace(task.workers, **{self.role: self.worker}))


class WorkerReleased(Event, frozen=True):
    """The task no longer has that worker. One on this machine has been stopped, and had spent this much."""

    role: Role
    spent: Spend = NOTHING

    def effect(self, task: Task, now: float) -> Task:
        if (worker := task.workers.in_role(self.role)) and worker.is_remote:
            return give_up_remote_author(task)
        workers = replace(task.workers, past=task.workers.past + self.spent, **{self.role: None})
        return replace(task, workers=workers)


class ConversationLost(Event, frozen=True):
    """The author's old conversation cannot be taken up, so its next worker begins a new one."""

    def effect(self, task: Task, now: float) -> Task:
        return replace(task, briefing=replace(task.briefing, resumes=False))


class FolderPrepared(Event, frozen=True):
    """The task's folder is ready for its author. Merging in what had landed left conflicts in these paths."""

    path: str
    conflicts: list[str] = []

    def effect(self, task: Task, now: float) -> Task:
        briefing = replace(task.briefing, conflicts=sorted({*task.briefing.conflicts, *self.conflicts}))
        was_paused = not isinstance(task.state, Working)  # It may now wait for work that the folder lacks.
        return replace(task, briefing=briefing, folder=replace(task.folder, path=self.path, needs_merge=was_paused))


class WorkFetched(Event, frozen=True):
    """This machine has all the work of the task's author on another host, up to this commit."""

    commit: str

    def effect(self, task: Task, now: float) -> Task:
        author = task.workers.author and replace(task.workers.author, last_fetched_commit=self.commit)
        folder = replace(task.folder, has_unfetched_work=False)
        return replace(task, workers=replace(task.workers, author=author), folder=folder)


class RemoteWorkspaceClosed(Event, frozen=True):
    """An earlier author on another host has been stopped. `kept` says what its host could not remove."""

    key: str
    kept: str = ""

    def effect(self, task: Task, now: float) -> Task:
        still_open = [each for each in task.cleanup.workspaces_to_close if each.key != self.key]
        kept = [*task.cleanup.kept_elsewhere, self.kept] if self.kept else task.cleanup.kept_elsewhere
        cleanup = replace(task.cleanup, workspaces_to_close=still_open, kept_elsewhere=kept[-_MOST_REMARKS:])
        return replace(task, cleanup=cleanup)


class CleanedUp(Event, frozen=True):
    """The task's workers are gone, and so is its folder unless there is a reason to keep it."""

    why_kept: str = ""

    def effect(self, task: Task, now: float) -> Task:
        folder = task.folder if self.why_kept else replace(task.folder, path=None)
        return replace(task, folder=folder, cleanup=replace(task.cleanup, needs_removal=False, why_kept=self.why_kept))
