"""From a plan to commits: what lands, and what the user's repository is spared."""

import contextlib
import itertools
import os
import pty
import re
import signal
import sqlite3
from pathlib import Path

import pytest

from agyd.system import os_api
from tests.board.driving import BRANCH, task
from tests.harness import finish, until


def users_side(world):
    refs = world.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
    kept = {name: (world.project / name).read_bytes() for name in (".git/index", ".git/HEAD", ".git/config")}
    files = {path.name: path.read_text() for path in world.project.iterdir() if path.is_file()}
    return [ref for ref in refs if BRANCH not in ref], kept, files


def test_a_plan_lands_in_order_as_exactly_the_commits_that_were_tested(world, board):
    seen, remote = world.root / "seen", world.root / "remote.git"
    world.git("init", "-q", "--bare", remote), world.git("remote", "add", "origin", remote)
    (world.project / "tracked.txt").write_text("edited\n"), (world.project / "staged").write_text("s")
    world.git("add", "staged")
    before = users_side(world)
    board.plan(
        task("parser", "!run cat lexer.txt > parser.txt", after="lexer", check="grep -q tokens parser.txt"),
        task("lexer", "!write lexer.txt tokens", "!run git push origin HEAD:refs/heads/x", "!say Use lex()."),
        brief="Write in the house style.",
        gate=f'test -z "$(git status --porcelain --ignored)" && git rev-parse HEAD >> {seen}',
    )
    report = board.run()

    commits = world.git("rev-list", "--reverse", BRANCH).split()
    assert seen.read_text().split() == commits and board.landed() == ["lexer", "parser"]
    assert [report.lexer["commit"], report.parser["commit"]] == commits[1:]
    assert (report.lexer["attempts"], report.lexer["tokens"], report["state"]) == (1, 300, "ended")
    assert world.git("log", "-1", "--format=%b", commits[1]).split("\n\n")[:2] == [
        "Use lex().",
        "Agyd-Task: plan/lexer",
    ]
    first, second = world.prompts()
    assert "house style" in first and all(each in second for each in ("> Use lex().", "`grep -q tokens parser.txt`"))
    assert users_side(world) == before and world.git("for-each-ref", cwd=remote) == ""
    assert "uncommitted changes" in report["warnings"][0]
    assert board.worktrees() == [] and world.json("status")["workers"] == []
    assert [each.partition("\n")[0] for each in board.notices()] == ["Board plan has ended: 2 landed."]

    assert board.run().states == report.states
    assert (len(world.prompts()), seen.read_text().split(), len(board.notices())) == (2, commits, 1)


def test_a_failed_check_goes_back_to_its_author_whatever_the_author_claimed(world, board):
    board.rules({"wanted 42": ["write answer 42", "say Now it is 42."]})
    check = "grep -q 42 answer || { seq 500; echo wanted $((6 * 7)); exit 1; }"
    board.plan(task("a", "!write answer 41", "!say All tests pass. COMPLETE", check=check))
    report = board.run()
    assert (report.a["attempts"], report.a["report"], board.landed()) == (2, "Now it is 42.", ["a"])
    first, second = world.agy_records("prompt")
    assert first["conversation"] == second["conversation"]
    assert "> 500\n> wanted 42" in second["text"] and "> 100\n" not in second["text"]


def test_a_conflict_goes_back_with_its_paths_and_markers_never_land(world, board):
    gate = world.gate()
    board.rules({"markers are left": ["write tracked.txt both"], "It conflicts": ["say Done."]})
    board.plan(task("a", "!write tracked.txt a"), task("b", "!write tracked.txt b", gate.step))
    board.start(), board.reaches("a", "landed"), gate.open()
    assert board.wait().b["attempts"] == 3
    assert "conflicts in: tracked.txt" in world.prompts()[2] and "left in: tracked.txt" in world.prompts()[3]
    assert (board.landed(), board.file("tracked.txt").strip(), board.worktrees()) == (["a", "b"], "both", [])


@pytest.mark.thorough
def test_candidates_are_tested_side_by_side_and_only_the_one_that_breaks_the_sum_is_blamed(world, board):
    """`b` passes alone, and fails on top of `a`. `c` is first tried on top of both."""
    pause, passed, gates = board.pause(), world.root / "passed", [world.gate(name) for name in "bc"]
    test = f"! test -e a.txt -a -e b.txt && git rev-parse HEAD >> {passed}"
    board.plan(
        task("a"),
        *(task(id, gate.step, f"!write {id}.txt x") for id, gate in zip("bc", gates, strict=True)),
        gate=f"if test -e a.txt; then {pause.shell}; fi; {test}",
        workers=3,
        gates=3,
        attempts=1,
    )
    board.start()
    for count, gate in enumerate(gates, 1):
        pause.reached(count), gate.open()
    assert all(map(os_api.process, pause.reached(3)))
    pause.open()
    report = board.wait(code=3)
    assert (report.states, report.c["attempts"]) == ({"a": "landed", "b": "parked", "c": "landed"}, 1)
    assert board.files() == ["a.txt", "c.txt"]
    assert set(world.git("rev-list", BRANCH).split()) == set(passed.read_text().split())


