"""What a board's task lands, and what stays in its worktree, on real git and with no daemon."""

import pytest

from agyd.git import unsaved
from agyd.git.runner import GitError, WorkerGit
from tests.git.board import Board
from tests.git.project import COMMIT

thorough = pytest.mark.thorough
COMMIT_ALL = "git add -A; git commit -qm Mine"


def test_what_the_set_up_wrote_never_lands(project):
    project.sh(f"seq 3 > config; {COMMIT}")
    board = Board(project)
    secrets = "echo TOKEN=secret | tee .env plain edited.env >> config; rm a.txt; echo generated > made.lock"
    board.start("a", secrets)
    board.write("a", "echo MINE=1 >> edited.env; sed -i 3s/3/three/ config; echo pinned > made.lock; touch plain")
    board.write("a", f"git add -f .env; {COMMIT_ALL}")
    board.do("other", "echo > .gitignore")
    assert board.catch_up("a") == []
    board.worktree("a").begin_set_up(), board.write("a", "echo TOKEN=secret > second")  # The daemon dies here.
    assert board.land("a") is None and board.changed() == ["config", "made.lock"]
    assert board.file("config").split() == ["1", "2", "three"]
    assert "edited.env" in board.retire("a") and "MINE=1" in (board.path("a") / "edited.env").read_text()


@pytest.mark.parametrize("is_sent_back", [False, True])
def test_a_commit_that_was_taken_off_the_branch_stays_off(project, is_sent_back):
    board = Board(project)
    board.do("bad", "touch bad"), board.start("good"), board.write("good", "touch good")
    project.sh("git branch -f board main")
    if is_sent_back:
        assert board.catch_up("good") == [] and board.catch_up("good") is None
        assert not (board.path("good") / "bad").exists()
    assert board.land("good") is None and board.changed() == ["good"]


@pytest.mark.parametrize(
    ("attributes", "first", "resolving", "obstacle"),
    [
        ("", "seq 200000", "git add -A", "markers"),
        ("data -diff conflict-marker-size=32", "seq 3", "true", "markers"),
        ("data binary", "seq 3", "true", "unmerged"),
        pytest.param("data binary", "seq 3", "git add data", None, marks=thorough),
    ],
)
def test_a_conflict_lands_only_once_it_is_resolved(project, attributes, first, resolving, obstacle):
    project.sh(f"echo '{attributes}' > .gitattributes; {first} > data; {COMMIT}")
    board = Board(project)
    board.start("b"), board.do("a", "sed -i 2s/.*/a/ data"), board.write("b", "sed -i 2s/.*/b/ data; touch b")
    assert board.catch_up("b") == ["data"]
    board.worktree("b").collect(), board.write("b", resolving)
    assert board.land("b") == (obstacle and (obstacle, ["data"]))


def test_a_task_that_is_sent_back_keeps_what_landed_in_submodules(project):
    project.add_submodule()
    new = project.sh(f"{COMMIT}; git rev-parse HEAD", project.home / "library")
    board = Board(project)
    board.start("b"), board.start("c")
    board.do("bump", f"git -C library fetch -q; git -C library checkout -q {new}")
    board.catch_up("b"), board.write("b", f"cp library/new.txt b; {COMMIT_ALL}")
    assert board.land("b") is None and board.changed() == ["b"] and board.retire("b") == []
    board.do("remove", "git rm -q library")
    board.catch_up("c"), board.write("c", "touch c")
    assert board.land("c") is None and board.changed() == ["c"]
    assert project.sh("git status --porcelain; git -C library log -1 --format=%s origin/main") == "Inner"


