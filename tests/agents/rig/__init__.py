"""The real Claude Code, Codex and Gemini CLI in a throwaway world, with a scripted model and no account."""

import contextlib
import os

from tests.agents.rig import programs
from tests.agents.rig.model import ScriptedModel
from tests.harness import until


class Rig:
    def __init__(self, world, model):
        self.world, self.model = world, model
        self._set_up = {"agy"}  # Every world has its stand-in.
        world.env["PATH"] = f"{world.root / 'bin'}{os.pathsep}{world.env['PATH']}"

    def use(self, *agents):
        """Make these programs the world's, or skip the test."""
        for name in [each for each in agents if each not in self._set_up]:
            programs.set_up(name, self.world, self.model.url)
            self._set_up.add(name)

    def launch(self, agents, name="w", *flags, **how):
        """`agents` is the value of --with."""
        self.use(*agents.split(","))
        return self.world.launch(name, "--with", agents, *flags, **how)

    def gate(self, name="gate"):
        return Gate(self, self.world.root / name)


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
