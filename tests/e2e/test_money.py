"""What workers cost, and budgets in money."""


def test_each_call_is_priced_and_a_budget_in_money_ends_the_turn(world):
    world.configure(prices={"mine": {"input": 1000, "output": 10_000}})  # A call of 1,000 tokens costs $1.90.
    world.launch("w", "--model", "mine-high", "--budget", "$5")
    assert world.json("converse", "w", "!tokens 1000\n!say One.")["cost_usd"] == 1.9
    [call] = world.json("read-turn", "w")["calls"]
    assert (call["model"], call["input"], call["output"], call["cost_usd"]) == ("mine-high", 900, 100, 1.9)
    turn = world.json("converse", "w", f"!tokens 1000\n!run true\n!run true\n{world.gate().step}", code=3)
    assert (turn["reason"], turn["detail"], turn["cost_usd"]) == ("budget_exceeded", "it reached the budget of $5", 3.8)
    assert "has used $5.70 of its budget of $5." in world.refused("send", "w", "More.")
    assert "$5.70/$5.00" in world.out("status") and "$5.70 at API prices" in world.out("turns")
    assert world.out("budget", "w", "$20") == "w has used $5.70 of its budget of $20.00"
    assert world.out("converse", "w", "!say Again.") == "Again."
    assert "single quotes" in world.ctl("launch", "x", "--budget", "0", code=2).stderr  # A shell's `$20`.


def test_a_model_with_no_price_is_unknown_and_can_have_no_budget_in_money(world):
    world.configure(prices={})
    assert '[prices."odd-1"]' in world.refused("launch", "w", "--model", "odd-1", "--budget", "$5")
    world.launch("listed", "--model", "gemini-3.8-flash-low", "--budget", "$5")
    priced = world.json("converse", "listed", "Hello")["cost_usd"]
    world.launch("w", "--budget", "$5")  # Only its first call names the model.
    turn = world.json("converse", "w", f"!run true\n{world.gate().step}", code=3)
    assert (turn["reason"], turn["cost_usd"]) == ("budget_exceeded", None)
    assert "gemini-stand-in has no known price" in turn["detail"]
    world.ctl("send", "w", "!say Later.")
    assert world.json("status", "w")["standing"] == "over_budget" and "unknown/$5.00" in world.out("status")
    totals = world.json("turns")["totals"]
    assert (totals["cost_usd"], totals["known_cost_usd"]) == (None, priced) and priced > 0
    world.ctl("budget", "w", "1M")
    assert world.json("wait-for-turn", "w")["turns"][0]["reply"] == "Later."


def test_a_worker_cannot_spend_past_its_budget_through_other_workers(world):
    def as_lead(*commands):
        steps = "; ".join(f"agyctl {command}" for command in commands)
        world.ctl("converse", "lead", f"!run ({steps}) > said 2>&1; true")
        return (world.project / "said").read_text()

    world.launch("lead", "--unconfined")
    as_lead("launch early")
    assert "lead has launched early, which its budget would not cover" in world.refused("budget", "lead", "$5")
    world.ctl("budget", "early", "1M"), world.ctl("budget", "lead", "1M")

    (world.project / "plan.md").write_text('+++\ngate = "true"\n+++\n\n## a: A\n\nDo it.\n')
    said = as_lead("launch late", "budget early 0", "board run plan.md", "board plan Do -o new.md")
    assert said.count("lead has a budget") == 4, said
    budgets = {each["name"]: each["budget"] for each in world.json("status")["workers"]}
    assert budgets == {"early": 10**6, "lead": 10**6}
