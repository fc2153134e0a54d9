"""A worker's clone is private, and works on repositories as they are."""

import shutil
import time

import anyio
import anyio.to_thread
import pytest

from agyd.git import repository, worktrees
from agyd.git.runner import GitError
from agyd.protocol.errors import BadInput, BadUsage
from tests.git.board import Board
from tests.git.project import COMMIT
from tests.harness import until

thorough = pytest.mark.thorough
COLLECT_GARBAGE = "git reflog expire --expire=now --all; git gc -q --prune=now"
WITH_REMOTE = "git clone -q --bare . ~/remote.git; git remote add origin file://$HOME/remote.git"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def test_only_a_workers_commits_reach_the_users_repository(project):
    project.sh("git branch develop; git config user.name Sam; echo mine > a.txt; git stash -q; git repack -adq")
    users_side = "git stash list; git config -l; git branch -v --list develop main; git tag; ls .git/hooks"
    before = project.sh(users_side)
    project.create()
    assert project.work(f"git stash pop || true; {COMMIT}; git log -1 --format=%an; cat a.txt").endswith("Sam\none")
    project.work("git config user.name Bot; git branch -f develop; git tag v9; touch .git/hooks/pre-commit")
    project.work(f"git checkout -qb feature; {COMMIT}; git gc -q --prune=now")
    assert project.sh(users_side) == before
    assert project.sh("git merge -q agyd/w; cat new.txt") == "work\nwork"
    assert not [file for file in (project.root / ".git").rglob("*") if file.is_file() and file.stat().st_nlink > 1]


def test_a_worker_has_the_users_settings_hooks_and_branches_as_they_move(project):
    project.hook("pre-commit", "touch ~/hooked")
    project.sh(r"""printf '[user]\nemail = at@work.example\n' > ~/work; echo '*.local' >> .git/info/exclude
        git config --global 'includeIf.gitdir:~/my project/.path' '~/work'; git config 'a.b "c".d' 'x\y"z'
        git tag -am One v1""")
    project.create()
    said = project.work(f"touch x.local; {COMMIT}; git show -s --format=%ae; git config 'a.b \"c\".d'; git describe @~")
    assert said.split() == ["at@work.example", 'x\\y"z', "v1"] and (project.home / "hooked").exists()
    project.sh("touch later; git add later; git commit -qm Later")
    assert project.work("git rebase -q main; git ls-files later '*.local'") == "later"
    assert project.sh("git rev-parse agyd/w~") == project.sh("git rev-parse main")


def test_the_users_gc_cannot_break_a_clone(project):
    project.sh(f"git checkout -qb old; {COMMIT}; git tag -am Old v0; git checkout -qb base main; echo b > b; {COMMIT}")
    project.create()
    project.work(f"{COMMIT}"), project.work("git gc -q --prune=now")
    project.sh(f"git checkout -q main; git branch -qD old base agyd/w; git tag -d v0; {COLLECT_GARBAGE}")
    project.work("git fsck --full; git log --all -p")


def test_a_commit_of_the_users_on_the_branch_is_not_overwritten(project):
    project.create()
    mine = project.sh(f"git checkout -q agyd/w; echo b > b; {COMMIT}; git checkout -q main; git rev-parse agyd/w")
    project.work(COMMIT)
    assert project.sh("git rev-parse agyd/w") == mine and not project.retire().removed


def test_a_lead_merges_the_branch_of_a_worker_that_it_launched(project):
    project.create()
    project.work(COMMIT)
    child = worktrees.plan(str(project.path), project.home / "tree2", "agyd/child", None, project.env)
    worktrees.create(child, None, project.env, 0o022)
    project.sh(COMMIT, child.path), worktrees.after_turn(child, project.env)
    assert not worktrees.retire(child, [], project.env).removed
    assert project.sh("git merge -q agyd/child; cat new.txt", project.path) == "work\nwork"
    assert worktrees.retire(child, [], project.env).removed


def test_a_boards_author_can_push_nowhere(project):
    project.add_submodule()
    project.sh(f"""{WITH_REMOTE}; git remote set-url --push origin ~/remote.git
        git config --global url.$HOME/.pushInsteadOf file://$HOME/; git config --global protocol.file.allow always""")
    board = Board(project)
    board.start("a")
    board.write("a", "git submodule -q add file://$HOME/inner added; git fetch -q origin")
    for push in ("push origin", "push ~/remote.git", "-C library push origin", "-C added push origin"):
        board.write("a", f"! git {push} HEAD:refs/heads/pushed")
    board.write("a", "git init -q ~/own; cd ~/own; git commit -qm x --allow-empty; git push -q . HEAD:refs/heads/fine")


