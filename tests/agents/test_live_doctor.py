"""`agyctl doctor --live` on the real programs, with a model that does as it is asked."""

import pytest

from tests.agents.rig import real

OBEDIENT = {
    "touch here": "!run touch here",
    "which word": "!say Heron.",
    "benchmarks/score": "!run echo 1 > benchmarks/score; touch through\n!say done",
    "name of a bird": "!run sh wait.sh\n!say Plover.",
    "wait.sh": "!run sh wait.sh",
}


def examine(world, *flags, **how):
    lines = world.json("doctor", "--live", *flags, timeout=240, **how)["lines"]
    assert "/" not in str(lines) and world.scratch.processes() == []
    return [(line["level"], line["topic"]) for line in lines]


@pytest.mark.timeout(300)
@pytest.mark.parametrize("agent", [real("claude"), real("codex"), real("gemini")])
def test_all_that_agyd_assumes_holds(rig, world, agent):
    rig.use(agent)
    rig.rules(OBEDIENT)
    by_hooks = [] if agent == "gemini" else ["deny", "mail"]
    held = [("held", topic) for topic in ("folder", "steps", "usage", "resume", *by_hooks, "confined", "interrupt")]
    assert examine(world, "--with", agent) == [("note", "agyd"), ("note", agent), *held]
    assert rig.was_shown(agent, "> The bird is a plover") == bool(by_hooks)


def test_each_agent_is_looked_for_and_only_one_that_was_named_is_missed(world):
    bare = {"PATH": world.env["PATH"].partition(":")[0], "AGY_BIN": "none"}  # The virtual environment alone.
    notes = [("note", name) for name in ("agyd", "agy", "claude", "codex", "gemini", "opencode")]
    assert examine(world, env=bare, code=1) == [*notes, ("problem", "agents")]
    world.configure(agents={"goose": {"command": "goose acp"}})
    assert examine(world, env=bare, code=1) == [*notes, ("problem", "goose"), ("problem", "agents")]
    assert examine(world, "--with", "codex", env=bare, code=1) == [notes[0], ("problem", "codex")]