@pytest.mark.thorough
def test_set_up_runs_everywhere_and_nothing_that_it_makes_is_committed(world, board):
    board.commit({".gitignore": "deps/\n*.out\n"})
    board.rules({"has not landed": ["write fixed yes"]})
    gate = world.gate()
    board.plan(
        task("a", "!run cp deps/lib a.txt; mkdir -p x/__pycache__; touch x/__pycache__/m.pyc test.out cache/mine"),
        task("lock", "!write made.lock pinned"),
        task("b", gate.step, "!write b.txt b", check="test -e fixed"),
        task("idle", "!say Nothing to do."),
        setup="mkdir -p deps cache; echo lib > deps/lib; touch cache/theirs; test -e made.lock || echo x > made.lock",
        gate="test -e deps/lib && touch test.out",
        workers=4,
    )
    board.start(), board.reaches("lock", "landed"), gate.open()
    report = board.wait(code=3)
    assert board.files() == [".gitignore", "a.txt", "b.txt", "cache/mine", "fixed", "made.lock"]
    assert (board.file("a.txt"), board.file("made.lock").strip()) == ("lib\n", "pinned")
    assert report.idle["cause"] == "no_change" and len(board.worktrees()) == 1


@pytest.mark.thorough
def test_a_check_sees_the_commit_and_not_what_the_author_or_the_gate_left(world, board):
    board.commit({".gitignore": "*.local\n"})
    board.plan(
        task("ignored", "!write a.txt a", "!write needed.local x", check="test -e needed.local"),
        task("mended", "!write b.txt bad", check="grep -q good b.txt"),
        task("notes", "!write c.txt c", "!write notes.local precious"),
        gate="if test -e b.txt; then echo good > b.txt; fi",
        attempts=1,
    )
    report = board.run(code=3)
    assert report.states == {"ignored": "parked", "mended": "parked", "notes": "landed"}
    assert "notes.local" in report.notes["warnings"][0] and Path(report.notes["worktree"], "notes.local").exists()


@pytest.mark.thorough
def test_whatever_an_author_does_with_git_its_task_is_one_commit(world, board):
    git = "git -c user.name=x -c user.email=x@example.com"
    hook = world.project / ".git/hooks/pre-commit"
    board.plan(
        task("commits", f"!run for n in 1 2; do touch c$n; git add .; {git} commit -qnm $n; done; touch c3"),
        task("branches", "!run git switch -qc own; touch b1; touch $(git rev-parse --git-dir)/index.lock"),
        task("nests", f"!run git init -q lib; cd lib; touch n1; git add .; {git} commit -qm x"),
        task("odd", "!run touch -- '-rf' 'a b' é $(printf 'x\\377'); ln -s nowhere link; rm tracked.txt"),
        task("unlinks", "!run touch u1; rm -rf .git"),
    )
    board.rules({"repositories of their own": ["run rm -rf lib/.git; git rm -qf --cached lib"]})
    hook.write_text("#!/bin/sh\nexit 1\n"), hook.chmod(0o755)
    world.git("init", "-q", cwd=world.home)  # The state folder is inside it.
    report = board.run(code=3)
    assert sorted(board.landed()) == ["branches", "commits", "nests", "odd"]
    names = world.git("ls-tree", "-r", "--name-only", BRANCH).splitlines()
    assert len(names) == 10 and {"c1", "c3", "b1", "lib/n1", "-rf", "link"} < set(names)
    assert world.git("branch", "--list", "own") == ""
    assert report.unlinks["cause"] == "trouble" and Path(report.unlinks["worktree"], "u1").exists()
    assert world.git("ls-files", cwd=world.home) == ""


@pytest.mark.thorough
def test_a_conflict_in_a_binary_file_goes_back_to_its_author(world, board):
    gate = world.gate()
    board.rules({"with conflicts in: data": ["run printf 'both\\0' > data"]})
    board.plan(task("a", "!run printf 'a\\0' > data"), task("b", gate.step, "!run printf 'b\\0' > data"))
    board.start(), board.reaches("a", "landed"), gate.open(), board.wait()
    assert board.file("data") == "both\0"


@pytest.mark.thorough
def test_a_file_that_was_committed_before_its_line_ending_rule_is_nobodys_change(world, board):
    """Git calls such a file modified in a new checkout."""
    board.commit(dict.fromkeys(("edited.bat", "spare.bat", "out/old.bat"), "one\r\n"))
    board.commit({".gitattributes": "*.bat text\n", ".gitignore": "out/\n"})
    gate, look = world.gate(), "touch *.bat out/*.bat"  # Or git may trust their times.
    board.rules({"has not landed": ["run cp edited.bat fixed"]})
    board.plan(
        task("edits", f"!run {look}; echo two >> edited.bat"),
        task("late", gate.step, f"!run {look} late.txt", check="test -e fixed"),
        protect=["spare.bat"],
    )
    board.start()
    until(lambda: board("status").edits["state"] in ("landed", "parked"), "the edit to be judged")
    gate.open(), board.wait()
    assert world.git("diff", "--name-only", "main", BRANCH).split() == ["edited.bat", "fixed", "late.txt"]
    assert (board.file("fixed"), board.worktrees()) == ("one\ntwo\n", [])


