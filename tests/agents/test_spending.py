"""Costs and quota windows, on the real programs."""

import json

import pytest

from tests.agents.rig import programs
from tests.board.driving import Driver, task
from tests.harness import until

pytestmark = pytest.mark.thorough

WORK = "!tokens 20000\n!cached 50000\n!run true\n!delegate !tokens 7000 ;; !say Helped.\n!say Done."


def by_ccusage(world, agent):
    if not programs.CCUSAGE.exists():
        pytest.skip("ccusage is not installed: run `.venv/bin/python -m tests.agents.rig`")
    done = world.run([programs.CCUSAGE, agent, "daily", "--offline", "--json"])
    totals = json.loads(done.stdout or pytest.fail(done.stderr))["totals"]
    return totals["costUSD" if agent == "codex" else "totalCost"]


def test_claude_codes_own_total_our_prices_and_ccusage_agree(rig, world):
    rig.launch("claude", "w", "--model", "claude-sonnet-4-6")  # ccusage has no price for the newest.
    turns = [world.json("converse", "w", WORK)]
    world.ctl("handoff", "w"), world.ctl("reclaim", "w")  # A new process, and a total that is not known.
    turns += [world.json("converse", "w", "!tokens 3000\n!say More.") for _ in range(2)]
    own = json.loads(world.out("read-events", "w", "--json").splitlines()[-1])["extra"]["conversation_cost_usd"]
    calls = [call for turn in turns for call in world.json("read-turn", "w", "--turn", turn["id"])["calls"]]
    figures = (
        world.json("status", "w")["cost_usd"],
        sum(call["cost_usd"] for call in calls),
        by_ccusage(world, "claude"),
    )
    assert own > 0.1 and figures == pytest.approx([own] * 3, rel=0.01)


@pytest.mark.parametrize(("agent", "model"), [("codex", "gpt-5.5"), ("gemini", "gemini-2.5-flash")])
def test_calls_that_only_we_price_agree_with_ccusage(rig, world, agent, model):
    rig.launch(agent, "w", "--model", model, "--budget", "$5")
    ours = world.json("converse", "w", "!tokens 20000\n!cached 50000\n!run true\n!say Done.")["cost_usd"]
    assert ours > 0.01 and ours == pytest.approx(by_ccusage(world, agent), rel=0.01)


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_board_leaves_an_agent_at_its_reserve_for_the_next(rig, world, agent):
    rig.use(agent)
    board = Driver(world)
    first = task("a", "!window 85", "!run touch a", "!say STATUS: done")
    board.plan(first, task("b", after="a"), with_=f"{agent},agy", reserve="20%", workers=1)
    board.run()
    assert [turn["agent"] for turn in world.json("turns")["turns"]] == [agent, "agy"]
    shown = [(each["window"], each["remaining_fraction"]) for each in world.json("quota")["buckets"]]
    assert shown == [("weekly", 0.5), ("5h", 0.75), ("five_hour", 0.15)]


def test_a_board_stops_a_turn_that_goes_into_paid_overage_until_the_user_allows_it(rig, world):
    rig.use("claude")
    board, gate = Driver(world), rig.gate()
    board.plan(task("a", "!window 100", "!run touch a", gate.step, "!say STATUS: done"), with_="claude")
    board.start()
    assert "is used up" in until(lambda: board("status").a["reason"], "the task to be delayed")
    assert [(turn["state"], turn["reason"]) for turn in world.json("turns")["turns"]] == [
        ("failed", "quota_exhausted"),
        ("queued", None),
    ]
    gate.open(), world.ctl("quota", "--release")
    assert board.wait().a["attempts"] == 1
