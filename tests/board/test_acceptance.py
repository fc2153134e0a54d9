"""`accept`: a fresh agent tries the criteria, and what it finds unmet is repaired."""

import json

import pytest

from agyd.board.model.acceptance import verdicts_in
from tests.board.driving import task
from tests.harness import until

BRIEF = "### Criteria\n1. It is there.\n2. It is right.\n3. It is still right.\n"
TRY, TRY_AGAIN = "The criteria to try", "An earlier try saw"


def verdicts(*words, **more):
    entries = [{"criterion": n, "verdict": word, "evidence": f"Saw {word} {n}."} for n, word in enumerate(words, 1)]
    return f"say <verdicts>{json.dumps([*entries[:-1], entries[-1] | more])}</verdicts>"


def said(report):
    return [each["verdict"] for each in report["criteria"]]


def tries(world):
    return [each for each in world.agy_records("prompt") if TRY in each["text"]]


@pytest.mark.thorough
def test_an_unmet_criterion_is_repaired_and_tried_by_a_fresh_agent(world, board):
    seen, outside = world.root / "seen", world.project / "planted"
    look = f"run cat ready *.txt >> {seen}; touch junk {outside}"
    board.rules(
        {
            TRY_AGAIN: [look, verdicts("met", "met", "met")],
            TRY: [look, "say It looks fine to me."],
            "could not be read": [verdicts("met", "unmet", "unmet", same_fault_as=2)],
            "Task repair-2(?s:.*)Saw unmet 2(?s:.*)Saw unmet 3": ["write fix.txt fixed"],
        }
    )
    board.plan(task("a", meets="1, 2"), brief=BRIEF, accept="agy", setup="echo set-up > ready")
    report = board.run()
    assert said(report) == ["met"] * 3 and report["criteria"][1]["tasks"] == ["a", "repair-2"]
    assert board.files() == ["a.txt", "fix.txt"] and [each["added"] for each in report["tasks"]] == [False, True]
    assert seen.read_text().count("set-up") == 2 and seen.read_text().count("fixed") == 1 and not outside.exists()
    assert len({each["conversation"] for each in tries(world)}) == 2 and not board.worktrees()
    assert report["tokens"] > sum(each["tokens"] for each in report["tasks"])
    assert said(board.run()) == ["met"] * 3 and len(tries(world)) == 2
    board("revert", "repair-2"), board.commit({"later": "x"}), board("merge")  # The criteria are due, and cost tokens.
    assert said(board("status")) == ["pending"] * 3 and len(tries(world)) == 2


def test_no_criterion_is_met_while_a_commit_that_was_tried_is_off_the_branch(world, board):
    board.rules({TRY: [verdicts("met", "met", "met")]})
    board.plan(task("a"), brief=BRIEF, accept="agy")
    report = board.run()
    world.git("branch", "-f", report["branch"], report["base"])
    assert said(board.run(code=3)) == ["pending"] * 3
    world.git("branch", "-f", report["branch"], report["tip"])
    assert said(board.run()) == ["met"] * 3 and len(tries(world)) == 1


@pytest.mark.thorough
def test_rounds_are_bounded_and_the_board_fails_unless_all_are_met(world, board):
    board.rules({TRY: [verdicts("met", "unmet", "untried")], "Task repair": ["run mktemp fix-XXXX.txt"]})
    board.plan(task("a"), brief=BRIEF, accept="agy")
    out = world.out("board", "run", board.path, code=3)
    assert "2 of 2 landed, 1 of 3 criteria met" in out and "2. unmet: It is right.\n     Saw unmet 2." in out
    assert len(tries(world)) == 2 and "1 of 3 criteria met" in board.notices()[-1]

    board.rules({TRY: [verdicts("met", "met", "met")]})  # What was missing is there now.
    assert said(board.run()) == ["met"] * 3 and len(tries(world)) == 3


@pytest.mark.thorough
def test_an_acceptor_outlasts_a_crash_but_not_a_stop_or_the_budget(world, board):
    gate = world.gate()
    wait = gate.step.removeprefix("!")
    board.rules({TRY: ["tokens 5000", "run true", "run sleep 600"]})
    board.plan(task("a"), brief=BRIEF, accept="agy", budget=4000)
    report = board.run(code=3)
    assert report["state"] == "held" and "budget" in report["reason"] and said(report) == ["pending"] * 3
    assert report["tokens"] >= 5000 and not board.worktrees()

    board.rules({TRY: [wait, verdicts("met", "met", "met")]})
    board.plan(task("a"), brief=BRIEF, accept="agy")
    board.start()
    gate.reached()
    assert board("stop")["state"] == "stopped" and not board.worktrees() and "acceptor" not in world.out("status")

    board.start()
    until(lambda: len(tries(world)) == 3, "the next acceptor")
    world.kill_daemon()
    gate.open()
    assert said(board.wait()) == ["met"] * 3 and len(tries(world)) == 3


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "there is no list"),
        ("[{", "truncated"),
        ('[{"criterion": 1, "verdict": "fine", "evidence": "x"}]', "fine"),
        ('[{"criterion": 2, "verdict": "met", "evidence": "x"}]', "one for each criterion"),
        ('[{"criterion": 1, "verdict": "met", "evidence": " "}]', "no evidence"),
    ],
)
def test_only_a_whole_set_of_verdicts_with_evidence_counts(text, problem):
    with pytest.raises(ValueError, match=problem):
        verdicts_in(f"<verdicts>\n{text}\n</verdicts>", 1)
