"""Real projects' commits, replayed as a board's tasks: `python -m tests.benchmarks.replay [--commits N] [PROJECT...]`.

The stand-in applies each commit's patch, and the gate is the project's own test suite. One more task, in the middle,
breaks the project. It exits with 1 unless every commit that passes by itself lands, the broken one does not, the
branch ends with the project's tree, and the checkout and its environment are unchanged. A commit that really removes
a test is marked with `changes_tests`. A project may be given its own count, as in `boltons:100`.
"""

import argparse
import dataclasses
import itertools
import json
import os
import sys
import time

import tomlkit

from tests.benchmarks.histories import PROJECTS
from tests.benchmarks.measuring import isolate, world_on_disk
from tests.board.driving import task
from tests.fingerprints import fingerprint

BROKEN = "broken"
STOPPED_BY_THE_GATE = "attempts"  # The cause for which a task is parked when its only attempt has failed.
EVIDENCE = {
    "Needed `changes_tests`": lambda task: "lost_tests" in task["concerns"],
    "Tests counted": lambda task: task["tests"] is not None,
    "Proven": lambda task: task["proof"] == "proven",
    "Flagged": lambda task: task["attention"] > 0,
}


@dataclasses.dataclass(frozen=True)
class Commit:
    id: str
    parent: str

    @property
    def task_id(self):
        return f"c{self.id[:8]}"


@dataclasses.dataclass
class Outcome:
    landed: list[Commit] = dataclasses.field(default_factory=list)
    red: list[Commit] = dataclasses.field(default_factory=list)  # These fail the gate with no board involved.
    stopped: dict[Commit, str] = dataclasses.field(default_factory=dict)  # These pass it. Each has the board's reason.
    reports: list[dict] = dataclasses.field(default_factory=list)  # What the board says of each that landed.
    broken: str = "not tried"  # The cause for which the broken commit was parked, or else its state.
    faults: list[str] = dataclasses.field(default_factory=list)  # Whatever else went wrong.


def marking_removals(replay, commit):
    return {"changes_tests": "yes"} if commit.id.startswith(replay.project.removes_tests) else {}


