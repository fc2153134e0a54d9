"""Whatever the rules and skills tell an agent to run has to exist."""

import re
import shlex

import msgspec
import pytest

from agyctl.mcp.catalogue import TOOLS
from agyd.agents.agy import plugin
from agyd.cli import parsing
from agyd.plans import parser
from tests.e2e.mcp_pipe import arguments_in


@pytest.mark.parametrize("name", plugin.skills())
def test_every_command_and_call_in_a_skill_is_real(name):
    text = plugin.skills()[name].decode()
    assert text.startswith(f"---\nname: {name.split('/')[1]}\ndescription: ")
    commands, calls = re.findall(r"`agyctl ([^`]+)`", text), re.findall(r"`(\w+)\(([^`]*)\)`", text)
    assert commands and calls
    for command in commands:
        assert parsing.parse("".join(f"{word}\0" for word in shlex.split(command)).encode()), command
    for tool, arguments in calls:
        msgspec.convert(arguments_in(arguments), TOOLS[tool])


def test_the_plan_in_the_workers_skill_can_be_run():
    [plan] = re.findall(r"```markdown\n(.*?)```", plugin.skills()["skills/agyd-workers/SKILL.md"].decode(), re.S)
    assert parser.parse(plan).warnings == []


def test_the_rules_name_real_tools_and_skills():
    rules = plugin.rules().decode()
    assert set(re.findall(r"`([a-z]+_\w+)`", rules)) - set(TOOLS) == {plugin.SERVER_IN_AGY}
    assert {f"skills/{name}/SKILL.md" for name in re.findall(r"agyd-\w+", rules)} == set(plugin.skills())
