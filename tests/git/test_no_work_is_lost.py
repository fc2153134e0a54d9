"""Over random tasks, send-backs, conflicts, submodules and kills, no landing undoes or loses anybody's work."""

import itertools
import random

import pytest

from agyd.git.runner import Git
from tests.git.board import Board

SHARED = ["a.txt", "src/b.txt", "data.bin"]
SECRET = "TOKEN=secret"


class Killed(BaseException):
    pass


class Daemon:
    """Runs a step of the board's, and may die before any git command in it. It then runs the step again."""

    def __init__(self, chance, monkeypatch):
        self._chance, self._commands_left = chance, None
        run = Git._run

        def run_or_die(*arguments):
            if self._commands_left is not None:
                self._commands_left -= 1
                if self._commands_left < 0:
                    raise Killed
            return run(*arguments)

        monkeypatch.setattr(Git, "_run", run_or_die)

    def __call__(self, step, *arguments):
        self._commands_left = self._chance.randrange(45) if self._chance.random() < 0.6 else None
        try:
            return step(*arguments)
        except Killed:
            self._commands_left = None
            return step(*arguments)
        finally:
            self._commands_left = None


class Night:
    def __init__(self, project, seed, monkeypatch):
        self.project, self.chance = project, random.Random(seed)
        project.sh("git init -q ~/library; echo 'data.bin binary' > .gitattributes; touch data.bin; git add -A")
        self.versions = project.sh(
            "for n in $(seq 30); do git commit -qm $n --allow-empty; done; git rev-list @", project.home / "library"
        ).split()
        project.sh("git -c protocol.file.allow=always submodule add -q ~/library library; git commit -qm Library")
        self.versions.pop(0)
        self.board, self.daemon = Board(project), Daemon(self.chance, monkeypatch)
        self.numbers = itertools.count()
        self.written = {}  # For each open task, what its author last put at each path. None if it deleted the file.
        self.landings = 0

    def start(self):
        task = f"t{next(self.numbers)}"
        self.daemon(self.board.start, task), self.set_up(task)
        self.written[task] = {}
        self.write(task)

    def set_up(self, task):
        self.daemon(self.board.worktree(task).begin_set_up)
        self.board.write(task, f"echo {SECRET} > local.cfg")
        if self.chance.random() < 0.5:  # Otherwise the daemon died during the command.
            self.daemon(self.board.worktree(task).end_set_up)
        else:
            self.daemon(self.board.worktree(task).collect)

    def write(self, task, paths=None):
        choices = [*SHARED, "library", f"{task}.txt", f"node_modules/{task}"]
        for path in paths or self.chance.sample(choices, 2):
            if path == "library":
                content = self.versions.pop()
                self.board.write(task, f"git -C library checkout -q {content}")
            elif path in SHARED and not paths and self.chance.random() < 0.2:
                content = None
                self.board.write(task, f"rm -f {path}")
            else:
                content = f"{task}-{next(self.numbers)}"
                self.board.write(task, f"mkdir -p $(dirname {path}); echo {content} > {path}")
            self.written[task][path] = content
        if self.chance.random() < 0.4:
            self.board.write(task, "git add -A; git commit -qm Mine --allow-empty")

    def send_back(self, task):
        self.daemon(self.board.catch_up, task)
        self.set_up(task)
        if conflicts := self.board.write(task, "git diff --name-only --diff-filter=U").split():
            if self.chance.random() < 0.5:
                assert self.daemon(self.board.land, task), "an unresolved conflict landed"
            self.write(task, sorted(set(conflicts)))

    def land(self, task):
        parent = self.board.tip
        why_not = self.daemon(self.board.land, task)
        if self.board.tip == parent:
            if why_not[0] != "empty":
                return self.send_back(task)
        else:
            self.landings += 1
            assert set(self.board.changed()) <= set(self.written[task]), "it changed what its author did not"
        self.daemon(self.board.retire, task)
        for path, content in self.written.pop(task).items():
            on_disk = self.board.path(task) / path
            assert self.landed(path) == content or (on_disk.is_file() and on_disk.read_text().strip() == content)
        return None

    def landed(self, path):
        show = "rev-parse" if path == "library" else "show"
        return self.project.sh(f"git {show} board:{path} || true") or None

    def take_the_last_commit_off(self):
        if self.board.tip != self.project.sh("git rev-parse main"):
            self.project.sh("git branch -f board board~")


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(1, 6))])
@pytest.mark.thorough
def test_each_landing_changes_only_what_its_author_did_and_loses_nothing(project, seed, monkeypatch):
    night = Night(project, seed, monkeypatch)
    for _ in range(3):
        night.start()
    while night.written:
        task = night.chance.choice(sorted(night.written))
        night.chance.choices([night.land, night.send_back, night.write], [4, 2, 1])[0](task)
        if night.chance.random() < 0.1:
            night.take_the_last_commit_off()
    assert night.landings and SECRET not in project.sh("git log -p --text board")
