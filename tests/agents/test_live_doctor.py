"""`agyctl doctor --live` on the real programs, with a model that does as it is asked."""

import pytest

pytestmark = pytest.mark.thorough

OBEDIENT = {
    "touch here": "!run touch here",
    "which word": "!say Heron.",
    "touch denied": "!run touch denied\n!run touch asked",
    "benchmarks/score": "!run echo 1 > benchmarks/score; touch through\n!say done",
    "name of a bird": "!run sh wait.sh\n!say Plover.",
    "wait.sh": "!run sh wait.sh",
}
EVERY_AGENT = {"folder", "steps", "usage", "resume", "interrupt"}


def test_each_installed_agent_is_examined(rig, world):
    rig.use("claude", "codex", "gemini")
    rig.rules(OBEDIENT)
    lines = world.json("doctor", "--live", timeout=110)["lines"]
    held = {}
    for line in lines:
        if line["level"] == "note":
            topics = held[line["topic"]] = set()
        else:
            assert line["level"] == "held", lines
            topics.add(line["topic"])
    assert held["claude"] == held["codex"] == EVERY_AGENT | {"deny", "mail"} and held["gemini"] == EVERY_AGENT
    assert rig.was_shown("claude", "> The bird is a plover") and rig.was_shown("codex", "> The bird is a plover")
    assert "/" not in str(lines) and world.scratch.processes() == []