class Replay:
    """Replays the last `count` commits of a project's main line, in a world of its own.

    `keys_for(replay, commit)` may give a task more keys. When the board stops a commit, a new board goes on from that
    commit, so that every commit is judged.
    """

    def __init__(self, world, project, count, keys_for=marking_removals):
        self.world, self.project, self.keys_for = world, project, keys_for
        self.outcome = Outcome()
        world.git("clone", "--quiet", project.bundle, ".")
        self.commits = self._last_commits(count)
        self._check_out(self.commits[0].parent)
        world.env |= project.install(world.project, world.env)

    def run(self):
        remaining, base = self.commits, self.commits[0].parent
        while remaining:
            self._check_out(base)
            report = self._run_board(remaining, base)
            tasks = {each["id"]: each for each in report["tasks"]}
            landed = [commit for commit in remaining if tasks[commit.task_id]["state"] == "landed"]
            self.outcome.landed += landed
            self.outcome.reports += [tasks[commit.task_id] for commit in landed]
            if BROKEN in tasks and tasks[BROKEN]["state"] != "waiting":
                self.outcome.broken = tasks[BROKEN]["cause"] or tasks[BROKEN]["state"]
            if landed:
                base = landed[-1].id
                if self._tree(report["branch"]) != self._tree(base):
                    self.outcome.faults.append(f"the branch's tree is not that of {base}")
            if len(landed) == len(remaining):
                break
            stopped, *remaining = remaining[len(landed) :]
            if self._passes_by_itself(stopped):
                self.outcome.stopped[stopped] = tasks[stopped.task_id]["reason"]
                base = stopped.id
            else:
                self.outcome.red.append(stopped)  # The next task brings its changes too.
        if self.outcome.broken != STOPPED_BY_THE_GATE:
            self.outcome.faults.append(f"the gate did not stop the broken commit: {self.outcome.broken}")
        return self.outcome

    def _last_commits(self, count):
        """A commit that changes nothing, such as some merges, makes no task."""
        log = self.world.git("log", "--first-parent", "--format=%H %T").splitlines()
        line = [entry.split() for entry in log]
        changing = [Commit(new[0], old[0]) for new, old in itertools.pairwise(line) if new[1] != old[1]]
        return changing[:count][::-1]

    def _check_out(self, commit):
        self.world.git("checkout", "--quiet", "-B", "work", commit)

    def _tree(self, commit):
        return self.world.git("rev-parse", f"{commit}^{{tree}}")

    def _plan(self, commits, base):
        options = {"gate": self.project.gate, "attempts": 1}
        if self.project.setup:
            options["setup"] = self.project.setup
        tasks, after = [], {}
        for commit in commits:
            if commit == self.commits[len(self.commits) // 2]:
                tasks.append(task(BROKEN, f"!run {self.project.breakage}", "!say Done.", **after))
            patch = f"!run git diff --binary {base} {commit.id} | git apply --index"
            tasks.append(task(commit.task_id, patch, "!say Done.", **after, **self.keys_for(self, commit)))
            base, after = commit.id, {"after": commit.task_id}
        return "\n".join([f"+++\n{tomlkit.dumps(options)}+++", *tasks])

    def _run_board(self, commits, base):
        plan = self.world.root / f"from-{commits[0].task_id}.md"
        plan.write_text(self._plan(commits, base))
        before = self._users_things()
        done = self.world.ctl("board", "run", plan, "--json", code=None, timeout=None)
        assert done.stdout, done.stderr
        if self._users_things() != before:
            self.outcome.faults.append("the checkout or its environment was changed")
        return json.loads(done.stdout)

    def _users_things(self):
        """The environment is in the checkout, so its files are among these."""
        return fingerprint(self.world.project), self.world.git("status", "--porcelain=v2", "--branch")

    def _passes_by_itself(self, commit):
        """Run the gate as a contributor would, in the checkout."""
        self._check_out(commit.id)
        return self.world.run(["bash", "-c", self.project.gate], timeout=None).returncode == 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("projects", nargs="*", metavar="PROJECT", help=f"of {', '.join(PROJECTS)}; by default, all")
    parser.add_argument("--commits", type=int, default=30, help="how many of each project's last commits")
    asked = parser.parse_args()
    parts = [each.partition(":") for each in asked.projects or PROJECTS]
    count_of = {name: int(count or asked.commits) for name, _, count in parts}
    if unknown := set(count_of) - set(PROJECTS):
        parser.error(f"no project is called {', '.join(unknown)}")
    if not os.environ.get("AGYD_CAPTURES"):
        parser.error("set AGYD_CAPTURES to the folder that has history/NAME.bundle")
    projects = [PROJECTS[name] for name in count_of]
    for project in projects:
        project.download()
    isolate()

    heads = ["Project", "Commits", "Landed", "Red by themselves", "Stopped wrongly", *EVIDENCE]
    heads += ["The broken commit", "Seconds"]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    has_failed = False
    for project in projects:
        with world_on_disk() as world:
            replay, began = Replay(world, project, count_of[project.name]), time.monotonic()
            outcome = replay.run()
        counts = map(len, (replay.commits, outcome.landed, outcome.red, outcome.stopped))
        shown = [sum(map(has_it, outcome.reports)) for has_it in EVIDENCE.values()]
        cells = [project.name, *counts, *shown, outcome.broken, round(time.monotonic() - began)]
        print(f"| {' | '.join(map(str, cells))} |", flush=True)
        stops = [f"{commit.id} was stopped: {why}" for commit, why in outcome.stopped.items()]
        for complaint in [*stops, *outcome.faults]:
            print(f"{project.name}: {complaint}", file=sys.stderr)
            has_failed = True
    sys.exit(int(has_failed))


if __name__ == "__main__":
    main()
