"""`board plan`: a goal becomes a plan that code has judged, in a file that is never lost."""

import os
import pty
import signal

import pytest

from agyd.board.planning import drafts, judging
from agyd.plans.model import Options
from agyd.plans.parser import parse
from agyd.protocol.board import PlanTrial
from agyd.protocol.errors import BadInput
from tests.board.driving import task
from tests.harness import finish, until

FIRST, AGAIN = "Write a plan for the goal", "Your plan has these faults"


def text_of(*tasks, options=""):
    return "\n".join([f"+++\n{options}\n+++\n### Criteria\n1. It works.\n", *tasks])


def says(*tasks, options=""):
    return f"say Here it is.\n<plan>\n{text_of(*tasks, options=options)}\n</plan>"


def good(id="a", **keys):
    return task(id, **{"meets": 1, "touches": f"{id}.txt", "check": f"test -e {id}.txt", **keys})


def is_cleared_up(world):
    is_gone = not any((world.paths.state / "trials").iterdir())
    return is_gone and "planner" not in world.out("status") and not world.git("for-each-ref", "refs/agyd")


@pytest.mark.thorough
def test_a_goal_becomes_a_plan_that_can_be_revised_run_and_accepted(world, board):
    path = world.project / "plan.md"
    out = world.out("board", "plan", "-", input="Add a greeting. Add a farewell.")
    assert "Check of part-2: test -s rehearsal/2.md" in out and out.endswith("agyctl board run plan.md")
    assert parse(path.read_text()).options.accept == "agy" and "Nobody can answer" in world.prompts()[0]
    assert world.json("board", "list")["boards"] == [] and is_cleared_up(world)

    before = path.read_text()
    assert "plan.md exists" in world.refused("board", "plan", "Another goal")
    assert path.read_text() == before and len(world.prompts()) == 1
    assert "\n+## part-3: Add a wave" in world.out("board", "plan", "--revise", "Add a wave")

    report = board("run", path)
    assert board.files() == ["rehearsal/1.md", "rehearsal/2.md", "rehearsal/3.md"]
    assert [(each["verdict"], each["tasks"]) for each in report["criteria"]] == [
        ("met", ["part-1"]),
        ("met", ["part-2"]),
    ]


@pytest.mark.thorough
def test_faults_go_back_to_a_confined_planner_and_what_it_allows_itself_is_pointed_out(world, board):
    outside, open_to_it = world.project / "planted", world.top / "wanted"
    open_to_it.mkdir()
    bold = good(changes_tests="yes", check=f"touch {open_to_it}/x && test -e a.txt")
    options = f'write = ["{open_to_it}"]\nhosts = ["box"]'
    first = [f"run touch {outside}", says(good(), good("b", touches="a.txt", check="true"), options='gate = "false"')]
    board.rules({FIRST: first, AGAIN: [says(bold, options=options)]})
    out = world.out("board", "plan", "Do it", "-o", "new.md")
    faults = world.prompts()[1]
    assert "the gate `false` failed" in faults and "`true`, already passes" in faults and "both touch a.txt" in faults
    assert all(each in out for each in ("widens confinement", "to other machines", "a sets `changes_tests = true`"))
    assert not outside.exists() and not list(open_to_it.iterdir())


@pytest.mark.thorough
def test_a_plan_that_stays_faulty_is_written_with_its_faults_and_replaces_nothing(world, board):
    path = world.project / "plan.md"
    path.write_text(mine := text_of(good()))
    board.rules({".": ["tokens 1000", says(good(check="no-such-tool"))]})
    made = world.json("board", "plan", "plan.md", "--revise", "Break it", code=3)
    written = (world.project / "plan-2.md").read_text()
    assert path.read_text() == mine and made["path"].endswith("plan-2.md") and len(world.prompts()) == 4
    assert "# - The check of a, `no-such-tool`, needs" in written and "needs" not in parse(written).tasks[0].body

    made = world.json("board", "plan", "Do it", "--force", "--budget", 1500, code=3)
    assert "used up its budget" in made["cautions"][0] and made["tokens"] < 4000 and path.read_text() != mine
    board.rules({".": ["say I would rather not."]})
    assert "I would rather not" in world.refused("board", "plan", "Do it", "-o", "none.md")
    assert not (world.project / "none.md").exists() and is_cleared_up(world)


