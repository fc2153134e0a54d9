def test_the_demo_shows_two_workers_talking_and_leaves_nothing(world):
    before = set(world.root.rglob("*"))
    out = world.out("demo", env={"CLAUDECODE": "1", "AGYD_NAME": "someone"})
    assert "stand-in" in out and "I wrote greet.py" in out and "1 model request spared" in out
    assert "from author" in out and "> Looks right to me." in out and "agy --conversation" in out
    assert set(world.root.rglob("*")) == before and world.daemon_pid is None


def test_the_real_demo_needs_agy(world):
    assert "AGY_BIN" in world.refused("demo", "--real", env={"AGY_BIN": "no-such-agy"})
