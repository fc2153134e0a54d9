"""A repository with a plan, and the real agyctl run on it."""

import textwrap

import tomlkit

from agyd.git.records import clones_below
from agyd.testing.script import SCRIPT_VARIABLE
from tests.harness import PATIENCE, until

BRANCH = "agyd-board/plan"
NOT_IN_TRIAL = "test ${PWD##*/} != trial"  # It keeps a check from doing anything when it is tried on the base.


def task(id, *steps, **keys):
    """By default its author writes a file that is named for it."""
    lines = [f"## {id}: Do {id}", *(f"{key.rstrip('_')}: {value}" for key, value in keys.items()), ""]
    return "\n".join([*lines, *(steps or [f"!write {id}.txt {id}", f"!say Did {id}."]), ""])


class Driver:
    def __init__(self, world):
        self.world = world
        self.path = world.root / "plan.md"
        world.make_repository()

    def plan(self, *tasks, brief="", **options):
        options = {key.rstrip("_"): value for key, value in {"gate": "true", **options}.items() if value is not None}
        self.path.write_text("\n".join([f"+++\n{tomlkit.dumps(options)}+++", brief, *tasks]))

    def rules(self, rules):
        """What authors do with a prompt that has no steps of its own, by a pattern in it."""
        script = self.world.root / "rules.toml"
        script.write_text(tomlkit.dumps({"rule": [{"when": when, "steps": steps} for when, steps in rules.items()]}))
        self.world.env[SCRIPT_VARIABLE] = str(script)

    def commit(self, files, cwd=None):
        for name, text in files.items():
            path = (cwd or self.world.project) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text))
        self.world.git("add", "--", *files, cwd=cwd)
        self.world.git("commit", "-qm", "By hand", cwd=cwd)

    def commit_on_branch(self, files):
        """As a person would, in a worktree that they then leave."""
        place = self.world.root / "by-hand"
        self.world.git("worktree", "add", "-q", "--detach", place, BRANCH)
        self.commit(files, place)
        self.world.git("update-ref", f"refs/heads/{BRANCH}", "HEAD", cwd=place)
        self.world.git("worktree", "remove", place)

    def __call__(self, *args, **how):
        return Report(self.world.json("board", *args, **how))

    def run(self, *flags, code=0, **how):
        return self("run", self.path, *flags, code=code, **how)

    def start(self):
        return self.run("--detach")

    def wait(self, code=0):
        return self("status", "--wait", code=code)

    def reaches(self, id, state):
        def reached():
            found = next(task for task in client.read_board().tasks if task.id == id)
            return found if found.state == state else None

        client = self.world.client()
        return until(reached, f"{id} to be {state}")

    def landed(self):
        """The subjects' ids on the branch, oldest first."""
        subjects = self.world.git("log", "--reverse", "--format=%s", f"main..{BRANCH}").splitlines()
        return [subject.partition(":")[0] for subject in subjects]

    def files(self):
        return sorted(set(self.world.git("ls-tree", "-rz", "--name-only", BRANCH).split("\0")) - {"", "tracked.txt"})

    def file(self, name):
        return self.world.git("show", f"{BRANCH}:{name}")

    def worktrees(self):
        return clones_below(self.world.paths.state)

    def notices(self):
        mail = self.world.json("inbox", "--name", "user")["messages"]
        return [each["text"] for each in mail if each["sender"] == "agyd"]

    def pause(self, name="pause"):
        return Pause(self.world, name)


class Report(dict):
    """A reply. Its tasks can be had by id, as attributes."""

    def __getattr__(self, id):
        return next(task for task in self["tasks"] if task["id"] == id)

    @property
    def states(self):
        return {task["id"]: task["state"] for task in self["tasks"]}


class Pause:
    """A piece of shell that says it has been reached, and waits to be let through."""

    def __init__(self, world, name):
        self._reached, self._open = world.root / f"{name}.reached", world.root / f"{name}.open"
        self.shell = f"{{ echo $$ >> {self._reached}; until [ -e {self._open} ]; do sleep 0.02; done; }}"
        self.check = f"{NOT_IN_TRIAL} && {self.shell}"

    def reached(self, times=1, patience=PATIENCE):
        """The pids of the shells that have reached it."""
        pids = lambda: self._reached.read_text().split() if self._reached.exists() else []  # noqa: E731
        until(lambda: len(pids()) >= times, "a command to reach its pause", patience)
        return list(map(int, pids()))

    def open(self):
        self._open.touch()
