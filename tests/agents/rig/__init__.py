"""The real Claude Code, Codex, Gemini CLI and OpenCode in a throwaway world, with a scripted model and no account."""

import contextlib
import json
import os

import pytest
import tomlkit

from agyd.testing.stand_in import without_rule
from tests.agents.rig import programs
from tests.agents.rig.model import ScriptedModel
from tests.harness import until


def real(agent):
    """As a test's parameter."""
    return pytest.param(agent, marks=pytest.mark.thorough)


class Rig:
    def __init__(self, world, model):
        self.world, self.model = world, model
        self._set_up = {"agy"}  # Every world has its stand-in.
        world.env["PATH"] = f"{world.top / 'bin'}{os.pathsep}{world.env['PATH']}"
        world.env["AGYD_STAND_IN_SCRIPT"] = str(world.root / "rig-rules.toml")
        programs.keep_claude_apart(world)
        self.rules({})

    def use(self, *agents):
        """Make these programs the world's, or skip the test."""
        for name in [each for each in agents if each not in self._set_up]:
            programs.set_up(name, self.world, self.model.url)
            self._set_up.add(name)

    def launch(self, agents, name="w", *flags, **how):
        """`agents` is the value of --with."""
        self.use(*agents.split(","))
        return self.world.launch(name, "--with", agents, *flags, **how)

    def keep_claude_as_root(self):
        """Claude Code otherwise runs as a plain user, as most people's does."""
        if os.getuid():
            pytest.skip("needs root")
        (self.world.top / programs.AS_ROOT).touch()

    def allow_tools(self, agent):
        """OpenCode's settings have it ask before each call. This gives it its default, which is not to."""
        if agent == "opencode":
            path = self.world.home / programs.OPENCODE_SETTINGS
            path.write_text(path.read_text().replace('"ask"', '"allow"'))

    def gate(self, name="gate"):
        return Gate(self, self.world.root / name)

    def rules(self, rules):
        """For every agent, by a regular expression: the script for a prompt that has none."""
        self.model.rules = rules
        tables = [{"when": when, "steps": [step[1:] for step in text.split("\n")]} for when, text in rules.items()]
        (self.world.root / "rig-rules.toml").write_text(tomlkit.dumps({"rule": tables}))

    def conversation(self, agent):
        """The prompts of the one in which the agent last called its model."""
        if agent != "agy":
            return [each for each in self.model.requests if each.agent == agent][-1].prompts
        prompts = self.world.agy_records("prompt")
        return [without_rule(each["text"]) for each in prompts if each["conversation"] == prompts[-1]["conversation"]]

    def was_shown(self, agent, text):
        """Whether the agent's model has read this."""
        if agent == "agy":
            return json.dumps(text)[1:-1] in json.dumps(self.world.agy_records(None))
        return any(each.mentions(text) for each in self.model.requests if each.agent == agent)

    def settings(self):
        """The user's own settings for the real programs."""
        paths = (self.world.home / name for name in programs.SETTINGS)
        return {path: path.read_text() for path in paths if path.exists()}


class Gate:
    """Holds any agent's turn in the middle of a model call until it is opened."""

    def __init__(self, rig, path):
        self._rig, self._path = rig, path
        self.step = f"!until {path}"

    def reached(self):
        def is_reached():
            steps = (str(call["step"]) for call in self._rig.world.agy_records("model_call"))
            return str(self._path) in self._rig.model.gates_reached or any(str(self._path) in each for each in steps)

        until(is_reached, "the gate")

    def open(self):
        self._path.touch()


@contextlib.contextmanager
def rigged(world):
    with ScriptedModel() as model:
        yield Rig(world, model)