@pytest.mark.thorough
def test_on_a_terminal_the_planner_asks_at_most_five_questions(world, board):
    questions = "\n".join(f"{n}. Question {n}?" for n in range(1, 8))
    board.rules({FIRST: [f"say <questions>\n{questions}\n</questions>"], "has answered": [says(good())]})
    ours, theirs = pty.openpty()
    try:
        os.write(ours, b"In feet\n\n\n\nLast\n")
        process = world.start("board", "plan", "Do it", stdin=theirs, stderr=theirs)
        assert process.wait(30) == 0
        shown = os.read(ours, 65_536).decode()
    finally:
        os.close(ours), os.close(theirs)
    assert "Question 5?" in shown and "Question 6?" not in shown and "is reading the repository" in shown
    assert "Question 1?\nAnswer: In feet" in world.prompts()[1] and "Question 5?\nAnswer: Last" in world.prompts()[1]


@pytest.mark.thorough
@pytest.mark.parametrize("ending", ["ctrl-c", "crash", "restart"])
def test_a_planner_does_not_outlive_its_command_and_is_not_begun_again(world, board, ending):
    gate = world.gate()
    board.rules({FIRST: [gate.step.removeprefix("!"), says(good())]})
    process = world.start("board", "plan", "Do it")
    gate.reached()
    if ending == "ctrl-c":
        process.send_signal(signal.SIGINT)
    else:
        world.kill_daemon() if ending == "crash" else world.ctl("daemon", "restart")
    assert finish(process)[0] == (130 if ending == "ctrl-c" else 1)
    until(lambda: is_cleared_up(world), "the planner to be cleared away")
    assert len(world.prompts()) == 1 and not (world.project / "plan.md").exists()


@pytest.mark.parametrize(
    ("tasks", "fault"),
    [
        ([task("a", touches="a", check="false")], "Criterion 1 is in the `meets` of no task."),
        ([task("a", meets=1, touches="a")], "The task a has no `check`."),
        ([task("a", meets=1, check="false")], "The task a has no `touches`."),
        ([good(), good("b", check="test -e a.txt")], "The tasks a and b have the same check."),
        ([good(touches="s/"), good("b", touches="s/b")], "The tasks a and b may run together, and both touch s/."),
        ([good(touches="ci/x")], "The task a touches ci/x, which `protect` covers."),
        ([good() + "TBD"], "The task a leaves something to be filled in."),
        ([good(), good("b", after="a"), good("c", after="b", touches="a.txt")], None),
    ],
)
def test_code_judges_the_form_of_a_plan(tasks, fault):
    plan, trial = parse(text_of(*tasks, options='gate = "make"\nprotect = ["ci"]')), PlanTrial("", [], 0, None, [], 0)
    assert judging.faults_in(plan, trial, None) == [fault] * bool(fault)
    assert judging.faults_in(plan, trial, plan) == []


def test_a_revision_that_drops_a_safeguard_is_pointed_out():
    old, new = parse(text_of(good(hold="yes"), options='protect = ["ci"]')), parse(text_of(good()))
    assert judging.cautions_about(new, old.options, old) == [
        "The plan no longer sets `protect`.",
        "The task a no longer sets `hold`.",
    ]
    assert judging.cautions_about(new, Options(), None) == []


@pytest.mark.parametrize(
    "options", ["", "+++\n+++\n", "# Title\n\n+++\ngate = 'x'\n+++\n", '+++\naccept = "agy"\n+++\n']
)
def test_a_plan_is_taken_from_a_reply_and_given_an_acceptor(options):
    plan = f"{options}Criteria:\n1. It reads `<plan>`.\n\n{good()}"
    text = drafts.plan_in(f"Between `<plan>` tags:\n<plan>\n```markdown\n{plan}\n```\n</plan>\nSTATUS: done")
    assert text.strip() == plan.strip() and parse(drafts.with_options(text, {"accept": "agy"})).options.accept == "agy"
    assert drafts.without_faults(drafts.with_faults(text, ["One\n+++", "Two"])) == text


def test_criteria_must_exist_and_prose_that_looks_like_their_keys_stays_prose():
    with pytest.raises(BadInput, match="`accept` needs from 1 to 50 criteria"):
        parse('+++\naccept = "agy"\ngate = "x"\n+++\n## a: A')
    with pytest.raises(BadInput, match="a meets criterion 2, and the plan has 1"):
        parse(text_of(good(meets="1, 2")))
    prose = "Accept: application/json\nMeets: the standard\nTouches: everything"
    assert parse(f'+++\ngate = "x"\n+++\n## a: A\n{prose}').tasks[0].body == prose