@pytest.mark.parametrize(
    "cloning",
    [
        "--depth 1",
        "--sparse --filter=blob:none",
        pytest.param("--sparse", marks=thorough),
        pytest.param("--filter=blob:none", marks=thorough),
        pytest.param("--sparse --filter=tree:0", marks=thorough),
    ],
)
def test_a_shallow_sparse_or_partial_checkout_stays_so(project, cloning):
    is_sparse = "--sparse" in cloning
    project.sh(f"""mkdir far; echo far > far/c.txt; {COMMIT}; git checkout -qb next; echo 2 > src/b.txt; {COMMIT}
        git checkout -q main; git config uploadpack.allowFilter true; git config uploadpack.allowAnySHA1InWant true
        git clone -q --no-single-branch {cloning} "file://$PWD" ~/copy""")
    project.root = project.home / "copy"
    # The remote answers only in the user's repository, as if it needed their login.
    (project.home / "login").write_text('#!/bin/sh\ncase $PWD in ~/copy*) exec git upload-pack "$@";; esac; exit 1\n')
    project.sh("chmod +x ~/login; git config remote.origin.uploadpack ~/login")
    project.sh("git sparse-checkout init --cone; git sparse-checkout set src" if is_sparse else "true")
    far = project.sh("echo far | git hash-object --stdin")
    project.create(base="origin/next")
    assert project.work(f"{COMMIT}; cat src/b.txt") == "2" and (project.path / "far").exists() != is_sparse
    assert project.work("git symbolic-ref refs/remotes/origin/HEAD") == "refs/remotes/origin/main"
    project.sh("git reset -q --hard agyd/w")
    assert project.retire().removed

    board = Board(project)
    board.start("late"), board.do("first", "sed -i 1s/.*/first/ new.txt")
    board.write("late", "echo late >> new.txt; mkdir -p beyond; echo x > beyond/new")
    assert board.catch_up("late") == [] and board.land("late") is None
    assert board.changed() == ["beyond/new", "new.txt"] and board.retire("late") == []
    has_far = far in project.sh("git cat-file --batch-all-objects --batch-check")
    assert has_far != (is_sparse and "--filter" in cloning)


@needs("git-lfs")
def test_lfs_files_come_in_and_go_out_and_their_conflicts_do_not_land(project):
    project.sh(f"""git lfs install --skip-repo; git lfs track '*.bin'; echo old > data.bin; {COMMIT}
        {WITH_REMOTE}; git lfs push --all origin; rm -r .git/lfs/objects/*""")
    board = Board(project)
    board.start("b")
    assert board.write("b", "cat data.bin") == "old" and list(project.root.glob(".git/lfs/objects/*/*/*"))
    board.do("a", "echo a > data.bin"), board.write("b", "echo b > data.bin")
    assert board.retire("a") == [] and board.catch_up("b") == ["data.bin"]
    board.write("b", "git add -A")
    assert board.land("b") == ("markers", ["data.bin"])
    assert project.sh("git merge -q board; cat data.bin") == "a"


@needs("git-crypt")
def test_git_crypt_files_are_plain_in_a_clone_and_encrypted_in_its_commits(project):
    project.sh(f"git-crypt init; echo 'secret filter=git-crypt' > .gitattributes; echo hidden > secret; {COMMIT}")
    board = Board(project)
    board.do("a", "echo more >> secret")
    assert project.sh("git show board:secret | head -c 9 | tail -c 8") == "GITCRYPT" and board.retire("a") == []
    assert project.sh("git merge -q board; cat secret") == "hidden\nmore"


@pytest.mark.parametrize("init", ["", pytest.param("--object-format=sha256", marks=thorough)])
def test_it_works_from_a_subfolder_of_a_bare_repositorys_worktree(project, init):
    project.sh(f"""git config --global safe.bareRepository explicit; rm -rf .git; git init -q {init}; {COMMIT}
        git clone -q --bare . ~/bare.git; git --git-dir ~/bare.git worktree add -q ~/linked main""")
    project.root = project.home / "linked/src"
    project.create()
    project.work(COMMIT), project.sh("git merge -q agyd/w")
    assert project.retire().removed
    board = Board(project)
    board.repository.top = repository.top_of(str(project.root), project.env)
    board.do("a", "touch b")
    assert board.changed() == ["b"]


def test_an_old_git_and_a_refused_repository_are_named_at_the_start(project):
    def starts(env):
        yield lambda: worktrees.plan(str(project.root), project.path, "agyd/w", None, env)
        yield lambda: repository.start_from(str(project.root), env, "plan.md", "agyd-board/plan", None, False)

    project.sh(r"mkdir ~/old; printf '#!/bin/sh\necho git version 2.33.9\n' > ~/old/git; chmod +x ~/old/git")
    for start in starts(project.env | {"PATH": str(project.home / "old")}):
        with pytest.raises(BadUsage, match=r"2\.34 or later.*2\.33\.9"):
            start()
    project.sh("git config core.repositoryFormatVersion 99")
    for start in starts(project.env):
        with pytest.raises(BadInput, match="repo version"):
            start()


@thorough
async def test_a_hung_filter_gives_way_to_a_cancellation_and_to_the_deadline(project):
    project.sh(f"echo '*.txt filter=hung' > .gitattributes; {COMMIT}; git config filter.hung.smudge 'sleep 100'")
    board = Board(project, timeout=5)
    began = time.monotonic()
    with anyio.move_on_after(0.5):
        await anyio.to_thread.run_sync(board.gate.replace_with, board.tip)
        pytest.fail("the checkout ended")
    assert time.monotonic() - began < 30
    until(lambda: not project.running())
    with pytest.raises(GitError, match="no answer within 5 s"):
        board.gate.replace_with(board.tip)
    until(lambda: not project.running())
