import re


def test_the_demo_plans_a_goal_lands_it_shows_two_workers_talking_and_leaves_nothing(world):
    before = set(world.top.rglob("*"))
    out = world.out("demo", env={"CLAUDECODE": "1", "AGYD_NAME": "someone"}, timeout=110)
    assert "stand-in" in out and "2 of 3 landed, 1 parked" in out and "MIT or Apache-2.0?" in out
    assert out.index("$ agyctl board plan ") < out.index("Wrote plan.md") < out.index("$ agyctl board run plan.md")
    assert re.search(r"^  slug +\w{10} +proven .* 2 +[\d,]+ ", out, re.M)
    assert "4 of 4 landed, 3 of 3 criteria met" in out and "link('Café') gave /posts/cafe." in out
    assert sorted(re.findall(r"^[0-9a-f]{7,} (\w+):", out, re.M)) == ["licence", "link", "repair", "slug"]
    assert "from author" in out and "> Looks right to me." in out and "agy --conversation" in out
    assert re.search(r"Saved about [\d,]{6,} bytes, net: [1-9] model requests spared and 0 caused", out)
    assert set(world.top.rglob("*")) == before and world.daemon_pid is None


def test_the_real_demo_needs_agy(world):
    assert "AGY_BIN" in world.refused("demo", "--real", env={"AGY_BIN": "no-such-agy"})
