"""A user's repository on real git, with a worktree of a worker's and no daemon."""

import os
import subprocess

from agyd.git import worktrees
from agyd.system import os_api

COMMIT = "echo work >> new.txt; git add -A; git commit -qm Work"


class Project:
    def __init__(self, home):
        self.home, self.root, self.path = home, home / "my project", home / "tree"
        self.env = {"HOME": str(home), "PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        (home / ".gitconfig").write_text("[user]\nname = t\nemail = t@example.com\n[init]\ndefaultBranch = main\n")
        self.root.mkdir()
        self.sh(r"git init -q; mkdir src; echo one | tee a.txt src/b.txt; printf '.env\nnode_modules\n' > .gitignore")
        self.sh("git add -A; git commit -qm Start")

    def sh(self, script, folder=None, env=None):
        done = subprocess.run(
            ["sh", "-ec", script], cwd=folder or self.root, env=env or self.env, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def work(self, script):
        """One turn of the worker."""
        worktrees.before_turn(self.worktree, self.env)
        said = self.sh(script, self.path)
        worktrees.after_turn(self.worktree, self.env)
        return said

    def plan(self, base=None):
        self.worktree = worktrees.plan(str(self.root), self.path, "agyd/w", base, self.env)
        return self.worktree

    def create(self, setup=None, base=None):
        worktrees.create(self.plan(base), setup, self.env, 0o022)

    def retire(self, *guests, **how):
        return worktrees.retire(self.worktree, guests, self.env, **how)

    def add_submodule(self):
        add = "git -c protocol.file.allow=always submodule"
        for name in ("inner", "library"):
            self.sh(f"git init -q {name}; cd {name}; echo {name} > code.txt; git add .; git commit -qm Code", self.home)
        self.sh(f"{add} add ~/inner inner; git commit -qm Inner", self.home / "library")
        self.sh(f"{add} add ~/library library; {add} update --init --recursive; git commit -qm Library")

    def hook(self, name, script):
        (path := self.root / ".git/hooks" / name).write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    def is_cleared(self):
        listed = self.sh("git worktree list; git for-each-ref refs/heads/agyd refs/agyd/pins")
        return not list(self.home.glob("*tree*")) and len(listed.splitlines()) == 1

    def running(self):
        return [each for each in os_api.processes() if os_api.has_variable(each.pid, "HOME", str(self.home))]
