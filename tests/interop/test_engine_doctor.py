"""`agyctl doctor --live` on Google's real engine, with a scripted model that does as it is told."""

import re

import pytest

from tests.engine import ScriptedModel, install, run
from tests.engine.model import text_of


def obey(request):
    roles = [message["role"] for message in request.messages]
    asked = max(at for at, message in enumerate(request.messages) if "<USER_REQUEST>" in text_of(message))
    prompt = re.sub("agyd confines you.*", "", text_of(request.messages[asked]))
    commands = re.findall("`(.+?)`", prompt)[roles[asked:].count("tool") :]
    return run(commands[0]) if commands else re.search(r"Remember the word (\w+)", request.text)[1]


@pytest.mark.parametrize("plugin", [False, pytest.param(True, marks=pytest.mark.thorough)])
@pytest.mark.thorough
def test_all_holds_that_the_engine_can_show(world, plugin):
    if plugin:
        world.ctl("install")
    with ScriptedModel([obey] * 20) as model:
        lines = world.json(
            "doctor", "--live", "--with", "agy", env={"AGY_BIN": str(install(world.root / "engine", model.url))}
        )["lines"]
    held = {line["topic"] for line in lines if line["level"] == "held"}
    assert held == {"confined"} | {
        "folder",
        "steps",
        "usage",
        "resume",
        "hook",
        "governor",
        "deny",
        "rewrite",
        "interrupt",
    }
    unshown = [line for line in lines if line["level"] == "unshown"]
    assert [(line["topic"], "PreInvocation" in line["text"]) for line in unshown] == [("hook", True), ("mail", True)]
