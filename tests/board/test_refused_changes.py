"""Secrets, what is not source, the pre-commit hook and denied edits, each through a whole board."""

import html
import re
from pathlib import Path

import pytest

from agyd.board.model.replies import says_yes
from tests.board.driving import BRANCH, task
from tests.harness import until
from tests.web.driving import Server

TOKEN = "ghp_" + "q7Rw2Lm9" * 4 + "Zt4k"  # In pieces, so that no scanner takes it for a real one.
PASSWORD = "h4rd2guess"


def hook(folder, script):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "pre-commit").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "pre-commit").chmod(0o755)


def causes(report):
    return {each["id"]: each["cause"] for each in report["tasks"] if each["state"] != "landed"}


def test_a_secret_is_sent_back_once_and_is_shown_nowhere(world, board):
    (world.root / "token").write_text(TOKEN)
    board.rules(
        {
            "Task mends: ": [f"write app.py {TOKEN}", f"say I put {TOKEN} in."],
            "Task mends has not landed.*GitHub token in app.py": ["write app.py os.environ"],
            "Task keeps: ": [
                f"write .env.local DB_PASSWORD={PASSWORD}",
                f"run agyctl send user 'Mail with {PASSWORD}, CACHE_KEY=users_v2.'",
                f"run agyctl send --thread notes 'A post with {TOKEN}.'",
                f"say It is {PASSWORD}.",
            ],
            "Task stops: ": [f"write key.py {TOKEN}", "say STATUS: blocked"],
        }
    )
    board.plan(
        task("mends", "Add it."), task("keeps", "Add it."), task("stops", "Add it."), gate=f"cat {world.root}/token"
    )
    report = board.run(code=3)
    assert causes(report) == {"keeps": "secret", "stops": "unfinished"} and board.files() == ["app.py"]
    assert report.keeps["reason"] == "it adds a secret: values in .env.local" and report.keeps["attempts"] == 2

    client = world.client()
    logs = [path.read_text() for path in world.paths.state.rglob("*.log")]
    shown = [report, logs, board.notices(), world.git("log", "--patch", BRANCH), client.diff_board("keeps").patch]
    shown += [client.show_task(id) for id in ("mends", "keeps")]
    diffs = [world.out("board", "diff", id) for id in ("keeps", "stops")]
    assert "+DB_PASSWORD=[secret]" in diffs[0] and "+[secret]" in diffs[1]
    server = Server(world).sign_in()
    for id in ("mends", "keeps", "stops"):
        links = re.findall(r'="(/boards/[^"]*/(?:lines|turn)\?[^"]*)"', server.ask(f"/boards/plan/{id}")[1])
        answers = [server.ask(html.unescape(link))[:2] for link in links]
        assert len(answers) >= 2 and {status for status, _ in answers} == {200} and "[secret]" in str(answers)
        shown.append(answers)
    world.launch("plain"), world.ctl("converse", "plain", "!say CACHE_KEY=users_v2")
    world.ctl("send", "plan-stops", f"!say {'.' * 170} {TOKEN}", "--notify")
    until(lambda: "It said" in world.out("logs"))
    shown.append(world.json("roll-over", "plan-stops"))
    turns = world.json("turns")["turns"]
    assert "CACHE_KEY=users_v2" in [each["reply"] for each in turns]
    first = next(each for each in turns if each["reply"].startswith("It is"))
    author, turn = first["worker"], first["id"]
    assert first["reply"].startswith("It is [secret].")
    mail = world.out("logs")
    assert "Mail with [secret], CACHE_KEY=users_v2." in mail and "A post with [secret]." in mail
    shown += [turns, mail, world.json("read-turn", author, "--turn", turn), world.out("read-events", author, "--json")]
    assert TOKEN[:20] not in str(shown) and PASSWORD not in str(shown)
    assert "[secret]" in logs and "I put [secret] in." in world.git("log", BRANCH)


def test_only_a_plain_yes_allows_a_denied_edit():
    yes = ["yes", "Go ahead.", "**Yes**, edit it. Do not touch the rest.", "You may edit the benchmark"]
    no = [
        "no",
        "Use the second form",
        "Yesterday's is fine",
        "Yes, skip it",
        "You may not",
        "Go ahead, but don't edit it",
    ]
    assert [each for each in yes + no if says_yes(each)] == yes


