"""A board's budget in money, its deadline, its reserve of quota, and what it says at its end."""

from tests.agents.test_acp import ODD
from tests.board.driving import task


def test_a_budget_in_money_covers_authors_and_reviewers(board, world):
    world.configure(prices={"mine": {"input": 1000, "output": 1000}, "gemini-stand-in": {"input": 1e4, "output": 1e4}})
    board.rules({"VERDICT": ["say VERDICT: approve"]})
    costly = task("b", "!tokens 2000", "!write b.txt b", world.gate().step, after="a")
    board.plan(task("a"), costly, model="mine", review="agy", budget="$3")
    report = board.run(code=3)
    assert (report["state"], report.states) == ("held", {"a": "landed", "b": "waiting"})
    assert (report.a["cost_usd"], report["cost_usd"], report["budget_usd"]) == (1.2, 3.2, 3)
    assert "$3.20 of $3.00 at API prices" in world.out("board", "status")


def test_a_budget_that_cannot_be_counted_stops_the_board_and_then_the_plan(board, world):
    world.configure(agents={"odd": {"command": ODD}})
    board.plan(task("a", "say so"), task("b", after="a"), with_="odd", budget="1M")
    report = board.run("--unconfined", code=3)
    assert report["state"] == "held" and "odd reports no tokens" in report["reason"]
    assert "odd reports no tokens" in world.refused("board", "check", board.path)
