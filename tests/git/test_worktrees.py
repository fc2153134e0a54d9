"""Making and retiring worktrees, on real git and with no daemon."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

from agyd.git import worktrees
from agyd.git.snapshots import snapshot
from agyd.git.worktrees import Worktree
from agyd.protocol.errors import BadInput, Conflict
from agyd.system import programs
from tests.git.project import COMMIT
from tests.harness import until

TWO_COMMITS = f"{COMMIT}; {COMMIT}"
AND_MOVE_ON = "echo later > new.txt; git commit -qam Later"
ELSEWHERE = "echo other > other.txt; git add -A; git commit -qm Other"


@pytest.mark.parametrize(
    ("work", "said"),
    [
        ("echo x > new.txt; git config status.showUntrackedFiles no", "1 uncommitted change: new.txt"),
        ("rm a.txt", "change: a.txt"),
        ("echo x > a.txt; git add a.txt; echo one > a.txt", "change: a.txt"),
        ("git update-index --assume-unchanged a.txt; echo x > a.txt", "change: a.txt"),
        ("git update-index --skip-worktree a.txt; echo x > a.txt", "change: a.txt"),
        ("git config core.ignoreStat true; rm a.txt; git checkout a.txt; echo x > a.txt", "change: a.txt"),
        ("echo KEY=1 > .env", "1 ignored path: .env"),
        (r"echo x > $(printf 'caf\351')", "1 uncommitted change"),
        ("git init -q nested", "change: nested/"),
        ("git init -q src", "change: src/.git"),
        (COMMIT, "(1 unmerged commit) in {path}, on branch agyd/w"),
        (f"{COMMIT}; git checkout -q --detach main", "(1 unmerged commit on agyd/w) in {path}, on a detached HEAD"),
        (f"git checkout -qb feature; {COMMIT}", "(1 unmerged commit) in {path}, on branch feature"),
        (f"git checkout -q --detach; {COMMIT}", "1 unmerged commit"),
        (f"git checkout -qb side; {COMMIT}; git checkout -q agyd/w", "1 unmerged commit on side"),
        ("echo x > a.txt; git stash -q", "(1 stash)"),
        ("git worktree add -q --detach ../other", "another worktree"),
        (f"{COMMIT}; git update-ref refs/remotes/origin/agyd/w @; git branch agyd/next", "1 unmerged commit"),
        ("GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi HEAD", "an unfinished rebase"),
        ("rm -r .git", "state unknown"),
    ],
)
@pytest.mark.thorough
def test_work_is_kept_until_it_is_discarded(project, work, said):
    project.create()
    project.work(work)
    before = sorted(project.path.rglob("*"))
    kept = project.retire()
    assert not kept.removed and said.format(path=project.path) in kept.note
    assert sorted(project.path.rglob("*")) == before and project.sh("git branch --list agyd/w")
    assert project.retire(discard=True).removed and not list(project.home.glob("tree*"))
    assert not project.sh("git branch --list agyd/w")


@pytest.mark.parametrize(
    "work",
    [
        "mkdir -p empty src/__pycache__ .mypy_cache/3; touch src/__pycache__/b.pyc .mypy_cache/3/x; chmod a-w empty",
        "mkdir target; echo 'Signature: 8a477f597d28d172789f06886806bc55' > target/CACHEDIR.TAG; touch target/app",
        "git sparse-checkout set elsewhere",
        "git update-index --assume-unchanged a.txt; touch a.txt; git checkout -q --detach",
    ],
)
def test_what_is_not_work_is_removed(project, work):
    project.create()
    project.work(work)
    assert "nothing new" in project.retire().note and project.is_cleared()
    assert project.sh("git for-each-ref --format='%(refname)'") == "refs/heads/main"
    assert project.retire().removed


@pytest.mark.parametrize(
    "merge",
    [
        "git merge -q --no-edit agyd/w",
        "git merge -q --squash agyd/w; echo more > more.txt; git add -A; git commit -qm Squashed",
        f"git merge -q --squash agyd/w; git commit -qm Squashed; {AND_MOVE_ON}",
        f"git cherry-pick ..agyd/w; {AND_MOVE_ON}",
        "git merge -q --squash agyd/w; git commit -qm Squashed; git checkout -qb next HEAD~",
    ],
)
def test_a_branch_is_merged_however_that_was_done(project, merge):
    project.create()
    tip = project.work(f"{TWO_COMMITS}; git rev-parse HEAD")
    project.sh(f"{ELSEWHERE}; {merge}")
    assert "Its commits are in main" in project.retire().note and project.is_cleared()
    assert project.sh(f"git for-each-ref --contains {tip}")


def test_a_commit_made_after_the_squash_is_not_merged(project):
    project.create()
    project.work(COMMIT)
    project.sh("git merge -q --squash agyd/w; git commit -qm Squashed")
    project.work(COMMIT)
    assert not project.retire().removed


def test_abandoned_commits_outlast_the_worktree(project):
    project.create()
    lost = project.work(f"git checkout -q --detach; {TWO_COMMITS}; git rev-parse HEAD; git checkout -q agyd/w")
    note = project.retire().note
    assert project.is_cleared() and f"refs/agyd/saved/w/{lost[:12]}" in note
    project.sh("git reflog expire --expire=now HEAD; git gc -q --prune=now")
    assert project.sh(f"git show {lost}:new.txt").split() == ["work", "work"]


def test_not_even_discard_removes_it_under_a_guest(project):
    project.create()
    assert "reviewer works there" in project.retire("reviewer", discard=True).note and project.path.exists()


def test_a_deleted_folder_leaves_its_branch_until_that_is_merged(project):
    project.create()
    project.work(COMMIT)
    shutil.rmtree(project.path)
    kept = project.retire()
    assert not kept.removed and "1 unmerged commit on agyd/w" in kept.note and "worktree is gone" in kept.note
    project.sh("git merge -q agyd/w")
    assert project.retire().removed and project.is_cleared()


def test_a_worktree_whose_repository_is_gone_is_kept(project):
    project.create()
    shutil.rmtree(project.root)
    assert not project.retire().removed and (project.path / "a.txt").exists()
    assert project.retire(discard=True).removed and not project.path.exists()


def test_a_later_branch_of_the_same_name_is_left_alone(project):
    project.create()
    project.retire()
    project.sh("git branch agyd/w")
    project.retire(discard=True)
    with pytest.raises(BadInput, match="already exists"):
        worktrees.create(project.worktree, None, project.env, 0o022)
    assert project.sh("git branch --list agyd/w")


def test_a_worktree_made_by_the_first_release_is_retired(project):
    project.sh("git worktree add -q -b agyd/w ../tree")
    project.worktree = Worktree(str(project.root), str(project.path), "agyd/w")
    project.work(COMMIT)
    assert not project.retire().removed
    project.sh("git merge -q agyd/w; git worktree lock ../tree")
    assert "a lock" in project.retire().note
    project.sh("git worktree unlock ../tree; echo x > ../tree/a.txt")
    assert "change: a.txt" in project.retire().note
    project.work("git stash -q")
    assert project.retire().removed and project.is_cleared() and project.sh("git stash list")


def test_a_worktree_outlasts_the_one_that_it_was_launched_from(project):
    project.create()
    inner = worktrees.plan(str(project.path), project.home / "tree2", "agyd/inner", None, project.env)
    worktrees.create(inner, None, project.env, 0o022)
    project.retire()
    assert worktrees.retire(inner, [], project.env).removed and project.is_cleared()


def test_submodules_come_from_the_checkout_and_work_in_them_is_kept(project):
    project.add_submodule()
    project.sh(f"(cd library; git checkout -q --detach; {COMMIT}); git commit -qam Unpushed; mv ~/inner ~/offline")
    project.create()
    assert project.work("cat library/new.txt library/inner/code.txt").split() == ["work", "inner"]
    assert project.work("git -C library remote get-url origin") == str(project.home / "library")

    project.work("git config diff.ignoreSubmodules all; echo x > library/inner/new.txt")
    assert "change: library/inner/new.txt" in project.retire().note
    project.work(f"rm library/inner/new.txt; (cd library; {ELSEWHERE}); git submodule -q update")
    assert "1 unpushed commit in the submodule library" in project.retire().note
    project.work("git -C library push -q origin HEAD@{1}:refs/heads/kept")
    assert project.retire().removed and project.is_cleared()
    assert project.sh("git status --porcelain; cat library/inner/code.txt") == "inner"


def test_a_submodule_that_the_checkout_lacks_is_fetched_if_it_can_be(project):
    project.add_submodule()
    project.sh("git submodule -q deinit --all; git config --global protocol.file.allow always")
    project.create()
    assert (project.path / "library/inner/code.txt").exists() and project.retire().removed
    project.sh("mv ~/library ~/offline")
    project.create()
    project.work("echo x > library/new.txt")
    assert "change: library/" in project.retire().note


def test_it_starts_from_the_base(project):
    project.sh(f"git checkout -qb release; {COMMIT}; git tag -am One v1; git checkout -q main")
    for bad in ("nope", "--all", "", "a\0b", "main:a.txt"):
        with pytest.raises(BadInput, match="no branch, tag or commit"):
            project.plan(bad)
    project.create(base="v1")
    assert project.work("git branch --show-current; cat new.txt").split() == ["agyd/w", "work"]
    with pytest.raises(Conflict, match="agyd/w exists"):
        project.plan()
    assert "nothing new" in project.retire().note and project.is_cleared()


def test_what_the_set_up_made_is_not_work_until_it_is_changed(project):
    setup = "mkdir -p node_modules/x; echo 1 | tee node_modules/x/index.js .env a.txt; sleep 60 &"
    project.create(setup)
    assert project.running()
    project.work("mkdir node_modules/.cache; touch node_modules/.cache/built")
    assert project.retire().removed and project.is_cleared() and not project.running()
    project.create(setup)
    project.work("echo patched >> node_modules/x/index.js")
    assert "(1 ignored path: node_modules/)" in project.retire().note


def test_a_failed_set_up_shows_the_end_of_its_output_and_leaves_nothing(project, monkeypatch):
    with pytest.raises(BadInput, match=r"(?s)exit code 3.*100000\nno compiler$") as failure:
        project.create("touch half; seq 100000; echo no compiler >&2; sleep 60 & exit 3")
    assert len(str(failure.value)) < 2500 and project.is_cleared() and not project.running()
    monkeypatch.setattr(worktrees, "SETUP_TIMEOUT", 0.3)
    with pytest.raises(BadInput, match=r"(?s)within 0.3s.*waiting"):
        project.create("echo waiting; sleep 60")
    assert project.is_cleared() and not project.running()


@pytest.mark.parametrize("hook", ["reference-transaction", "post-index-change", "post-checkout"])
def test_undo_ends_the_git_of_a_killed_daemon_and_frees_the_name(project, hook):
    project.hook(hook, "[ -e ~/reached ] || { touch ~/reached; sleep 60; }")
    script = (
        "import os, sys, msgspec; from agyd.git import worktrees; "
        "worktrees.create(msgspec.json.decode(sys.argv[1], type=worktrees.Worktree), None, os.environ, 0o022)"
    )
    with subprocess.Popen(
        [sys.executable, "-c", script, msgspec.json.encode(project.plan())], env=project.env
    ) as daemon:
        until((project.home / "reached").exists)
        daemon.kill()
    worktrees.undo(project.worktree, project.env)
    assert project.is_cleared() and not project.running()
    project.create()


def test_the_launchers_git_variables_redirect_nothing(project):
    stray = {"GIT_DIR": "/nowhere", "GIT_INDEX_FILE": f"{project.root}/.git/index", "GIT_OBJECT_DIRECTORY": "/nowhere"}
    env = project.env | stray | {"GIT_AUTHOR_NAME": "Kept"}
    worktrees.create(worktrees.plan(str(project.root), project.path, "agyd/w", None, env), COMMIT, env, 0o022)
    assert project.sh("git status --porcelain; git log --format=%an agyd/w").split() == ["Kept", "t"]


def test_a_background_child_of_a_hook_is_neither_waited_for_nor_killed(project):
    project.hook("post-checkout", "(until [ -e ~/go ]; do sleep 0.05; done; echo late; touch ~/survived) &")
    project.hook("monitor", "sleep 60 >/dev/null & exit 1")
    project.sh("git config core.fsmonitor \"'$PWD/.git/hooks/monitor'\"")
    project.create()
    assert snapshot(str(project.path), project.env).dirty == {}
    Path(project.home, "go").touch()
    until((project.home / "survived").exists)


def test_a_program_is_given_its_input_however_long():
    text = "é\r\n" * 100_000
    assert programs.run_blocking(["cat"], {"PATH": os.defpath}, 10, input=text).stdout == text