def test_a_denied_edit_and_junk_wait_for_the_user(world, board):
    board.commit({"benchmarks/run.py": "old", "scoring/points.py": "old"})
    board.rules({"no longer deny.*\n+The user answers": ["write benchmarks/run.py new"]})
    board.plan(
        task("half", "!write benchmarks/run.py new", "!write scoring/points.py new"),
        task("junk", "!run mkdir node_modules; touch node_modules/a"),
    )
    report = board.run(code=3)
    assert causes(report) == {"half": "denied_edit", "junk": "not_source"} and board.landed() == []
    assert "benchmarks/run.py" in report.half["reason"] and "lets it edit benchmarks" in report.half["next_step"]

    board("answer", "half", "Go ahead."), board("approve", "junk")
    report = board.wait()
    assert [board.file(path).strip() for path in ("benchmarks/run.py", "scoring/points.py")] == ["new", "new"]
    assert "approved, although it adds what is not source: node_modules/ (1 file)" in report.junk["warnings"]
    assert len({each["conversation"] for each in world.agy_records("prompt")}) == 2


@pytest.mark.thorough
def test_only_the_users_answer_allows_an_edit_and_one_approval_is_enough(world, board):
    board.commit({"benchmarks/run.py": "old"})
    board.rules({"answers:": ["write benchmarks/run.py new", "say STATUS: blocked"]})
    board.plan(task("stops", "!write a.txt a", "!write benchmarks/run.py new", "!say STATUS: blocked"))
    report = board.run(code=3)
    assert causes(report) == {"stops": "unfinished"} and "benchmarks/run.py" in report.stops["next_step"]
    world.session("lead").ctl("board", "answer", "stops", "Go ahead.")
    assert Path(board.wait(code=3).stops["worktree"], "benchmarks/run.py").read_text() == "old"
    board("answer", "stops", "No.")
    assert Path(board.wait(code=3).stops["worktree"], "benchmarks/run.py").read_text() == "old"
    board("approve", "stops")
    assert "denied its edit to benchmarks/run.py" in board.wait().stops["warnings"][0]


@pytest.mark.thorough
def test_the_users_hook_judges_each_task_confined_and_its_edits_are_kept(world, board):
    script = f"""
        touch {world.top}/escaped
        git diff --cached | grep '^+TODO' && exit 1
        for file in $(git diff --cached --name-only); do
            if grep -q ugly $file; then echo pretty > $file; failed=1; fi
        done
        exit ${{failed:-0}}"""
    hook(world.project / ".githooks", script)
    world.git("add", ".githooks"), world.git("commit", "-qm", "Hook")
    world.git("config", "core.hooksPath", ".githooks")
    board.plan(
        task("ugly", "!write ugly.txt ugly"),
        task("sly", "!write todo.txt TODO", "!write .githooks/pre-commit exit 0"),
        gate="! grep -s ugly ugly.txt",
    )
    report = board.run(code=3)
    assert causes(report) == {"sly": "hook"} and board.file("ugly.txt") == "pretty\n"
    assert report.ugly["attempts"] == 1 and report.ugly["commit"] == world.git("rev-parse", BRANCH).strip()
    assert "+TODO" in Path(report.sly["log"]).read_text() and any("> +TODO" in each for each in world.prompts())
    assert not (world.top / "escaped").exists() and len(board.worktrees()) == 1


@pytest.mark.thorough
def test_a_hook_that_cannot_run_on_the_base_or_is_turned_off_stops_nothing(world, board):
    hook(world.project / ".git/hooks", "no-such-linter")
    board.plan(task("a"))
    assert "pre-commit hook was skipped" in board.run()["warnings"][-1]

    hook(world.project / ".git/hooks", "git diff --cached --quiet || no-such-linter")
    board.plan(task("a"), task("b"))
    assert "pre-commit hook was skipped" in board.run().b["warnings"][0]

    hook(world.project / ".git/hooks", "git diff --cached --quiet")
    board.plan(task("a"), task("b"), task("c"), hooks=False)
    assert board.run().c["warnings"] == [] and board.landed() == ["a", "b", "c"]


@pytest.mark.thorough
def test_a_shared_hook_may_call_the_repositorys_own_and_no_later_commit_undoes_its_edits(world, board):
    hook(world.home / "shared-hooks", "exec .git/hooks/pre-commit")
    hook(world.project / ".git/hooks", "sleep 0.3; for f in $(git diff --cached --name-only); do echo tidy > $f; done")
    world.git("config", "core.hooksPath", "~/shared-hooks")
    board.plan(task("a"), task("b"), task("c"), workers=3, gates=3, check_timeout=20)
    board.run()
    assert [board.file(f"{id}.txt") for id in "abc"] == ["tidy\n"] * 3 and sorted(board.landed()) == ["a", "b", "c"]
