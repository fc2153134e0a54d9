"""What an author says of its work: whether it is done, what the commit says, and what a reviewer is told."""

import pytest
from msgspec.structs import replace

from agyd.board.model import prompts
from agyd.board.model.task import Folder, Task, WorkerRef, Workers
from agyd.plans.model import TaskSpec
from tests.board.driving import BRANCH, task


def test_only_work_that_its_author_calls_done_lands(world, board):
    board.rules(
        {"no status line": ["no-status", "run cat answer", "say STATUS: maybe"], "Finish it": ["say Finished."]}
    )
    board.plan(
        task("partial", "!write p x", "!say Only the parser. **STATUS: partial**"),
        task("blocked", "!write b x", "!say There is no key. STATUS: blocked"),
        task("silent", "!no-status", "!write s x", "!say I could NOT finish. Do not merge."),
        attempts=1,
        workers=3,
    )
    report = board.run(code=3)
    assert [(each["cause"], each["attempts"]) for each in report["tasks"]] == [("unfinished", 1)] * 3
    assert board.landed() == [] and len(world.prompts()) == 4
    assert all(words in world.out("board", "status") for words in ("Only the parser", "no key", "could NOT finish"))
    board("answer", "partial", "Finish it."), board("approve", "silent"), board.wait(code=3)
    assert board.files() == ["p", "s"]


@pytest.mark.thorough
def test_a_commit_describes_the_whole_change_and_a_forgotten_status_costs_nothing(world, board):
    gate = world.gate()
    board.rules(
        {
            "no status line": ["say STATUS: done"],
            "Task fixed has not landed": ["run rm bug", "say Fixed the typo."],
            "Task styled:": [
                "no-status",
                "write s x",
                "say SUBJECT: feat: add s\nIt adds s.\nCAVEAT: not tried on Windows",
            ],
        }
    )
    fixed = task("fixed", gate.step, "!write f x", "!write bug x", "!write Makefile x", "!say Added parse_size.")
    board.plan(fixed, task("styled", "In your own words."), gate="test ! -e bug")
    board.commit({"Makefile": "test:"})
    board.start(), board.reaches("styled", "landed"), gate.open()
    report = board.wait()
    assert world.git("log", "--reverse", "--format=%B", f"main..{BRANCH}").split("\n\n") == [
        *("feat: add s", "It adds s.\nCAVEAT: not tried on Windows", "Agyd-Task: plan/styled"),
        *("fixed: Do fixed", "Added parse_size.", "Fixed the typo.", "Agyd-Task: plan/fixed", ""),
    ]
    assert report.styled["attempts"] == 1 and "its author warns: not tried on Windows" in report.styled["warnings"]
    assert any("runs the checks: Makefile" in each for each in report.fixed["warnings"])
    assert any("beside you, so leave their parts to them: fixed (Do fixed)" in each for each in world.prompts())
    assert "`STATUS: blocked` and the reason is better than forcing a pass" in world.prompts()[-1]


@pytest.mark.thorough
def test_a_reviewer_is_paid_only_for_work_that_passes_and_is_told_what_was_decided(world, board):
    board.rules(
        {
            r"Review task[\s\S]*Earlier reviews": ["say VERDICT: approve"],
            "Review task": ["say Name it better.\nVERDICT: revise"],
            "Name it better": ["write better x", "say Renamed."],
            "has not landed": ["run rm bug"],
            "^Reject GNU": ["run agyctl send user 'And SI sizes?'"],
            "Accept SI": ["write bug x", "write a x", "say Parsed them."],
        }
    )
    board.plan(task("a", "!run agyctl send user 'GNU sizes?'"), gate="test ! -e bug", review="agy")
    board.run(code=3), world.ctl("converse", "plan-a", "Reject GNU sizes."), board.wait(code=3)
    board("answer", "a", "Accept SI sizes."), board.wait()
    _, second = [each for each in world.prompts() if "Review task a" in each]
    assert all(each in second for each in ("Reject GNU", "Accept SI", "Parsed them.", "> Name it better."))


@pytest.mark.parametrize(
    ("said", "kept"),
    [
        ("Fixes #9, #10.", "Fixes (see #9), #10."),
        ("SUBJECT: fix: #9", "fix: (see #9)"),
        ("SUBJECT: Closes\n#9 is done.", "Closes\n\n(see #9) is done."),
        ("It RESOLVED me/app#9 and closes GH-10", "It RESOLVED (see me/app#9) and closes (see GH-10)"),
        ("Closing https://example.com/me/app/issues/9.", "Closing (see https://example.com/me/app/issues/9)."),
        ("Implements issue #9, reopens !10", "Implements issue (see #9), reopens (see !10)"),
        ("The prefix #9 fixes the bug in #10.", "The prefix #9 fixes the bug in #10."),
    ],
)
def test_only_the_plans_words_can_close_an_issue_from_a_commit_message(said, kept):
    message = prompts.commit_message("plan", Task(TaskSpec("a", "Fix #1", ""), description=said))
    assert kept in message and message.startswith("a: Fix #1\n") != ("SUBJECT" in said)


def test_a_commit_message_has_no_path_of_the_authors_folder():
    said = "SUBJECT: Mend @/a.py\nSee [b](file://@/.b/c), `@/` and @-2/d. Ran in @. See #9"
    written = Task(TaskSpec("a", "A", ""), folder=Folder(path="/x+y/a"), description=said.replace("@", "/x+y/a"))
    assert prompts.commit_message("plan", written).split("\n\n")[:2] == [
        "Mend a.py",
        "See [b](.b/c), `.` and /x+y/a-2/d. Ran in .. See #9",
    ]
    far, said = Workers(WorkerRef(0, "a@far", host="far", key="k1")), "See /far/sites/r/tasks/k1/a.py."
    assert "See a.py." in prompts.commit_message("plan", replace(written, workers=far, description=said))
