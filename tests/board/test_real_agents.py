"""One board from end to end on each real program. Only the model is scripted."""

import re

import pytest

from tests.board.driving import task
from tests.e2e.governed import install_hooks
from tests.engine import ScriptedModel, call, install, run
from tests.engine.model import text_of

pytestmark = pytest.mark.thorough
DONE = "STATUS: done"
ASK = "agyctl send user 'Which separator?'"


def work_through_the_plan(world, board, **options):
    """A dependency, a failed check that gets fixed, and a question."""
    board.plan(
        task("lexer", "Write lexer.txt.", check="grep tokens lexer.txt || { echo no tokens found; false; }"),
        task("parser", "Write parser.txt.", after="lexer", check="grep -q 'tokens ;' parser.txt"),
        gate="test ! -e broken",
        **options,
    )
    report = board.run(code=3)
    assert (report.lexer["state"], report.lexer["attempts"]) == ("landed", 2)
    assert report.parser["reason"] == "it asks: Which separator?"
    board("answer", "parser", "A semicolon.")
    report = board.wait()
    assert (board.landed(), board.files()) == (["lexer", "parser"], ["lexer.txt", "parser.txt"])
    assert all(each["tokens"] for each in report["tasks"])
    assert (board.worktrees(), world.git("status", "--short"), world.json("status")["workers"]) == ([], "", [])


def test_on_the_engine(world, board):
    def write(request):
        [folder] = world.paths.state.glob("boards/*/tasks/lexer")
        return call("write_to_file", TargetFile=f"{folder}/lexer.txt", CodeContent="x", Overwrite=True, Description="")

    def after_the_question(request):  # The answer may come before its turn has ended, or after.
        if not re.search("semicolon", "".join(map(text_of, request.messages))):
            model.script.insert(0, after_the_question)
            return "I have asked."
        return run("echo $(cat lexer.txt) ';' > parser.txt")

    install_hooks(world)
    script = [
        write,
        DONE,
        run("echo tokens > lexer.txt"),
        f"See lexer.txt.\n{DONE}",
        run(ASK),
        after_the_question,
        DONE,
    ]
    with ScriptedModel(script) as model:
        world.env["AGY_BIN"] = str(install(world.root / "engine", model.url))
        work_through_the_plan(world, board)
    assert all(each in model.requests[2].text for each in ("Write lexer.txt.", "> no tokens found"))
    assert "> See lexer.txt." in model.requests[-1].text


def test_on_claude_code_with_codex_to_review(world, board, rig):
    rig.use("claude", "codex")
    rig.rules(
        {
            "Review task": "!say VERDICT: approve",
            "Add a comma": "!run echo , >> parser.txt\n!say Added. STATUS: done",
            "> no tokens found": "!run echo tokens > lexer.txt\n!say See lexer.txt. STATUS: done",
            "semicolon": "!run echo $(cat lexer.txt) ';' > parser.txt\n!say STATUS: done",
            "Task parser": f"!run {ASK}\n!say I have asked.",
            "Task lexer": "!run echo x > lexer.txt\n!say STATUS: done",
        }
    )
    work_through_the_plan(world, board, with_="claude", review="codex")
    first, answer = rig.conversation("claude")
    assert "> See lexer.txt." in first and "semicolon" in answer and rig.was_shown("codex", "+tokens ;")
    board("revise", "parser", "Add a comma."), board.wait()
    assert board.file("parser.txt") == "tokens ;\n,\n" and rig.conversation("claude")[:2] == [first, answer]


def test_claude_code_plans_a_goal_and_has_its_result_repaired(world, board, rig):
    def verdict(word):
        return f'!run cat a.txt\n!say <verdicts>[{{"criterion": 1, "verdict": "{word}", "evidence": "x"}}]</verdicts>'

    plan = [
        "<plan>",
        "### Criteria",
        "1. It is right.",
        "## a: A",
        "meets: 1",
        "touches: a.txt",
        "check: test -s a.txt",
    ]
    rig.use("claude")
    rig.rules(
        {
            "Write a plan": "\n".join(["!run touch scratch", *(f"!say {line}" for line in [*plan, "</plan>"])]),
            "An earlier try saw": verdict("met"),
            "The criteria to try": verdict("unmet"),
            "Task repair-1": "!run echo right > a.txt\n!say STATUS: done",
            "Task a": "!run echo wrong > a.txt\n!say STATUS: done",
        }
    )
    assert world.json("board", "plan", "Get it right", "--with", "claude", "-o", board.path)["tokens"]
    assert board.run()["criteria"][0]["tasks"] == ["a", "repair-1"] and board.file("a.txt") == "right\n"
    assert (board.worktrees(), world.git("status", "--short"), world.json("status")["workers"]) == ([], "", [])
