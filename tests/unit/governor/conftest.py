import gc
import os
import shutil
import sys

import msgspec
import pytest

from agyd.agents.agy.hooks import decode_payload
from agyd.governor.judge import judge
from agyd.governor.state import State
from agyd.governor.verdict import Session
from agyd.protocol.policy import GovernorSettings
from tests.unit.governor.cases import Place


class Conversation(Place):
    """Makes calls one after another, keeping the state as the daemon does: as a blob."""

    def __init__(self, root):
        super().__init__(root)
        self.session = Session(home=str(self.home))
        self.settings = GovernorSettings()
        self.state = State()
        self.now = 1_000_000.0

    def be(self, **traits):
        self.session = msgspec.structs.replace(self.session, **traits)

    def turn_on(self, *rules):
        self.settings = GovernorSettings(rules=dict.fromkeys(rules, "on"))

    def judge(self, raw):
        verdict, state = judge(decode_payload(raw), self.session, self.settings, self.state, self.now)
        self.state = msgspec.msgpack.decode(msgspec.msgpack.encode(state), type=State)
        return verdict

    def call(self, tool, **args):
        return self.judge(self.payload(tool, args))

    def run(self, command, **args):
        return self.call("run_command", **{"CommandLine": command, "WaitMsBeforeAsync": 10_000} | args)

    def read(self, path, **args):
        return self.call("view_file", AbsolutePath=path, **args)

    def check(self, task="task-7"):
        return self.call("manage_task", Action="status", TaskId=task)


@pytest.fixture
def agent(tmp_path):
    gc.freeze()  # As in the daemon. Collecting pytest's own objects would be charged to a judgement's CPU budget.
    yield Conversation(tmp_path)
    gc.unfreeze()


@pytest.fixture
def with_rtk(agent, monkeypatch):
    """Makes the agent a permission-skipping worker with the real RTK on its PATH."""
    monkeypatch.setattr("agyd.governor.rtk._TIMEOUT", 60)  # On a busy machine, a slow RTK rightly rewrites nothing.
    program = shutil.which("rtk", path=f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    if program is None:
        pytest.skip("RTK is not installed")
    agent.be(worker=True, skips_permissions=True, path=f"{os.path.dirname(program)}:{os.defpath}")