def test_what_would_break_a_fresh_clone_is_an_obstacle(project):
    project.add_submodule()
    board = Board(project)
    board.start("a")
    for script, undoing, obstacle in [
        ("echo x > library/code.txt", "true", ("submodules", ["library"])),
        ("git -C library commit -qam Fix", "git -C library checkout -q @~", ("submodules", ["library"])),
        ('ln -s "$PWD/a.txt" link; ln -s a.txt fine; ln -s /dev/null null', "rm link", ("links", ["link"])),
        (f"git init -q in; (cd in; {COMMIT})", "rm -rf in", ("repositories", ["in"])),
        ("GIT_SEQUENCE_EDITOR='echo break >' git rebase -qi @", "git rebase --quit", ("unfinished", ["rebase"])),
    ]:
        board.write("a", f"{script}; touch work")
        assert board.land("a") == obstacle
        board.write("a", undoing)
    assert board.land("a") is None


def test_a_worktree_is_kept_for_all_that_the_gate_did_not_make_too(project):
    project.sh(f"echo build/ >> .gitignore; {COMMIT}")
    board, building = Board(project), "mkdir -p build node_modules; touch build/out; (cd node_modules; touch $(seq 40))"
    board.do("a", f"touch work; {building}; mkdir src/build; touch src/build/steps.py build/mine")
    project.sh(building, board.gate.path)
    board.write("a", f"git checkout -qb side; {COMMIT}; git checkout -q --detach @~; echo x > a.txt; git stash -q")
    byproducts = board.gate.list_byproducts()
    assert board.retire("a", byproducts) == ["build/", "src/build/", "a stash", "the branch side"]
    board.write("a", "rm -r src/build build/mine; git stash clear; git branch -D side")
    board.gate.remove()
    assert board.retire("a", byproducts) == [] and project.sh("git for-each-ref refs/agyd; ls -A ~/board/tasks") == ""


def test_a_merge_does_not_overwrite_an_ignored_file_of_the_authors(project):
    board = Board(project)
    board.start("b"), board.write("b", "echo mine > .env"), board.do("a", "echo theirs > .env; git add -f .env")
    with pytest.raises(GitError, match=r"overwrite \.env"):
        board.catch_up("b")
    assert board.write("b", "cat .env") == "mine"


def test_half_of_a_merge_does_not_pass_for_the_authors_change(project):
    project.sh(f"echo '*.txt filter=f' > .gitattributes; {COMMIT}; git config filter.f.required true")
    project.sh("git config filter.f.clean cat; git config filter.f.smudge 'test ! -e ~/broken && cat'")
    board = Board(project)
    board.start("b"), board.do("a", "echo a | tee 0 a.txt src/b.txt"), board.write("b", "touch b ~/broken")
    with pytest.raises(GitError):
        board.catch_up("b")
    board.write("b", "rm ~/broken")
    assert board.land("b") is None and board.changed() == ["b"]


def test_a_gates_tree_follows_a_new_rule_in_gitattributes(project):
    board = Board(project)
    board.gate.replace_with(board.tip)
    board.do("a", "echo '* text eol=crlf' > .gitattributes")
    assert (project.home / "board/gates/0/a.txt").read_bytes() == b"one\r\n"


def test_a_linked_worktree_of_the_last_release_becomes_a_clone_with_its_work(project):
    project.add_submodule()
    board = Board(project)
    project.sh("git worktree add -q --detach ~/board/tasks/a")
    board.write("a", "git -c protocol.file.allow=always submodule -q update --init --recursive; echo secret > set-up")
    old = project.root / ".git/worktrees/a"
    stamp = unsaved.stamps(WorkerGit(str(board.path("a")), project.env), old)["set-up"]
    (old / "agyd-baseline.json").write_text(f'{{"stamps": {{"set-up": "{stamp}"}}}}')
    board.write("a", "echo work > new.txt; git add new.txt; git commit -qm Work; echo more > a.txt")
    assert board.land("a") is None and board.changed() == ["a.txt", "new.txt"]
    assert (board.path("a") / ".git").is_dir() and not old.exists()
    assert board.write("a", "git -C library/inner status -s; git fsck --no-dangling") == "" and board.retire("a") == []
