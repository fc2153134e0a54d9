"""The git side of a board, driven by hand in the order in which the daemon drives it."""

from pathlib import Path

from agyd.core.environments import ProcessEnvironment
from agyd.git.checkouts import GateWorktree
from agyd.git.repository import Repository
from agyd.git.task_worktree import TaskWorktree


class Board:
    def __init__(self, project, timeout=60):
        self.project, folder = project, project.home / "board"
        for kind in ("tasks", "gates"):
            (folder / kind).mkdir(parents=True)
        environment = ProcessEnvironment(project.env, 0o022)
        self.repository = Repository(str(project.root), "board", "run", folder, lambda: environment, lambda: timeout)
        self.gate = GateWorktree(self.repository, folder / "gates/0")
        project.sh("git branch board")

    @property
    def tip(self):
        return self.project.sh("git rev-parse board")

    def worktree(self, task):
        return TaskWorktree(self.repository, self.path(task))

    def path(self, task):
        return Path(self.repository.folder, "tasks", task)

    def start(self, task, setup=None):
        self.worktree(task).start_from(self.tip)
        if setup:
            self.set_up(task, setup)

    def set_up(self, task, script):
        self.worktree(task).begin_set_up()
        self.write(task, script)
        self.worktree(task).end_set_up()

    def write(self, task, script):
        return self.project.sh(script, self.path(task), self.repository.barring_pushes().env)

    def catch_up(self, task):
        return self.worktree(task).catch_up(self.tip)

    def land(self, task):
        """Returns why it did not land, or None."""
        parent, work = self.tip, self.worktree(task).collect()
        commit, conflicts = self.gate.build(parent, work, task, task=task)
        if commit is None:
            return ("conflict", conflicts) if conflicts else ("empty", [])
        if obstacle := self.worktree(task).obstacle(parent, commit):
            return obstacle
        self.gate.replace_with(commit)
        if obstacle := self.gate.obstacle(self.repository.differences(parent, commit)):
            return obstacle
        assert self.repository.move_branch(parent, commit)
        return None

    def do(self, task, script):
        self.start(task), self.write(task, script)
        assert self.land(task) is None

    def retire(self, task, byproducts=()):
        return self.worktree(task).retire(self.repository.kept(task), self.tip, byproducts)

    def changed(self):
        """The paths that the last landing changed."""
        return self.project.sh("git diff --name-only --no-renames board~ board").split()

    def file(self, path):
        return self.project.sh(f"git show board:{path}")
