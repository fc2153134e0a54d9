"""Recognising a board's work in its base, and moving the user's branch without losing anything of theirs."""

import pytest

from agyd.git import bases, merges
from agyd.git.runner import Git
from agyd.protocol.errors import Conflict

MAIN = bases.BaseBranch("main")
WORK = """
    git switch -qc work; echo two > a.txt; echo new > new.txt; echo theirs > .env; echo file > node_modules
    git add -Af; git commit -qm One; echo three >> a.txt; git commit -qam Two; git switch -q main
"""
EVERYTHING = "git rev-parse main; git ls-files -s; git stash list; find . -name .git -prune -o -type f -exec cksum {} +"


@pytest.fixture
def git(project):
    project.sh(WORK)
    return Git(str(project.root), project.env)


@pytest.mark.parametrize(
    "mine",
    [
        "echo mine > a.txt",
        "echo mine > a.txt; git add a.txt; echo one > a.txt",
        "rm a.txt",
        "git update-index --assume-unchanged a.txt; echo mine > a.txt",
        "git update-index --skip-worktree a.txt; echo mine > a.txt",
        "echo mine > new.txt; git config merge.autoStash true",
        "echo mine > .env",
        "mkdir node_modules; echo mine > node_modules/patched",
        "git commit -q --allow-empty -m Untested",
    ],
)
def test_work_that_is_in_the_way_stops_the_merge_and_nothing_changes(project, git, mine):
    project.sh(mine)
    before = project.sh(EVERYTHING)
    with pytest.raises(Conflict, match="nothing was changed"):
        bases.fast_forward(git, MAIN, git.commit("work"))
    assert project.sh(EVERYTHING) == before


def test_other_work_stays_as_it_was_and_no_hook_or_habit_changes_the_merge(project, git):
    project.sh("echo staged > src/b.txt; git add src; echo edited > src/b.txt; echo x | tee loose src/.env")
    project.sh("git config merge.ff false; git config branch.main.mergeOptions --squash")
    project.hook("post-merge", "touch hooked")
    before = project.sh("git status -s --ignored; git diff; git diff --cached")
    assert bases.fast_forward(git, MAIN, git.commit("work")) and git.commit("main") == git.commit("work")
    assert project.sh("git status -s --ignored; git diff; git diff --cached") == before


@pytest.mark.parametrize("elsewhere", ["", "git worktree add -q ../other main"])
def test_a_branch_that_is_not_checked_out_here_moves_with_its_own_checkout(project, git, elsewhere):
    project.sh(f"git switch -qc feature; {elsewhere}")
    stamp = bases.stamp_of(project.root / ".git", MAIN)
    assert bases.fast_forward(git, MAIN, git.commit("work")) and git.commit("main") == git.commit("work")
    assert project.sh("git status -s; cat a.txt") == "one" and bases.stamp_of(project.root / ".git", MAIN) != stamp
    assert (project.home / "other/new.txt").exists() == bool(elsewhere)


@pytest.mark.parametrize(
    ("how", "is_merged"),
    [
        ("git merge -q --squash work; git commit -qm Squashed", True),
        ("git commit -q --allow-empty -m Other; git cherry-pick main..work", True),
        ("git checkout work -- a.txt; git commit -qm Half; git checkout work -- .; git commit -qm Rest", True),
        ("git commit -q --allow-empty -m Other; git cherry-pick work~", False),
    ],
)
def test_a_squash_or_a_rebase_is_recognised_even_after_the_same_lines_have_changed_again(project, git, how, is_merged):
    project.sh(f"{how}; echo later > a.txt; git commit -qam Later")
    assert merges.has_changes_of(git, git.commit("main"), git.commit("work")) == is_merged


@pytest.mark.parametrize("first", ["true", "touch other; git add other; git commit -qm Other"])
def test_work_that_was_taken_out_after_a_squash_does_not_pass_for_merged(project, git, first):
    project.sh(f"{first}; git merge -q --squash work; git commit -qm Squashed")
    project.sh("git switch -q work; git rm -q new.txt; git commit -qm Undone")
    assert merges.latest_copied(git, "main", "work") == git.commit("work~")
    assert not merges.has_changes_of(git, "main", "work")
