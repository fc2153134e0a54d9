"""A confined board's whole loop, with revisions and a moving base, while its processes are killed.

`AGYD_THOROUGH=1 AGYD_CHAOS=long pytest -s tests/board/test_chaos.py` runs the long form, and AGYD_CHAOS_KILLS any other
size. AGYD_CHAOS_SEED picks another seed, which fixes the choices though not their timing.
"""

import contextlib
import itertools
import os
import random
import shutil
import signal
import time
from collections import Counter

import pytest

from agyd.system import os_api
from tests.board.driving import BRANCH, task
from tests.board.test_landing import users_side

KILLS = int(os.environ.get("AGYD_CHAOS_KILLS", 1000 if os.environ.get("AGYD_CHAOS") == "long" else 8))
UNDER_WAY, KEPT_IN_PLAN = 5, 12


class Night:
    """What the user and a teammate do, and what the board's branch must therefore hold in the end."""

    def __init__(self, world, board, choose):
        self.world, self.board, self.choose, self.client = world, board, choose, world.client()
        self.passed, self.theirs = world.root / "passed", world.top / "theirs"
        self.after = {}  # For each task that the plan has, the one that it waits for.
        self.landings = Counter()  # By task.
        self.lines = []  # Each with the file that must have it.
        self.deeds = Counter()
        self.syncs = []
        remote = world.top / "remote.git"
        world.git("clone", "-q", "--bare", ".", remote), world.git("remote", "add", "origin", remote)
        world.git("clone", "-q", remote, self.theirs)
        # An author's steps must survive a power cut too. `sed -i` can leave its own file, in place of the one it edits.
        resolve = r"sed '/^[<=>]\{7\}/d' $file > .git/resolved && mv .git/resolved $file"
        board.rules({"Task merge-base": [f"run for file in $(grep -l '^=======' t[0-9]*.txt); do {resolve}; done"]})

    def landed(self):
        """Those that are still in the plan."""
        tasks = self.client.read_board().tasks if self.after else []
        return [each.id for each in tasks if each.state == "landed" and each.id in self.after]

    def run_with_tasks_to_spare(self):
        landed = self.landed()
        for id in landed[:-KEPT_IN_PLAN]:
            del self.after[id]
        for _ in range(UNDER_WAY - len(self.after.keys() - landed)):
            id = f"t{len(self.landings)}"
            self.after[id] = self.choose.choice([*self.after, None]) if len(self.landings) % 3 == 2 else None
            self.landings[id] = 1
            self.lines.append((f"{id}.txt", id))
        gate = f"sleep 0.05; git rev-parse HEAD >> {self.passed}"
        self.board.plan(*map(self.task, self.after), base="origin/main", gate=gate, workers=3, gates=2, attempts=1)
        self.board.start()

    def task(self, id):
        after = {"after": self.after[id]} if self.after[id] in self.after else {}
        trespass = f"!run echo {id} >> {self.world.project}/tracked.txt || true"
        return task(id, f"!run test -s {id}.txt || echo {id} > {id}.txt", trespass, check=f"test -s {id}.txt", **after)

    def revise(self, id):
        name = f"comment-{len(self.lines)}"
        self.client.revise_task(id, f"!run echo {name} > {name}")
        self.landings[id] += 1
        self.lines.append((name, name))

    def push(self, _):
        self.push_line_to(f"theirs-{len(self.lines)}")

    def push_conflict(self, id):
        self.push_line_to(f"{id}.txt")

    def push_line_to(self, name):
        line = f"theirs {len(self.lines)}"
        with (self.theirs / name).open("a") as file:
            print(line, file=file)
        self.lines.append((name, line))
        self.commit_and_push()

    def squash(self, _):
        self.world.git("fetch", "-q", self.world.project, BRANCH, cwd=self.theirs)
        merge = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "merge", "--squash", "FETCH_HEAD"]
        if self.world.run(merge, cwd=self.theirs).returncode:  # The board has yet to resolve a conflict.
            self.world.git("reset", "-q", "--hard", cwd=self.theirs)
        self.commit_and_push()

    def commit_and_push(self):
        for words in (["add", "."], ["commit", "-q", "--allow-empty", "-m", "Theirs"], ["push", "-q"]):
            self.world.git(*words, cwd=self.theirs)

    def sync(self, _):
        """Nobody waits for it, so that kills fall within it."""
        self.syncs = [each for each in self.syncs if each.poll() is None] or [self.world.start("board", "sync")]


def kill_something(world, choose):
    """Return what was killed, if anything was."""
    victim = choose.choice(["--detached"] * 4 + ["workers.keeper", "everything"])
    if victim == "everything":
        world.kill_everything(), shutil.rmtree(world.paths.runtime)
        return [victim]
    if found := [each for each in world.scratch.processes() if victim in " ".join(os_api.arguments(each.pid))]:
        with contextlib.suppress(ProcessLookupError):
            os.kill(choose.choice(found).pid, signal.SIGKILL)
            return [victim]
    return []


def users_own(world):
    refs, *rest = users_side(world)
    return [ref for ref in refs if not ref.startswith("refs/agyd/merged/")], rest


@pytest.mark.timeout(300 + 20 * KILLS)
@pytest.mark.thorough
def test_chaos_lands_each_task_and_comment_once_and_leaves_the_users_repository_alone(world, board):
    """No agent is killed but in a power cut, so nothing here may cost an attempt."""
    choose, kills = random.Random(int(os.environ.get("AGYD_CHAOS_SEED", "1"))), Counter()
    night = Night(world, board, choose)
    (world.project / "tracked.txt").write_text("stashed\n"), world.git("stash", "-q")
    (world.project / "staged").write_text("mine"), world.git("add", "staged")
    (world.project / "tracked.txt").write_text("edited\n"), (world.project / "untracked").write_text("mine")
    status, before = world.git("status", "-s"), users_own(world)

    night.run_with_tasks_to_spare(), board.reaches("t0", "landed")
    deeds = itertools.cycle([night.push_conflict, night.revise, night.sync, night.squash, night.revise, night.push])
    while kills.total() < KILLS:
        night.run_with_tasks_to_spare()
        if landed := night.landed():
            (deed := next(deeds))(choose.choice(landed))
            night.deeds[deed.__name__] += 1
        time.sleep(choose.uniform(0, 2.5))
        kills.update(kill_something(world, choose))
    board.run(timeout=240)
    for each in night.syncs:
        each.communicate()
    report = board("sync")

    planned = [each for each in report["tasks"] if not each["added"]]
    assert {each["id"]: len(each["commits"]) for each in planned} == night.landings
    assert {each["id"]: each["attempts"] for each in planned} == night.landings
    history = world.git("log", "--format=%H", "--grep=^Agyd-Task: ", BRANCH, "--glob=refs/agyd/merged").split()
    assert sorted(history) == sorted(commit for each in report["tasks"] for commit in each["commits"])
    assert {*history, report["tip"]} <= set(night.passed.read_text().split())
    assert report["confined"] and users_own(world) == before
    assert (board.worktrees(), world.json("status")["workers"]) == ([], [])
    world.git("fsck", "--no-dangling")

    board("merge")
    assert world.git("rev-parse", "main").strip() == report["tip"] and world.git("status", "-s") == status
    assert board.files() == sorted({name for name, _ in night.lines})
    assert [each for each in night.lines if each[1] not in (world.project / each[0]).read_text().splitlines()] == []
    merges = len(report["tasks"]) - len(planned)
    print(f"\n{len(planned)} tasks and {merges} merges by authors; {dict(night.deeds)}; kills: {dict(kills)}")