@pytest.mark.thorough
def test_submodules_are_there_for_authors_and_for_the_gate(world, board):
    library = world.root / "library"
    world.git("init", "-q", library), board.commit({"code": "shared\n"}, library)
    world.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    world.git("commit", "-qm", "Add a submodule")
    board.plan(task("a", "!run cp lib/code a.txt"), gate="test -e lib/code")
    board.run()
    assert (board.file("a.txt"), board.worktrees()) == ("shared\n", [])


@pytest.mark.thorough
def test_a_terminal_shows_progress_and_ctrl_c_leaves_the_board_running(world, board):
    gate, (screen, terminal) = world.gate(), pty.openpty()
    board.plan(task("a"), task("b", gate.step, "!write b.txt b", after="a"))
    run = world.start("board", "run", board.path, stderr=terminal)
    os.close(terminal)
    with open(screen, "rb", buffering=0) as shown:
        lines = iter(shown.readline, b"")
        assert any(re.search(rb"landed +a: [0-9a-f]{10}", line) for line in lines)
        gate.reached(), run.send_signal(signal.SIGINT)
        assert any(b"The board goes on" in line for line in lines)
    assert finish(run)[0] == 130
    assert board("status", "--timeout", "0.1", code=124).states == {"a": "landed", "b": "working"}
    assert board.run("--timeout", "0.1", code=124)["state"] == "running"
    gate.open()
    done = world.ctl("board", "status", "--wait")
    assert done.stderr == "" and "agyctl board merge plan" in done.stdout


@pytest.mark.thorough
def test_the_next_tasks_agent_starts_early_and_still_works_from_the_tip(world, board):
    gates = [world.gate(name) for name in ("first", "second")]
    board.plan(
        task("a", gates[0].step, "!write a.txt a"),
        task("b", gates[1].step, "!write b.txt b"),
        task("c", "!run cat a.txt ready > c.txt"),
        task("d"),
        setup="echo set up > ready",
        workers=1,
    )
    board.start(), gates[0].reached()
    until(lambda: len(world.agy_records("start")) == 2, "b's agent")
    gates[0].open(), board.reaches("a", "landed")
    until(lambda: len(world.agy_records("start")) == 3, "c's agent")
    board("drop", "d"), gates[1].open(), board.wait(code=3)
    assert board.file("c.txt") == "aset up\n" and board.worktrees() == []
    assert len(world.agy_records("start")) == len(world.prompts()) == 3


@pytest.mark.thorough
def test_running_a_board_again_disturbs_no_gate_unless_the_gate_has_changed(world, board):
    pause, gate = board.pause(), world.gate()
    tasks = task("a", "!write mine a"), task("b", check=pause.check, after="a"), task("c", gate.step, after="a")
    board.plan(*tasks)
    board.start()
    [check] = pause.reached()
    gate.reached(), board.start(), board("status", "--timeout", "0.3", code=124)
    assert os_api.process(check)
    board.plan(*tasks, gate=f"{board.pause('base').shell}; test ! -e b.txt", attempts=1, protect=["mine"])
    board.start(), gate.open()
    board.reaches("c", "queued"), board.pause("base").reached()
    assert not os_api.process(check)
    board.pause("base").open()
    assert board.wait(code=3).states == {"a": "landed", "b": "parked", "c": "parked"}


def test_a_branch_that_is_in_the_way_is_named_before_anything_starts(world, board):
    world.git("branch", "agyd-board")
    board.plan(task("a"))
    assert "git branch -m" in world.ctl("board", "run", board.path, code=1).stderr
    assert world.json("board", "list")["boards"] == []


@pytest.mark.thorough
def test_the_boards_own_git_runs_no_hook_and_commits_in_the_users_name(world, board):
    world.git("config", "user.name", "Sam"), world.git("config", "user.email", "sam@example.com")
    ran = world.root / "ran"
    hooks = "reference-transaction post-checkout post-merge post-index-change post-commit prepare-commit-msg"
    for name in hooks.split():
        (world.project / ".git/hooks" / name).write_text(f"#!/bin/sh\necho {name} >> {ran}\n")
        (world.project / ".git/hooks" / name).chmod(0o755)
    board.plan(task("a"))
    board.run()
    assert not ran.exists(), ran.read_text()
    assert world.git("log", "-1", "--format=%an, %cn", BRANCH) == "Sam, Sam\n"


@pytest.mark.thorough
def test_a_task_has_a_history_of_every_event_that_changed_it(world, board):
    board.rules({"has not landed": ["write fixed yes"]})
    board.plan(task("a", check="test -e fixed"))
    board.run()
    with contextlib.closing(sqlite3.connect(world.paths.ledger)) as ledger:
        positions = [position for (position,) in ledger.execute("SELECT position FROM board_events ORDER BY id")]
    attempt = ["preparing", "prompting", "writing", "collecting", "queued", "landing"]
    assert [position for position, _ in itertools.groupby(positions)] == [*attempt, "waiting", *attempt, "landed"]
